"""How history becomes voting weight."""

from msgspec import Struct

from swarmd.schema.config import Member
from swarmd.schema.policy import DAY_S
from swarmd.schema.values import EXACT, UNIT, Weight

MAX_COMMITS = 50  # more add no weight
MAX_WEIGHT: Weight = 2800


class Earned(Struct, frozen=True, array_like=True):
    commits: int = 0
    merged: int = 0
    since: int | None = None  # when the first of the commits landed

    def __add__(self, other: "Earned") -> "Earned":
        times = [time for time in (self.since, other.since) if time is not None]
        since = min(times, default=None)
        return Earned(self.commits + other.commits, self.merged + other.merged, since)

    def days(self, now: int) -> int:
        return 0 if self.since is None else max(0, (now - self.since) // DAY_S)


NOTHING = Earned()


def base_weight(member: Member) -> Weight:
    return int(EXACT.multiply(member.base, UNIT))


def earnings(earned: Earned, now: int) -> tuple[Weight, Weight, Weight]:
    """By commits, by merged proposals and by days."""
    return (
        10 * min(earned.commits, MAX_COMMITS),
        min(50 * earned.merged, 1000),
        min(earned.days(now), 300),
    )


def weight(member: Member, earned: Earned, now: int) -> Weight:
    return base_weight(member) + sum(earnings(earned, now))

"""How history becomes voting weight."""

from msgspec import Struct

from swarmd.schema.config import Member
from swarmd.schema.values import EXACT, UNIT, Weight

DAY_S = 86_400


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


def weight(member: Member, earned: Earned, now: int) -> Weight:
    return (
        base_weight(member)
        + min(10 * earned.commits, 500)
        + min(50 * earned.merged, 1000)
        + min(earned.days(now), 300)
    )

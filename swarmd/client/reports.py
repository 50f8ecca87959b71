"""What the client tells of members and the ledger. Each is also its JSON."""

from typing import Any

from msgspec import Struct, json, to_builtins

from swarmd.consensus.reputation import base_weight, earnings
from swarmd.consensus.state import State
from swarmd.ledger.commits import Commit
from swarmd.ledger.messages import timestamp
from swarmd.ledger.replay import events_of
from swarmd.schema.errors import Refused
from swarmd.schema.values import UNIT, Weight

to_json = json.Encoder(decimal_format="number").encode


class WeightReport(Struct, frozen=True):
    weight: float
    base: float
    commits: int
    merged: int
    days: int
    roles: tuple[str, ...]
    from_commits: float
    from_merged: float
    from_days: float


class EntryReport(Struct, frozen=True):
    number: int
    id: str
    time: str
    events: list[dict[str, Any]]


def weights(state: State, topic: str | None = None) -> dict[str, WeightReport]:
    if topic is not None and topic not in state.topics:
        raise Refused(f"the policy has no topic {topic!r}; see `swarmd policy show`")

    def report(name: str, weight: Weight) -> WeightReport:
        member, earned = state.config.members[name], state.reputations_on(topic).of(name)
        base, days = base_weight(member) / UNIT, earned.days(state.position.time)
        counts = (earned.commits, earned.merged, days)
        parts = (part / UNIT for part in earnings(earned, state.position.time))
        return WeightReport(weight / UNIT, base, *counts, member.roles, *parts)

    return {
        name: report(name, w)
        for name, w in state.weights(sorted(state.config.members), topic).items()
    }


def entry_report(entry: Commit, number: int) -> EntryReport:
    events = [to_builtins(event) | {"text": event.headline()} for event in events_of(entry)]
    return EntryReport(number, entry.id, timestamp(entry.time), events)

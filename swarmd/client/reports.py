"""What the client tells of members and the ledger. Each is also its JSON."""

from itertools import islice
from typing import Any

from msgspec import Struct, to_builtins

from swarmd.consensus.reputation import base_weight
from swarmd.consensus.state import State
from swarmd.ledger.messages import timestamp
from swarmd.ledger.replay import entries_from, events_of
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused
from swarmd.schema.values import UNIT, Weight


class WeightReport(Struct, frozen=True):
    weight: float
    base: float
    commits: int
    merged: int
    days: int
    roles: tuple[str, ...]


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
        return WeightReport(weight / UNIT, base, earned.commits, earned.merged, days, member.roles)

    return {
        name: report(name, w)
        for name, w in state.weights(sorted(state.config.members), topic).items()
    }


def log(view: View, limit: int | None) -> list[EntryReport]:
    position = view.recorded.position
    return [
        EntryReport(
            position.entries - 1 - age,
            entry.id,
            timestamp(entry.time),
            [to_builtins(event) | {"text": event.headline()} for event in events_of(entry)],
        )
        for age, entry in enumerate(islice(entries_from(view.objects, position.entry), limit))
    ]

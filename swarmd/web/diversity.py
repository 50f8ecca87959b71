"""A swarm's Phi and niches over time."""

from decimal import Decimal

from msgspec import Struct

from swarmd.consensus.state import State
from swarmd.ledger.messages import timestamp
from swarmd.registry.diversity import niche_counts, phi
from swarmd.registry.lineage import Changed


class Spread(Struct, frozen=True):
    time: str
    phi: Decimal
    niches: dict[str, int]


class Diversity(Struct, frozen=True):
    swarm_id: str
    phi: Decimal
    niches: dict[str, int]
    history: list[Spread]


def diversity(state: State, swarm: str) -> Diversity:
    """The past is counted over the niches that the policy defines now."""
    registry = state.registry
    changes = [
        (state.places[milestone.head].landed, milestone.time, milestone.what)
        for agent_id in registry.ids()
        for milestone in reversed(list(registry.lineage.newest_first(agent_id)))
        if isinstance(milestone.what, Changed)
    ]
    now = niche_counts(registry.config, swarm)
    counts, history = dict.fromkeys(now, 0), []
    for _, time, change in sorted(changes, key=lambda row: row[0]):
        before = counts.copy()
        for file, step in ((change.before, -1), (change.after, 1)):
            if file and file.swarm == swarm and file.niche in counts:
                counts[file.niche] += step
        if counts != before:
            history.append(Spread(timestamp(time), phi(counts.values()), counts.copy()))
    return Diversity(swarm, phi(now.values()), now, history)

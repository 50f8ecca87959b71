"""Proposing that a swarm's weakest agents retire."""

from msgspec import Struct

from swarmd.client import SwarmConsensus
from swarmd.client.agents import swarm_health
from swarmd.client.keys import KeyPath
from swarmd.registry.health import Standing
from swarmd.registry.selection import weakest
from swarmd.schema.config import agent_path


class Pruning(Struct, frozen=True):
    swarm_id: str
    retiring: list[Standing]
    proposal: str | None


def prune(
    client: SwarmConsensus,
    swarm: str | None,
    *,
    count: int = 1,
    dry_run: bool = False,
    proposer: str | None = None,
    key: KeyPath | None = None,
) -> Pruning:
    with client.connection.view() as view:
        state, found = view.state, swarm_health(view.state, swarm)
        touched = {p for name, _ in state.undecided.items() for p in state.changes[name].paths}
        in_question = {id_ for id_ in state.config.agents if agent_path(id_) in touched}
        retiring = weakest(state.registry, found, count, in_question)
    if dry_run or not retiring:
        return Pruning(found.swarm_id, retiring, None)
    ids = [standing.agent_id for standing in retiring]
    reasons = (
        f"{s.agent_id} has U_SIS {s.u_sis:.3f} and mean fitness {s.mean_fitness:.3f}."
        for s in retiring
    )
    title = f"Retire agent {ids[0]}" if len(ids) == 1 else f"Retire {len(ids)} agents"
    proposal = client.propose(
        f"{title}\n\nThe swarm {found.swarm_id} averages U_SIS {found.u_sis:.3f}.\n"
        + "\n".join(reasons),
        proposer=proposer,
        files=lambda _read, _state: dict.fromkeys(map(agent_path, ids)),
        key=key,
    )
    return Pruning(found.swarm_id, retiring, proposal.name)

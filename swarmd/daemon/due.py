"""The queue of model jobs. It is never stored: it follows from the ledger and the wishes."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from swarmd.consensus.state import State
from swarmd.daemon import evolution, training
from swarmd.daemon.wishes import Wishes

PROPOSING, EVALUATING, TRAINING = "proposing", "evaluating", training.JOB
# Short jobs go first, so that a long training holds up no evaluation that was waiting.
_URGENCY = {PROPOSING: 0, EVALUATING: 1, TRAINING: 2}


class Due(Struct, frozen=True):
    job: str
    agent_id: str | None
    """None for a job on a whole swarm."""
    swarm_id: str
    setup: str = ""

    @property
    def owner(self) -> str:
        """An owner has one job at a time. No agent's name starts with @."""
        return self.agent_id or f"@{self.swarm_id}"


class Queue(Struct, frozen=True):
    jobs: list[Due]  # in the order in which they start
    cancelled: list[Due]


def queue(state: State, folder: Path) -> Queue:
    wishes = Wishes(folder)
    found = [due for id_ in state.config.agents for due in _of_agent(state, folder, wishes, id_)]
    found += [Due(job, None, swarm) for job, swarm in evolution.due(state, folder)]

    def turn(due: Due) -> tuple[int, bool, float, str]:
        wish = wishes.about(due.owner, due.job, due.setup)
        begun = due.job == TRAINING and training.outcome(state, due.owner) == "started"
        asked_at = wish.at if wish else float("inf")
        return _URGENCY.get(due.job, len(_URGENCY)), not begun, asked_at, due.owner

    def is_cancelled(due: Due) -> bool:
        if wish := wishes.about(due.owner, due.job, due.setup):
            return not wish.wanted
        return due.job == TRAINING and training.outcome(state, due.owner) == "cancelled"

    result = Queue([], [])
    for due in sorted(found, key=turn):
        (result.cancelled if is_cancelled(due) else result.jobs).append(due)
    return result


def of_agent(state: State, job: str, agent_id: str) -> Due:
    registry = state.registry
    return Due(job, agent_id, registry.agent(agent_id).swarm, registry.setup(agent_id).digest)


def _of_agent(state: State, folder: Path, wishes: Wishes, agent_id: str) -> Iterator[Due]:
    registry, policy = state.registry, state.config.policy
    # A vote can write any command into an agent's file, so only a person runs one.
    if state.config.agents[agent_id].command is not None:
        return
    if training.unproposed_gain(state, agent_id):
        yield of_agent(state, PROPOSING, agent_id)
    if policy.evaluation.automatic and len(registry.records(agent_id)) < policy.gate.window:
        yield of_agent(state, EVALUATING, agent_id)
    due = of_agent(state, TRAINING, agent_id)
    called_for = policy.training.automatic or wishes.about(agent_id, TRAINING, due.setup)
    if called_for and training.why_not(state, folder, agent_id) is None:
        yield due

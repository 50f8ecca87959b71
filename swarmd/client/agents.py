"""The client's side of the registry: what it tells of agents, and scoring one."""

from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

from msgspec import Struct

from swarmd.client.base import ClientBase
from swarmd.client.keys import KeyPath
from swarmd.client.lineage import Decided, LineageReport, decided, lineage
from swarmd.consensus.state import State
from swarmd.ledger.locks import locked
from swarmd.registry.agents import Job, Record, Registry
from swarmd.registry.gate import Verdict
from swarmd.registry.health import SwarmHealth, health
from swarmd.registry.significance import p_value
from swarmd.schema.config import AgentFile
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.limits import MAX_FITNESS_PLACES
from swarmd.schema.statements import NONE, Fitness, Outcome
from swarmd.schema.values import format_decimal, require_between, require_name

AdapterState = Literal["none", "attached", "applied"]


class JobReport(Struct, frozen=True):
    job: int
    outcome: Outcome
    starts: int
    held_out_tasks: int
    before: float | None
    after: float | None
    p_value: float | None
    adapter: str | None
    proposal: str | None
    statement: str


class AgentReport(Struct, frozen=True):
    agent_id: str
    swarm_id: str
    model: str | None
    model_sha256: str | None
    suite: str | None
    prompt: str | None
    niche: str | None
    adapter: str | None
    adapter_state: AdapterState
    endpoint: str | None
    command: str | None
    training_base_model: str | None
    training_base_sha256: str | None
    parent: str | None
    retired: bool
    gate: Verdict
    records: tuple[Record, ...]
    training: list[JobReport]
    why_not_training: str | None
    adapter_proposals: list[Decided]
    lineage: list[LineageReport]


class RecordReport(Struct, frozen=True):
    agent_id: str
    swarm_id: str
    record: int
    fitness: Decimal
    signer: str


def adapter_proposal(agent_id: str, job: Job) -> str:
    return f"adapter-{agent_id[:40].replace('.', '-')}-{job.report.adapter[:8]}"


def job_report(agent_id: str, job: Job) -> JobReport:
    said, measured = job.report, job.completed and job.report.tasks > 0
    return JobReport(
        job=job.number,
        outcome=job.outcome,
        starts=job.starts,
        held_out_tasks=said.tasks,
        before=round(said.before / said.tasks, 6) if measured else None,
        after=round((said.before + said.wins - said.losses) / said.tasks, 6) if measured else None,
        p_value=float(p_value(said.wins, said.losses)) if measured else None,
        adapter=None if said.adapter == NONE else said.adapter,
        proposal=adapter_proposal(agent_id, job) if job.outcome == "gain" else None,
        statement=job.statement,
    )


def adapter_state(registry: Registry, agent_id: str) -> AdapterState:
    """An evaluation that ran the model is recorded only once the logits were seen to change."""
    if registry.setup(agent_id).adapter == NONE:
        return "none"
    measured = any(record.task_microseconds is not None for record in registry.records(agent_id))
    return "applied" if measured else "attached"


def agent_report(state: State, agent_id: str, *, with_lineage: bool = True) -> AgentReport:
    registry = state.registry
    agent, file = registry.agent(agent_id), state.config.agents.get(agent_id)
    keys = (key for key in AgentFile.__struct_fields__ if key != "swarm")
    from_file: dict[str, Any] = {key: getattr(file, key, None) for key in keys}
    jobs = [job_report(agent_id, job) for job in agent.jobs]
    proposals = (state.proposals.get(job.proposal) for job in jobs if job.proposal)
    return AgentReport(
        agent_id=agent_id,
        swarm_id=agent.swarm,
        **from_file,
        adapter_state=adapter_state(registry, agent_id),
        retired=registry.lineage.is_retired(agent_id),
        gate=registry.verdict(agent_id),
        records=registry.records(agent_id),
        training=jobs,
        why_not_training=registry.why_not_train(agent_id),
        adapter_proposals=[decided(proposal) for proposal in proposals if proposal],
        lineage=lineage(state, agent_id) if with_lineage else [],
    )


def swarm_health(state: State, swarm: str | None) -> SwarmHealth:
    """The swarm may go unnamed where there is only one."""
    swarms = {found.swarm_id: found for found in health(state.registry)}
    if not swarms:
        raise Refused("there are no agents; propose one with `swarmd agent add`")
    if swarm is None and len(swarms) > 1:
        raise Misuse(f"name a swarm with --swarm: {', '.join(swarms)}")
    if swarm not in (None, *swarms):
        raise Refused(f"there is no swarm {swarm!r}; the swarms are {', '.join(swarms)}")
    return swarms[swarm or min(swarms)]


def next_fitness(
    state: State, agent_id: str, fitness: Decimal | float | str, swarm: str | None
) -> Fitness:
    """The agent's next record, for the setup that it has now."""
    registry = state.registry
    agent = registry.find(require_name(agent_id, "agent"))
    swarm = swarm or (agent.swarm if agent else None)
    if swarm is None:
        raise Misuse(f"{agent_id} is new, so name its swarm, with --swarm or swarm_id")
    try:
        value = Decimal(str(round(fitness, 17) if isinstance(fitness, float) else fitness))
        require_between(value, 1, MAX_FITNESS_PLACES, "a fitness")
    except InvalidOperation:
        raise Misuse(f"a fitness is a number from 0 to 1, such as 0.75; not {fitness!r}") from None
    except ValueError as error:
        raise Misuse(str(error)) from None
    return Fitness(
        state.position.genesis,
        agent_id,
        require_name(swarm, "swarm"),
        agent.next_record if agent else 1,
        format_decimal(value.copy_abs()),
        *registry.setup(agent_id),
    )


class AgentMethods(ClientBase):
    def record(
        self,
        agent_id: str,
        fitness: Decimal | float | str,
        swarm: str | None = None,
        evaluator: str | None = None,
        *,
        key: KeyPath | None = None,
    ) -> RecordReport:
        """Sign a fitness that was measured elsewhere."""
        return self.send_fitness(
            lambda state: next_fitness(state, agent_id, fitness, swarm), evaluator, key
        )

    def send_fitness(
        self, make: Callable[[State], Fitness], evaluator: str | None, key: KeyPath | None
    ) -> RecordReport:
        # Locked, so that two records made at once get two numbers.
        with locked(self.connection.folder / "record.lock"), self.connection.view() as view:
            said, signer = make(view.state), self._signer(view, evaluator, key)
            self.connection.say(view, said, *signer)
        return RecordReport(said.agent, said.swarm, said.record, Decimal(said.fitness), signer[0])

    def gate(self, agent_id: str) -> Verdict:
        with self.connection.view() as view:
            return view.state.registry.verdict(agent_id)

    def agent(self, agent_id: str) -> AgentReport:
        with self.connection.view() as view:
            return agent_report(view.state, agent_id)

    def agents(self) -> list[AgentReport]:
        with self.connection.view() as view:
            return [agent_report(view.state, agent_id) for agent_id in view.state.registry.ids()]

    def health(self) -> list[SwarmHealth]:
        with self.connection.view() as view:
            return health(view.state.registry)

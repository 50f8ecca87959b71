"""The registry: agents, their fitness, the gate, Phi and U_SIS."""

from decimal import Decimal

from litestar.params import FromPath, FromQuery
from msgspec import Struct, structs

from swarmd.client.agents import AgentReport, RecordReport, agent_report
from swarmd.client.paging import PAGE_ITEMS, Page, paged
from swarmd.client.proposal_reports import ProposalReport
from swarmd.registry.gate import Verdict
from swarmd.registry.health import SwarmHealth
from swarmd.schema.errors import NotFound, Refused
from swarmd.web.api.routes import Body, Cursor, Limit, accepts, acts, reads
from swarmd.web.diversity import Diversity, diversity
from swarmd.web.site import Site, TheSite
from swarmd.workflows.agent_files import Wanted, plan_agent


class AgentChoice(Body, frozen=True):
    """A `swarm_id`, where one is given, must be the agent's."""

    agent_id: str
    swarm_id: str | None = None


class AgentChange(Body, frozen=True, kw_only=True):
    swarm_id: str | None = None
    suite: str | None = None
    prompt: str | None = None
    niche: str | None = None
    model: str | None = None
    endpoint: str | None = None
    training_base_model: str | None = None


class NewAgent(AgentChange, frozen=True):
    agent_id: str
    swarm_id: str
    suite: str
    prompt: str


class NewRecord(Body, frozen=True):
    agent_id: str
    fitness: float
    swarm_id: str | None = None


class Recorded(RecordReport, frozen=True):
    gate: Verdict


class GateReport(Verdict, frozen=True):
    agent_id: str
    swarm_id: str
    f_threshold: Decimal
    f_floor: Decimal
    phi_threshold: Decimal | None


class Health(Struct, frozen=True):
    swarms: list[SwarmHealth]


class Diversities(Struct, frozen=True):
    swarms: list[Diversity]


def swarm_of(site: Site, choice: AgentChoice) -> str:
    with site.client.connection.view() as view:
        swarm = view.state.registry.agent(choice.agent_id).swarm
    if choice.swarm_id not in (None, swarm):
        raise Refused(f"{choice.agent_id} is in the swarm {swarm}, not {choice.swarm_id}")
    return swarm


def _swarms(site: Site, swarm_id: str | None) -> list[SwarmHealth]:
    found = [swarm for swarm in site.client.health() if swarm_id in (None, swarm.swarm_id)]
    if swarm_id is not None and not found:
        raise NotFound(f"there is no swarm {swarm_id!r}; leave out swarm_id to see them all")
    return found


@reads("/agents")
def list_agents(
    site: TheSite,
    swarm_id: FromQuery[str | None] = None,
    cursor: Cursor = None,
    limit: Limit = PAGE_ITEMS,
) -> Page[AgentReport]:
    """By name. `lineage` is filled only when one agent is asked for."""
    with site.client.connection.view() as view:
        state, registry = view.state, view.state.registry
        ids = {id_: id_ for id_ in registry.ids() if swarm_id in (None, registry.agent(id_).swarm)}
        return paged(ids, lambda id_: agent_report(state, id_, with_lineage=False), cursor, limit)


@reads("/agents/{agent_id:str}")
def show_agent(site: TheSite, agent_id: FromPath[str]) -> AgentReport:
    """With its records, training jobs and lineage."""
    return site.client.agent(agent_id)


@acts("/agents")
def add_agent(site: TheSite, data: NewAgent) -> ProposalReport:
    """Proposes a new agent. With no `model`, it gets that of the settings."""
    if data.agent_id in site.client.config().agents:
        raise Refused(f"there is an agent {data.agent_id} already; choose another name")
    return _propose(site, Wanted(**structs.asdict(data)))


@acts("/agents/{agent_id:str}")
def change_agent(site: TheSite, agent_id: FromPath[str], data: AgentChange) -> ProposalReport:
    """Proposes the fields given. An empty `niche` removes it."""
    if (file := site.client.config().agents.get(agent_id)) is None:
        raise NotFound(f"no agent {agent_id!r} has a merged file; see `swarmd agent list`")
    given = {key: value for key, value in structs.asdict(data).items() if value is not None}
    present = Wanted(agent_id, file.swarm, file.suite, file.prompt)
    return _propose(site, structs.replace(present, **given))


def _propose(site: Site, wanted: Wanted) -> ProposalReport:
    change, advice = plan_agent(site.client, wanted, site.folders.pull)
    proposed = site.propose(change)
    return structs.replace(proposed, notes=(*proposed.notes, *advice))


@acts("/record")
def record_fitness(site: TheSite, data: NewRecord) -> Recorded:
    """Signs a fitness that was measured elsewhere. A first record creates the agent."""
    signer = site.signer_with("evaluator")
    made = site.client.record(data.agent_id, data.fitness, data.swarm_id, signer)
    return Recorded(**structs.asdict(made), gate=site.client.gate(data.agent_id))


@accepts("/check")
def check_gate(site: TheSite, data: AgentChoice) -> GateReport:
    """Runs the promotion gate on the agent's present window."""
    swarm, gate = swarm_of(site, data), site.client.config().policy.gate
    return GateReport(
        **structs.asdict(site.client.gate(data.agent_id)),
        agent_id=data.agent_id,
        swarm_id=swarm,
        f_threshold=gate.f_threshold,
        f_floor=gate.f_floor,
        phi_threshold=gate.phi_threshold,
    )


@reads("/diversity")
def show_diversity(site: TheSite, swarm_id: FromQuery[str | None] = None) -> Diversities:
    """Each swarm's Phi and niches, now and after each change of its agents."""
    swarms = _swarms(site, swarm_id)
    with site.client.connection.view() as view:
        return Diversities([diversity(view.state, swarm.swarm_id) for swarm in swarms])


@reads("/health")
def show_health(site: TheSite, swarm_id: FromQuery[str | None] = None) -> Health:
    """U_SIS and its six terms, by swarm and agent."""
    return Health(_swarms(site, swarm_id))

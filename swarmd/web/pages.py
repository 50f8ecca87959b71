"""The dashboard's pages. They only read; their forms post to the API."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from litestar import Request, Response, get
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath, FromQuery

from swarmd.client.agents import agent_report
from swarmd.client.paging import paged
from swarmd.client.proposal_reports import QueueReport, queue_report
from swarmd.registry.health import health
from swarmd.schema.config import Config
from swarmd.web import rendering
from swarmd.web.api.jobs import evaluation_status, training_status
from swarmd.web.api.settings import models_here
from swarmd.web.charts import Chart, chart
from swarmd.web.diffs import shown_diff
from swarmd.web.diversity import Diversity, diversity
from swarmd.web.site import Site, TheSite
from swarmd.workflows.jobs import list_jobs
from swarmd.workflows.settings import current_settings

TheRequest: TypeAlias = Request[Any, Any, Any]
Html: TypeAlias = Response[bytes]

HANDLERS: list[HTTPRouteHandler] = []
_MEMBERS_PER_PAGE, _RECENT = 100, 8


class HubFacts(NamedTuple):
    name: str
    branch: str
    member: str | None
    clone_url: str
    config: Config
    queue: QueueReport


def _serves(path: str) -> Callable[[Callable[..., Html]], None]:
    route = get(path, sync_to_thread=True, include_in_schema=False)
    return lambda function: HANDLERS.append(route(function))


def _page(site: Site, request: TheRequest, section: str, template: str, **values: Any) -> Html:
    with site.client.connection.view() as view:
        branch, config = view.recorded.position.branch, view.recorded.config
        queue = queue_report(view)
    name = site.path.name.removesuffix(".git")
    url = f"{request.url.scheme}://{request.url.netloc}/{name}.git"
    hub = HubFacts(name, branch, site.member, url, config, queue)
    return rendering.page(request, template, hub=hub, section=section, **values)


@_serves("/")
def proposals_page(
    site: TheSite,
    request: TheRequest,
    decided: FromQuery[bool] = False,
    cursor: FromQuery[str | None] = None,
) -> Html:
    return _page(
        site,
        request,
        "proposals",
        "proposals.html",
        decided=decided,
        page=site.client.proposal_page(decided=decided, cursor=cursor),
        recent=site.client.log(_RECENT),
        forecast=site.forecast.get(),
    )


@_serves("/proposals/{name:str}")
def proposal_page(site: TheSite, request: TheRequest, name: FromPath[str]) -> Html:
    found, diff = site.client.standing(name), None
    if not rendering.is_refresh(request):  # An open page keeps the diff that its reader has seen.
        with site.client.connection.view() as view:
            diff = shown_diff(view.objects, found.revision)
    forecast = site.forecast.get() if found.state == "open" else None
    return _page(site, request, "proposals", "proposal.html", p=found, diff=diff, forecast=forecast)


@_serves("/members")
def members_page(site: TheSite, request: TheRequest, cursor: FromQuery[str | None] = None) -> Html:
    weights = site.client.weights()
    heaviest_first = {f"{9 - w.weight:.3f}-{name}": (name, w) for name, w in weights.items()}
    page = paged(heaviest_first, lambda row: row, cursor, _MEMBERS_PER_PAGE)
    heaviest = max(weight.weight for weight in weights.values())
    voting = sum(weight.weight for weight in weights.values() if "voter" in weight.roles)
    return _page(
        site, request, "members", "members.html", page=page, voting_weight=voting, heaviest=heaviest
    )


@_serves("/ledger")
def ledger_page(
    site: TheSite,
    request: TheRequest,
    search: FromQuery[str] = "",
    cursor: FromQuery[str | None] = None,
) -> Html:
    page = site.client.log_page(search=search, cursor=cursor)
    audit = site.verification.get()
    return _page(site, request, "ledger", "ledger.html", page=page, search=search, audit=audit)


@_serves("/agents")
def agents_page(site: TheSite, request: TheRequest) -> Html:
    with site.client.connection.view() as view:
        swarms, state = health(view.state.registry), view.state
        ids = state.registry.ids()
        agents = {id_: agent_report(state, id_, with_lineage=False) for id_ in ids}
        bar = state.config.policy.gate.phi_threshold
        charts = {s.swarm_id: _diversity_charts(diversity(state, s.swarm_id), bar) for s in swarms}
    jobs = list_jobs(site.client, with_losses=False)
    values = {"swarms": swarms, "agents": agents, "charts": charts, "jobs": jobs}
    return _page(site, request, "agents", "agents.html", here=models_here(site), **values)


@_serves("/agents/{agent_id:str}")
def agent_page(site: TheSite, request: TheRequest, agent_id: FromPath[str]) -> Html:
    agent, gate = site.client.agent(agent_id), site.client.config().policy.gate
    records = [step for step in agent.lineage if step.kind == "record"]
    fitness = chart(
        {"fitness": [float(step.facts["fitness"] or 0) for step in records]},
        "record 1",
        f"record {len(records)}",
        rules={"threshold": gate.f_threshold, "floor": gate.f_floor},
    )
    jobs = list_jobs(site.client, with_losses=False)
    training = training_status(site, agent_id, jobs)
    losses = [step.loss for step in training.losses]
    standings = (standing for swarm in site.client.health() for standing in swarm.ranking)
    return _page(
        site,
        request,
        "agents",
        "agent.html",
        agent=agent,
        fitness=fitness,
        standing=next((found for found in standings if found.agent_id == agent_id), None),
        evaluation=evaluation_status(next(iter(site.evaluations.newest_first(agent_id)), None)),
        training=training,
        loss=chart({"loss": losses}, "step 1", f"step {len(losses)}", top=None),
        jobs=jobs,
        here=models_here(site),
    )


@_serves("/settings")
def settings_page(site: TheSite, request: TheRequest) -> Html:
    now = current_settings(site.client.config().policy)
    return _page(site, request, "settings", "settings.html", now=now, here=models_here(site))


def _diversity_charts(found: Diversity, bar: Decimal | None) -> tuple[Chart, Chart] | None:
    if not (past := found.history):
        return None
    ends = (past[0].time[:10], "now")
    counts = {niche: [spread.niches[niche] for spread in past] for niche in found.niches}
    phis = {"Phi": [spread.phi for spread in past]}
    return (
        chart(phis, *ends, rules={"threshold": bar}, steps=True),
        chart(counts, *ends, top=None, steps=True),
    )

"""`/metrics`, for Prometheus."""

import time
from collections.abc import Iterator, Mapping
from typing import SupportsFloat

from litestar import Response, get
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from swarmd.web.site import Site
from swarmd.workflows.jobs import list_jobs

_SECONDS = Histogram(
    "swarmd_http_request_seconds", "Until a response starts", ("method", "route", "status")
)


def timing(app: ASGIApp) -> ASGIApp:
    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                labels = (scope.get("method"), scope["path_template"], message["status"])
                _SECONDS.labels(*labels).observe(time.perf_counter() - started)
            await send(message)

        await app(scope, receive, send_timed)

    return timed


def handler(site: Site) -> HTTPRouteHandler:
    @get("/metrics", include_in_schema=False, sync_to_thread=True)
    def scrape() -> Response[bytes]:
        text = generate_latest(REGISTRY) + generate_latest(_Hub(site))
        return Response(text, headers={"content-type": CONTENT_TYPE_LATEST})

    return scrape


class _Hub(Collector):
    def __init__(self, site: Site) -> None:
        self._client = site.client

    def collect(self) -> Iterator[Metric]:
        with self._client.connection.view() as view:
            position, state = view.recorded.position, view.state
            queued, undecided = len(state.queue()), len(state.undecided.items())
        yield CounterMetricFamily("swarmd_ledger_entries", "Ledger entries", position.entries)
        yield CounterMetricFamily("swarmd_decisions", "Proposals decided", position.decisions)
        yield GaugeMetricFamily("swarmd_last_entry_time_seconds", "In Unix time", position.time)
        yield GaugeMetricFamily("swarmd_paused", "1 while paused", position.pause is not None)
        proposals = {"open": undecided - queued, "queued": queued}
        yield _gauges("proposals", "Undecided proposals", "state", proposals)
        weights = {name: found.weight for name, found in self._client.weights().items()}
        yield _gauges("member_weight", "Voting weight", "member", weights)
        jobs = list_jobs(self._client, with_losses=False)
        counts = {kind: len(getattr(jobs, kind)) for kind in ("running", "waiting", "stuck")}
        yield _gauges("jobs", "Model jobs", "state", counts)
        swarms = self._client.health()
        yield _gauges("phi", "Diversity", "swarm", {s.swarm_id: s.phi for s in swarms})
        agents = [standing for swarm in swarms for standing in swarm.ranking]
        means = {agent.agent_id: agent.mean_fitness for agent in agents}
        yield _gauges("agent_fitness", "Mean over the gate's window", "agent", means)
        yield _gauges("agent_u_sis", "U_SIS", "agent", {a.agent_id: a.u_sis for a in agents})


def _gauges(
    name: str, meaning: str, label: str, values: Mapping[str, SupportsFloat | None]
) -> Metric:
    family = GaugeMetricFamily(f"swarmd_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], float(value))
    return family

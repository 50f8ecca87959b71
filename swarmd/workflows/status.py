"""Where a hub stands."""

from msgspec import Struct

from swarmd.client import SwarmConsensus
from swarmd.client.proposal_reports import QueueReport, queue_report
from swarmd.daemon import process
from swarmd.ledger.hub import Hub
from swarmd.models.jobs import Progress
from swarmd.workflows.jobs import JobEntry, Jobs, list_jobs


class Activity(Struct, frozen=True):
    """The first three describe the job that has run longest."""

    agent_id: str | None
    job: str | None
    progress: Progress | None
    stuck: dict[str, str]  # why an agent's next job cannot run
    running: list[JobEntry]
    waiting: int


class Status(Struct, frozen=True):
    running: bool
    pid: int | None
    port: int | None
    url: str | None
    hub: str
    log: str
    genesis: str
    branch: str
    head: str
    entries: int
    decisions: int
    open: int
    queued: int
    unrecorded: int
    queue: QueueReport
    activity: Activity


def status(hub: Hub) -> Status:
    daemon = process.running(hub.folder)
    with SwarmConsensus(hub.path) as client:
        return _status(hub, daemon, client, list_jobs(client, with_losses=False))


def _status(hub: Hub, daemon: process.Daemon | None, client: SwarmConsensus, jobs: Jobs) -> Status:
    with client.connection.view() as view:
        draft, _ = view.draft(view.waiting)
        position, unrecorded = view.recorded.position, len(draft.step.events)
        draft.step.count()
        queued = len(draft.state.queue())
        return Status(
            running=daemon is not None,
            pid=daemon.pid if daemon else None,
            port=daemon.port if daemon else None,
            url=daemon.url if daemon else None,
            hub=str(hub.path),
            log=str(hub.folder / process.LOG),
            genesis=position.genesis,
            branch=position.branch,
            head=position.head,
            entries=position.entries,
            decisions=position.decisions,
            open=len(draft.state.undecided.items()) - queued,
            queued=queued,
            unrecorded=unrecorded,
            queue=queue_report(view),
            activity=_activity(jobs),
        )


def _activity(jobs: Jobs) -> Activity:
    first = next(iter(jobs.running), None)
    return Activity(
        agent_id=first.agent_id if first else None,
        job=first.job if first else None,
        progress=first.progress if first else None,
        stuck={entry.owner: entry.reason or "" for entry in jobs.stuck},
        running=jobs.running,
        waiting=len(jobs.waiting),
    )

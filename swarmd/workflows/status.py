"""Where a hub stands."""

from msgspec import Struct

from swarmd.client import SwarmConsensus
from swarmd.client.proposal_reports import QueueReport, queue_report
from swarmd.daemon import process
from swarmd.daemon.activity import Activity, read_activity
from swarmd.ledger.hub import Hub


class Status(Struct, frozen=True):
    running: bool
    pid: int | None
    port: int | None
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
    with SwarmConsensus(hub.path) as client, client.connection.view() as view:
        draft, _ = view.draft(view.waiting)
        position, unrecorded = view.recorded.position, len(draft.step.events)
        draft.step.count()
        queued = len(draft.state.queue())
        return Status(
            running=daemon is not None,
            pid=daemon.pid if daemon else None,
            port=daemon.port if daemon else None,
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
            activity=read_activity(hub.folder) if daemon else Activity(),
        )

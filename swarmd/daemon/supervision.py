"""Watching over a running job: publishing its progress, and ending it once it is not wanted."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.daemon import activity
from swarmd.daemon.activity import Run
from swarmd.daemon.due import Due
from swarmd.daemon.wishes import Wishes
from swarmd.models.jobs import Note, Progress, Report
from swarmd.models.worker import Stopped, Worker
from swarmd.schema.errors import SwarmError

_LOOK_S = 0.2


class Cancelled(SwarmError):
    pass


@contextmanager
def supervised(
    client: SwarmConsensus, worker: Worker, due: Due, report: Report, *, by_hand: bool
) -> Iterator[Report]:
    """For whoever holds the claim. Ending the job closes `worker` and raises `Cancelled`."""
    watch = _Watch(client, worker, Run(due, by_hand, int(time.time())))

    def relay(news: Progress | Note) -> None:
        if isinstance(news, Progress):
            watch.latest = replace(watch.latest, progress=news)
        report(news)

    activity.publish_run(client.connection.folder, watch.latest)
    watch.start()
    try:
        yield relay
    except Stopped:
        if watch.objection is None:
            raise
        raise Cancelled(f"{due.job} {due.owner} {watch.objection}") from None
    finally:
        watch.over.set()
        watch.join()
        activity.withdraw_run(client.connection.folder, due.owner)


class _Watch(threading.Thread):
    def __init__(self, client: SwarmConsensus, worker: Worker, run: Run) -> None:
        super().__init__(daemon=True)
        self._connection, self._worker = client.connection, worker
        self.over = threading.Event()
        self.latest = run
        self.objection: str | None = None
        self._ledger_seen: str | None = None

    def run(self) -> None:
        published = self.latest
        while self.objection is None and not self.over.wait(_LOOK_S):
            if self.latest is not published:
                published = self.latest
                activity.publish_run(self._connection.folder, published)
            with suppress(SwarmError, OSError):  # the next look may do better
                self.objection = self._objection(published.due)
        if self.objection is not None:
            self._worker.close()

    def _objection(self, due: Due) -> str | None:
        if Wishes(self._connection.folder).cancel(due.owner, due.job, due.setup):
            return "was cancelled"
        ledger = self._connection.transport.ledger()
        if due.agent_id is not None and ledger != self._ledger_seen:
            with self._connection.view() as view:
                if view.state.registry.setup(due.agent_id).digest != due.setup:
                    return "was stopped, as the agent has changed or is gone"
            self._ledger_seen = ledger
        return None

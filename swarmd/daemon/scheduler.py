"""Running the model jobs that are due, on threads that merging never waits for.

One thread hands jobs out, and each job has a thread and a worker of its own. This machine takes
one job at a time. A cluster takes jobs until one has to wait for room.
"""

import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec import structs

from swarmd.client import SwarmConsensus
from swarmd.daemon import activity, due, evolution, job_folders, training, wishes
from swarmd.daemon.activity import Trouble
from swarmd.daemon.due import Due
from swarmd.daemon.evaluation import evaluate
from swarmd.daemon.supervision import Cancelled, supervised
from swarmd.daemon.workers import can_travel, cluster_address, worker_at
from swarmd.models.cluster import JOINING, WAITING_FOR_ROOM
from swarmd.models.jobs import Note, Progress, Report
from swarmd.models.worker import Stopped, Worker
from swarmd.schema.errors import SwarmError

log = structlog.get_logger()

MAX_CLUSTER_JOBS = 32  # each costs this machine a process
_RETRY_S = (5, 60)  # the first and the longest pause after a failure
_TICK_S = 0.25
_IDLE_S = 5
_STOP_S = 5
_LOG_PROGRESS_S = 5


def _perform(client: SwarmConsensus, worker: Worker, item: Due, report: Report) -> None:
    if item.agent_id is None:
        evolution.run(client, worker, item.job, item.swarm_id, report)
    elif item.job == due.PROPOSING:
        training.propose_adapter(client, item.owner)
    elif item.job == due.EVALUATING:
        log.info("evaluated", **structs.asdict(evaluate(client, worker, item.owner, report)))
    else:
        result = training.train(client, worker, item.owner, report)
        log.info("training_finished", agent=item.owner, **structs.asdict(result))


class _Slot:
    """A worker, kept between jobs so that its model stays loaded, and its latest job."""

    def __init__(self, address: str | None) -> None:
        self.address, self.worker = address, worker_at(address, programs=False)
        self.item: Due | None = None
        self.failure: str | None = None
        self.has_room = address is None
        self.idle_since: float | None = None


class _Retry(NamedTuple):
    trouble: Trouble
    failed_at: float
    pause_s: float


class Scheduler:
    def __init__(self, hub: Path) -> None:
        self._client = SwarmConsensus(hub)
        self._folder = self._client.connection.folder
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._queue: list[tuple[Due, str | None]] = []  # each with its cluster, if it has one
        self._slots: list[_Slot] = []
        self._threads: dict[_Slot, threading.Thread] = {}
        self._retries: dict[Due, _Retry] = {}
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> "Scheduler":
        activity.publish_troubles(self._folder, [])
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._wake.set()
        self._thread.join(_STOP_S)
        for slot in list(self._slots):
            slot.worker.close()
        give_up = time.monotonic() + _STOP_S
        for thread in list(self._threads.values()):
            thread.join(max(0, give_up - time.monotonic()))

    def wake(self) -> None:
        self._wake.set()

    def _serve(self) -> None:
        read_at, stamp, failure = float("-inf"), None, None
        while not self._stopping.is_set():
            woken = self._wake.is_set()
            self._wake.clear()
            try:
                stamp, earlier = wishes.stamp(self._folder), stamp
                if (
                    self._reap()
                    or woken
                    or stamp != earlier
                    or time.monotonic() > read_at + _IDLE_S
                ):
                    read_at = time.monotonic()
                    self._read_queue()
                self._start_what_fits()
                self._close_idle()
                failure = None
            except Exception as error:
                if failure != str(error):
                    log.exception("scheduler_failed")
                failure, self._queue = str(error), []
                self._stopping.wait(_IDLE_S)
            self._wake.wait(_TICK_S)

    def _read_queue(self) -> None:
        connection, folder = self._client.connection, self._folder
        with connection.view() as view:
            state = view.state
            jobs = due.queue(state, folder).jobs
            address = cluster_address(connection) if jobs else None
            self._queue = [
                (item, address if can_travel(state.config, item.agent_id) else None)
                for item in jobs
            ]
            begun = job_folders.owners(folder, training.SCRATCH_FOLDERS)
            untidy = [id_ for id_ in begun if any(training.leftovers(state, folder, id_))]
        for agent_id in untidy:
            self._tidy(agent_id)
        asked = wishes.Wishes(folder)
        for item, retry in list(self._retries.items()):
            wish = asked.about(item.owner, item.job, item.setup)
            if item not in jobs or (wish and wish.at > retry.failed_at):
                self._note_failure(item, None)

    def _tidy(self, agent_id: str) -> None:
        try:
            if claim := job_folders.claim(self._folder, agent_id):
                with claim:
                    training.tidy(self._client, agent_id)
        except (SwarmError, OSError) as error:  # which must hold up no other agent's job
            log.warning("tidying_failed", agent=agent_id, reason=str(error))

    def _start_what_fits(self) -> None:
        full: set[str | None] = set()
        for item, address in self._queue:
            retry, uses_model = self._retries.get(item), item.job != due.PROPOSING
            if (retry and time.time() < retry.trouble.retry_at) or (uses_model and address in full):
                continue
            if any(slot.item and slot.item.owner == item.owner for slot in self._slots):
                continue
            with ExitStack() as locks:
                if uses_model and not self._take_room(address, locks):
                    full.add(address)
                elif claim := job_folders.claim(self._folder, item.owner):
                    locks.enter_context(claim)
                    self._start(item, address if uses_model else None, locks.pop_all())

    def _take_room(self, address: str | None, locks: ExitStack) -> bool:
        if address is None:
            cores = job_folders.take_cores(self._folder)
            return cores is not None and bool(locks.enter_context(cores))
        there = [slot for slot in self._slots if slot.address == address]
        all_placed = all(slot.has_room for slot in there) and len(there) < MAX_CLUSTER_JOBS
        return all_placed or any(slot.item is None for slot in there)

    def _start(self, item: Due, address: str | None, locks: ExitStack) -> None:
        slot = next((s for s in self._slots if s.item is None and s.address == address), None)
        if slot is None:
            self._slots.append(slot := _Slot(address))
        slot.item, slot.failure, slot.idle_since = item, None, None
        self._threads[slot] = threading.Thread(
            target=self._run, args=(slot, item, locks), daemon=True
        )
        self._threads[slot].start()

    def _run(self, slot: _Slot, item: Due, locks: ExitStack) -> None:
        client = self._client
        try:
            with locks:
                # Until it was claimed, another process may have run or cancelled it.
                with client.connection.view() as view:
                    if item not in due.queue(view.state, self._folder).jobs:
                        return
                report = self._logging(slot, item)
                with supervised(client, slot.worker, item, report, by_hand=False) as report:
                    _perform(client, slot.worker, item, report)
        except (Cancelled, Stopped) as why:
            reason = str(why) if isinstance(why, Cancelled) else "the daemon is stopping"
            log.info("job_stopped", job=item.job, agent=item.owner, reason=reason)
        except (SwarmError, OSError) as error:
            slot.failure = str(error)
        except Exception as error:
            log.exception("job_crashed", job=item.job, agent=item.owner)
            slot.failure = f"{error!r}; see the daemon's log"
        finally:
            slot.idle_since = time.monotonic()
            self._wake.set()

    def _logging(self, slot: _Slot, item: Due) -> Report:
        logged_at = 0.0

        def report(news: Progress | Note) -> None:
            nonlocal logged_at
            if isinstance(news, Note):
                log.info(news.event, **{"agent": item.owner} | news.facts)
                return
            slot.has_room = news.stage not in (JOINING, WAITING_FOR_ROOM)
            if time.monotonic() - logged_at > _LOG_PROGRESS_S:
                logged_at = time.monotonic()
                log.info("progress", agent=item.owner, **structs.asdict(news))

        return report

    def _reap(self) -> bool:
        """Whether any job has ended."""
        ended = [(s, s.item) for s in self._slots if s.item and s.idle_since is not None]
        for slot, item in ended:
            self._note_failure(item, slot.failure)
            slot.item = None
            del self._threads[slot]
            if slot.worker.closed or (slot.address and (slot.failure or not slot.has_room)):
                self._close(slot)
        return bool(ended)

    def _note_failure(self, item: Due, reason: str | None) -> None:
        last = self._retries.pop(item, None)
        if reason is not None:
            first_s, longest_s = _RETRY_S
            pause_s, now = min(2 * last.pause_s, longest_s) if last else first_s, time.time()
            self._retries[item] = _Retry(Trouble(item, reason, now + pause_s), now, pause_s)
            if last is None or last.trouble.reason != reason:
                log.warning("job_failed", job=item.job, agent=item.owner, reason=reason)
        if last or reason is not None:
            activity.publish_troubles(self._folder, [r.trouble for r in self._retries.values()])

    def _close_idle(self) -> None:
        """Gives back a model's memory soon, and room on a cluster as soon as a job waits for it."""
        crowded = {slot.address for slot in self._slots if not slot.has_room}
        for slot in [slot for slot in self._slots if slot.item is None]:
            if slot.address in crowded or time.monotonic() > (slot.idle_since or 0) + _IDLE_S:
                self._close(slot)

    def _close(self, slot: _Slot) -> None:
        slot.worker.close()
        self._slots.remove(slot)

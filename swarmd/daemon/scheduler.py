"""Running the model jobs that the ledger calls for, on a thread that merging never waits for."""

import threading
import time
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec import structs

from swarmd.client import SwarmConsensus
from swarmd.consensus.state import State
from swarmd.daemon import training
from swarmd.daemon.activity import Publisher
from swarmd.daemon.evaluation import evaluate
from swarmd.ledger.locks import try_lock
from swarmd.models.jobs import Note, Progress
from swarmd.models.worker import Worker
from swarmd.schema.errors import SwarmError

log = structlog.get_logger()

_RETRY_S = (5, 60)  # the first and the longest pause after a failure
_IDLE_S = 5
_LOG_PROGRESS_S = 5


class _Due(NamedTuple):
    urgency: int
    job: str
    agent_id: str
    setup: str


class Scheduler:
    def __init__(self, hub: Path) -> None:
        self._client = SwarmConsensus(hub)
        self._publisher = Publisher(self._client.connection.folder)
        self._worker = Worker()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._retries: dict[_Due, tuple[float, float]] = {}  # when, and the pause before it
        self._logged_at = 0.0
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> "Scheduler":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._wake.set()
        self._worker.close()
        self._thread.join(timeout=5)

    def wake(self) -> None:
        self._wake.set()

    def _serve(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            try:
                if self._run_next():
                    continue
            except Exception:
                log.exception("scheduler_failed")
            if not self._wake.wait(_IDLE_S):
                self._worker.close()  # gives back the model's memory
                self._worker = Worker()

    def _run_next(self) -> bool:
        with self._client.connection.view() as view:
            state = view.state
            due = sorted(filter(None, (_due(state, agent_id) for agent_id in state.config.agents)))
        self._retries = {item: retry for item, retry in self._retries.items() if item in due}
        stuck = self._publisher.activity.stuck
        for agent_id in stuck.keys() - {item.agent_id for item in self._retries}:
            del stuck[agent_id]
            self._publisher.publish()
        ready = (item for item in due if self._retries.get(item, (0, 0))[0] <= time.monotonic())
        item = next(ready, None)
        if item is None:
            return False
        self._publisher.doing(item.agent_id, item.job)
        try:
            self._run(item)
            self._retries.pop(item, None)
        except SwarmError as error:
            first_s, longest_s = _RETRY_S
            pause_s = min(2 * self._retries.get(item, (0, first_s / 2))[1], longest_s)
            self._retries[item] = (time.monotonic() + pause_s, pause_s)
            if stuck.get(item.agent_id) != str(error) and not self._stopping.is_set():
                log.warning("job_failed", job=item.job, agent=item.agent_id, reason=str(error))
            stuck[item.agent_id] = str(error)
        finally:
            self._publisher.doing(None, None)
        return True

    def _run(self, item: _Due) -> None:
        client, agent_id = self._client, item.agent_id
        if item.job == "evaluating":
            log.info(
                "evaluated",
                **structs.asdict(evaluate(client, self._worker, agent_id, self._report)),
            )
            return
        lock = try_lock(client.connection.folder / training.LOCK)
        if lock is None:
            raise SwarmError("`swarmd train` is running, and one job trains at a time")
        with lock:
            if item.job == "proposing":
                training.propose_adapter(client, agent_id)
            else:
                report = training.train(client, self._worker, agent_id, self._report)
                log.info("training_finished", agent=agent_id, **structs.asdict(report))

    def _report(self, progress: Progress | Note) -> None:
        if isinstance(progress, Note):
            log.info(progress.event, agent=self._publisher.activity.agent_id, **progress.facts)
            return
        self._publisher.report(progress)
        if time.monotonic() - self._logged_at > _LOG_PROGRESS_S:
            self._logged_at = time.monotonic()
            log.info(
                "progress", agent=self._publisher.activity.agent_id, **structs.asdict(progress)
            )


def _due(state: State, agent_id: str) -> _Due | None:
    """Short jobs go first, so that a long training holds up no evaluation that was waiting."""
    registry, policy = state.registry, state.config.policy
    setup = registry.setup(agent_id).digest
    if training.unproposed_gain(state, agent_id):
        return _Due(0, "proposing", agent_id, setup)
    if policy.evaluation.automatic and len(registry.records(agent_id)) < policy.gate.window:
        return _Due(1, "evaluating", agent_id, setup)
    if policy.training.automatic and registry.why_not_train(agent_id) is None:
        return _Due(2, "training", agent_id, setup)
    return None

"""Work that outlasts a request."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Generic, Literal, TypeVar

import structlog

from swarmd.models.jobs import Note, Progress, Report
from swarmd.web.errors import Denied, Problem, problem_of
from swarmd.web.limits import KEPT_TASKS, MAX_WAITING_TASKS

log = structlog.get_logger()

T = TypeVar("T")
TaskState = Literal["waiting", "running", "done", "failed"]
_PATIENCE_S = 0.25


@dataclass
class Task(Generic[T]):
    subject: str
    id: str = field(default_factory=lambda: token_hex(8))
    state: TaskState = "waiting"
    progress: Progress | None = None
    result: T | None = None
    problem: Problem | None = None

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")


class Tasks(Generic[T]):
    """They run one at a time, and are remembered only while this process lives."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change, self._runner = on_change, ThreadPoolExecutor(1)
        self._tasks: deque[Task[T]] = deque(maxlen=KEPT_TASKS)

    def newest_first(self, subject: str | None = None) -> list[Task[T]]:
        return [task for task in list(self._tasks)[::-1] if subject in (None, task.subject)]

    def start(self, subject: str, work: Callable[[Report], T]) -> tuple[Task[T], Future[None]]:
        if sum(not task.ended for task in self.newest_first()) >= MAX_WAITING_TASKS:
            raise Denied("busy", f"{MAX_WAITING_TASKS} such tasks wait already; try again later")
        task: Task[T] = Task(subject)
        self._tasks.append(task)
        self._on_change()
        return task, self._runner.submit(self._run, task, work)

    def _run(self, task: Task[T], work: Callable[[Report], T]) -> None:
        def report(news: Progress | Note) -> None:
            if isinstance(news, Note):
                log.info(news.event, subject=task.subject, **news.facts)
            else:
                task.progress = news
                self._on_change()

        task.state = "running"
        try:
            task.result, task.state = work(report), "done"
        except Exception as error:
            task.problem, task.state = problem_of(error), "failed"
        self._on_change()


class Refreshed(Generic[T]):
    """A value that is usually quick to bring up to date. When it is not, no page waits for it."""

    def __init__(self, compute: Callable[[], T], on_late: Callable[[], None]) -> None:
        self._compute, self._on_late = compute, on_late
        self._runner, self._turn = ThreadPoolExecutor(1), threading.Lock()
        self._running: Future[T] | None = None
        self._last: T | None = None
        self._awaited = False

    def get(self, patience_s: float | None = _PATIENCE_S) -> T | None:
        """Once patience runs out, the last value that there was."""
        with self._turn:
            if self._running is None or self._running.done():
                self._running = self._runner.submit(self._refresh)
            running = self._running
        with suppress(TimeoutError):
            return running.result(patience_s)
        self._awaited = True
        return self._last

    def _refresh(self) -> T:
        self._last = value = self._compute()
        if self._awaited:
            self._awaited = False
            self._on_late()
        return value

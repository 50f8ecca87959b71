"""Noticing pushes. File events are only hints: the daemon also looks on a timer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog
from watchdog.events import (
    DirCreatedEvent,
    FileCreatedEvent,
    FileMovedEvent,
    FileSystemEvent,
    FileSystemEventHandler,
)
from watchdog.observers import Observer

log = structlog.get_logger()


class _RefChanges(FileSystemEventHandler):
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def on_any_event(self, event: FileSystemEvent) -> None:
        if not str(event.dest_path or event.src_path).endswith(".lock"):
            self._wake()


@contextmanager
def watching(hub: Path, wake: Callable[[], None]) -> Iterator[None]:
    kinds = [FileMovedEvent, FileCreatedEvent, DirCreatedEvent]
    with ExitStack() as stack:
        try:
            observer = Observer()
            stack.callback(observer.stop)
            changes = _RefChanges(wake)
            observer.schedule(changes, str(hub / "refs"), recursive=True, event_filter=kinds)
            observer.start()
        except OSError as error:
            log.warning("watching_failed", reason=str(error), effect="pushes are found on a timer")
        yield

"""Clearing away what crashes leave in a hub, on threads that merging never waits for."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import structlog

from swarmd.daemon import packing
from swarmd.ledger import leftovers
from swarmd.ledger.hub import FOLDER
from swarmd.schema.errors import SwarmError

log = structlog.get_logger()

_DAMAGED = "damaged"
_LOCKS_EVERY_S = 1.0
_OBJECTS_EVERY_S = 60.0


@contextmanager
def keeping_up(hub: Path, wake: Callable[[], None]) -> Iterator[None]:
    stopping = threading.Event()

    def attempt(chore: Callable[[], None]) -> None:
        try:
            chore()
        except (SwarmError, OSError) as error:
            log.warning("upkeep_failed", reason=str(error))

    def tend_locks() -> None:
        while not stopping.is_set():
            attempt(partial(_break_stale_locks, hub, wake))
            stopping.wait(_LOCKS_EVERY_S)

    def tend_objects() -> None:
        # Only a power loss cuts objects short, and a start follows every one.
        attempt(partial(_set_damaged_objects_aside, hub))
        while True:
            attempt(partial(_remove_scraps, hub))
            if stopping.wait(_OBJECTS_EVERY_S):
                return
            attempt(partial(packing.pack_if_due, hub))

    for tend in (tend_locks, tend_objects):
        threading.Thread(target=tend, daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _break_stale_locks(hub: Path, wake: Callable[[], None]) -> None:
    for lock in leftovers.stale_locks(hub):
        lock.unlink(missing_ok=True)
        log.warning("stale_lock_removed", path=str(lock))
        wake()


def _remove_scraps(hub: Path) -> None:
    for path in leftovers.scraps(hub):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        log.info("leftover_removed", path=str(path))


def _set_damaged_objects_aside(hub: Path) -> None:
    for path in leftovers.damaged_objects(hub):
        kept = hub / FOLDER / _DAMAGED / f"{path.parent.name}{path.name}"
        kept.parent.mkdir(exist_ok=True)
        path.replace(kept)
        log.warning("damaged_object_set_aside", kept_as=str(kept))

"""The daemon's main loop."""

import threading
from collections.abc import Callable
from contextlib import suppress

import structlog

from swarmd.daemon.checker import Checker
from swarmd.daemon.hook_server import answering_hooks
from swarmd.daemon.scheduler import Scheduler
from swarmd.daemon.sequencer import Retired, Sequencer
from swarmd.daemon.upkeep import keeping_up
from swarmd.daemon.watcher import watching
from swarmd.hooks.install import install
from swarmd.ledger import disk, refs
from swarmd.ledger.disk import CannotWrite
from swarmd.ledger.hub import Hub, RefBusy
from swarmd.ledger.index import IndexReset
from swarmd.schema import events
from swarmd.schema.errors import SwarmError

log = structlog.get_logger()

RESCAN_S = 1.0
_CONCERNS_AGENTS = (events.Merged, events.Scored, events.Trained)


class Node:
    """Its caller holds the hub's daemon lock."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._wake = threading.Event()
        self._stopping = False
        self._failure: str | None = None

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def serve(self, on_ready: Callable[[], None]) -> None:
        hub = self._hub
        install(hub.path)
        # No push moves these, so there is no unseen pusher to allow time for.
        hub.outwait_locks((refs.LEDGER, refs.CANDIDATE, hub.protected_ref()), grace_s=0)
        with suppress(FileNotFoundError):  # the last daemon may have died before it synced this
            disk.sync((hub.path / refs.LEDGER).parent)
        sequencer = Sequencer(hub)
        # What time will cure is left to the loop. Anything else is a reason not to start.
        with suppress(CannotWrite, IndexReset, RefBusy, OSError):
            sequencer.advance()
        with (
            answering_hooks(hub.path),
            watching(hub.path, self._wake.set),
            keeping_up(hub.path, self._wake.set),
            Scheduler(hub.path) as jobs,
            Checker(hub.path, self._wake.set) as checker,
        ):
            on_ready()
            while not self._stopping:
                self._wake.clear()
                happened = self._round(sequencer, checker.stalled)
                checker.want(sequencer.candidate)
                if any(isinstance(event, _CONCERNS_AGENTS) for event in happened):
                    jobs.wake()
                self._wake.wait(RESCAN_S)

    def _round(self, sequencer: Sequencer, stalled: str | None) -> list[events.Event]:
        try:
            happened = sequencer.advance(stalled)
        except Retired:
            raise
        except (SwarmError, OSError) as error:  # such as a full disk: all waits in its ref
            if self._failure != str(error):
                self._failure = str(error)
                log.error("round_failed", reason=self._failure)
            return []
        if self._failure is not None:
            self._failure = None
            log.info("recovered")
        return happened

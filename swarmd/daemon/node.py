"""The daemon's main loop."""

import subprocess
import threading
from collections.abc import Callable

import structlog

from swarmd.daemon.hook_server import answering_hooks
from swarmd.daemon.scheduler import Scheduler
from swarmd.daemon.sequencer import Retired, Sequencer
from swarmd.daemon.watcher import watching
from swarmd.hooks.install import install_hook
from swarmd.ledger import refs
from swarmd.ledger.git import git
from swarmd.ledger.hub import Hub
from swarmd.schema import events
from swarmd.schema.errors import SwarmError

log = structlog.get_logger()

RESCAN_S = 1.0
_PACK_EVERY_ENTRIES = 500
_CONCERNS_AGENTS = (events.Merged, events.Scored, events.Trained)


class Node:
    """Its caller holds the hub's daemon lock."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._wake = threading.Event()
        self._stopping = False
        self._entries = 0
        self._packing: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def serve(self, on_ready: Callable[[], None]) -> None:
        hub = self._hub
        install_hook(hub.path)
        # Only a node moves these two refs, so a lock on either was left by one that died.
        for ref in (refs.LEDGER, git(hub.path, "symbolic-ref", "HEAD")):
            hub.break_lock(ref)
        sequencer = Sequencer(hub)
        sequencer.advance()
        with (
            answering_hooks(hub.path),
            watching(hub.path, self._wake.set),
            Scheduler(hub.path) as jobs,
        ):
            on_ready()
            failure = None
            while not self._stopping:
                self._wake.clear()
                try:
                    self._after(sequencer.advance(), jobs)
                    failure = None
                except Retired:
                    raise
                except (SwarmError, OSError) as error:  # such as a full disk: all waits in its ref
                    if failure != str(error):
                        log.error("round_failed", reason=(failure := str(error)))
                self._wake.wait(RESCAN_S)

    def _after(self, happened: list[events.Event], jobs: Scheduler) -> None:
        if any(isinstance(event, _CONCERNS_AGENTS) for event in happened):
            jobs.wake()
        self._entries += bool(happened)
        idle = self._packing is None or self._packing.poll() is not None
        if self._entries >= _PACK_EVERY_ENTRIES and idle:
            self._entries = 0
            # Packing refs would lock them against pushes, and a hub has few.
            command = ("-c", "gc.packRefs=false", "gc", "--auto", "--quiet")
            self._packing = subprocess.Popen(["git", "-C", self._hub.path, *command])

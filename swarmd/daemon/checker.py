"""Running the candidate's checks, on a thread that votes never wait for."""

import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import structlog

from swarmd.client import SwarmConsensus
from swarmd.client.checking import SCRATCH_PREFIX, run_check
from swarmd.consensus.checks import may_report
from swarmd.ledger.candidate import Candidate
from swarmd.sandbox import Cancelled, why_unavailable
from swarmd.schema.errors import SwarmError
from swarmd.schema.values import printable

log = structlog.get_logger()

_RETRY_S = 5


class Checker:
    """It reports through the client, as any checker does."""

    def __init__(self, hub: Path, on_stall: Callable[[], None]) -> None:
        self.stalled: str | None = None
        self._client, self._on_stall = SwarmConsensus(hub), on_stall
        # Replaced whole, so that the thread sees a candidate with the event that outdates it.
        self._wanted: tuple[Candidate | None, threading.Event] = None, threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> "Checker":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._wanted[1].set()
        self._thread.join(timeout=5)

    def want(self, candidate: Candidate | None) -> None:
        """A run for any other candidate is stopped."""
        candidate = candidate and candidate._replace(stalled=None)
        before, outdated = self._wanted
        if candidate != before:
            self._wanted = candidate, threading.Event()
            outdated.set()

    def _serve(self) -> None:
        for left in self._client.connection.folder.glob(f"{SCRATCH_PREFIX}*"):  # by a crash
            shutil.rmtree(left, ignore_errors=True)
        while not self._stopping:
            candidate, outdated = self._wanted
            stalled = None
            try:
                if candidate and self.run_next(candidate, outdated):
                    continue
            except (SwarmError, OSError) as error:
                stalled = " ".join(printable(str(error)).split())
            except Cancelled:
                continue
            except Exception:
                log.exception("checker_failed")
                stalled = "it met an error; see the daemon's log"
            self._stall(stalled)
            outdated.wait(_RETRY_S if candidate else None)

    def run_next(self, candidate: Candidate, outdated: threading.Event | None = None) -> bool:
        """Run and report one check. False if this node has none left to run."""
        connection = self._client.connection
        with connection.view() as view:
            state, config = view.state, view.state.config
            findings = state.checks.findings(candidate.tree, candidate.checks)
            due = (
                name
                for name in findings.missing
                if may_report(config, config.node[0], name)
                and state.checks.attempt(candidate.tree, name).number == candidate.checks[name]
            )
            name = next(due, None) if findings.pending else None
        if name is None:
            return False
        tools, hidden = connection.sandbox_paths()
        if self.stalled:
            if reason := why_unavailable(tools=tools, hidden=hidden):
                raise SwarmError(reason)
            self._stall(None)
        objects, check = connection.own_objects(), config.policy.checks[name]
        outcome = run_check(
            objects,
            candidate.tree,
            name,
            check,
            tools=tools,
            hidden=hidden,
            cancel=outdated,
            scratch_in=connection.folder,
        )
        log.info(
            "check_ran",
            check=name,
            tree=candidate.tree,
            passed=outcome.passed,
            seconds=outcome.seconds,
        )
        self._client.send_outcome(outcome, attempt=candidate.checks[name])
        return True

    def _stall(self, reason: str | None) -> None:
        if reason != self.stalled:
            if reason:
                log.warning("checks_wait", reason=reason)
            self.stalled = reason
            self._on_stall()

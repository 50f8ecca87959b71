"""Running a check on a tree, and the statement that reports it."""

import re
import threading
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from msgspec import Struct

from swarmd.consensus.state import State
from swarmd.ledger.objects import Objects
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.limits import MAX_LOG_BYTES
from swarmd.schema.policy import Check
from swarmd.schema.statements import CheckResult
from swarmd.schema.values import format_decimal, printable

SCRATCH_PREFIX = "swarmd-check-"
_MIB = 1024 * 1024
_NUMBER = r"[0-9]{1,3}(?:\.[0-9]{1,20})?%?"
_METRIC = re.compile(rf"^swarmd-(coverage|quality): *({_NUMBER})\s*$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_PASSING_LOG_BYTES = 512  # every clone keeps it, and few read it


class Outcome(Struct, frozen=True):
    check: str
    tree: str
    passed: bool
    log: str = ""
    coverage: Decimal | None = None
    quality: Decimal | None = None
    seconds: float | None = None

    def statement(self, state: State, attempt: int | None = None) -> CheckResult:
        metrics = (m if m is None else format_decimal(m) for m in (self.coverage, self.quality))
        return CheckResult(
            state.position.genesis,
            self.check,
            self.tree,
            "pass" if self.passed else "fail",
            attempt or state.checks.attempt(self.tree, self.check).number,
            *metrics,
        )

    def log_to_keep(self) -> str:
        """The end, which is where test runners say what went wrong."""
        most = _PASSING_LOG_BYTES if self.passed else MAX_LOG_BYTES
        text = printable(_COLOUR.sub("", self.log[-4 * most :])).strip().encode()
        return ("..." if len(text) > most else "") + text[-most:].decode(errors="ignore")


def as_share(text: str) -> Decimal | None:
    """From 0.83 or 83%. None unless it lies from 0 to 1."""
    if not re.fullmatch(_NUMBER, text):
        return None
    value = Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    return round(value, 6) if value <= 1 else None


def parse_metric(value: Decimal | float | str | None, what: str) -> Decimal | None:
    if value is None:
        return None
    share = as_share(value.strip() if isinstance(value, str) else f"{value:.6f}")
    if share is None:
        raise Misuse(f"{what} is a share such as 0.83 or 83%; not {value!r}")
    return share


def run_check(
    objects: Objects,
    tree: str,
    name: str,
    check: Check,
    *,
    tools: Sequence[Path],
    hidden: Sequence[Path],
    cancel: threading.Event | None = None,
    scratch_in: Path | None = None,
) -> Outcome:
    """Raises `NoSandbox` where it cannot run here, which says nothing of the tree."""
    from tempfile import TemporaryDirectory

    from swarmd import sandbox
    from swarmd.ledger.checkout import write_tree
    from swarmd.ledger.objects import MissingObject

    if check.command is None:
        raise Refused(f"{name} has no command, so outside CI reports it; see `swarmd check report`")
    limits = sandbox.Limits(check.timeout_seconds, check.memory_mib * _MIB, check.output_mib * _MIB)
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=scratch_in) as scratch:
        try:
            write_tree(objects, tree, Path(scratch))
        except MissingObject:
            raise
        except Refused as error:
            return Outcome(name, tree, False, f"swarmd: the tree cannot be checked out: {error}")
        env = {"SWARMD_CHECK": name, "SWARMD_TREE": tree}
        run = sandbox.run(
            check.command, Path(scratch), limits, tools=tools, hidden=hidden, env=env, cancel=cancel
        )
    metrics = {metric: as_share(value) for metric, value in _METRIC.findall(run.output)}
    log = f"{run.output.rstrip()}\nswarmd: {name} {run.failure}" if run.failure else run.output
    coverage, quality = metrics.get("coverage"), metrics.get("quality")
    return Outcome(name, tree, not run.failure, log, coverage, quality, round(run.seconds, 3))

"""What is known of each tree: who has reported on which check, and whether it may land."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from swarmd.schema.config import Config
from swarmd.schema.errors import Moot, Refused
from swarmd.schema.events import Checked
from swarmd.schema.statements import CheckResult, Signer
from swarmd.schema.tables import Table


class Report(Struct, frozen=True):
    check: str
    tree: str
    passed: bool
    signer: str
    key: str
    statement: str
    coverage: Decimal | None
    quality: Decimal | None


class Attempt(Struct, frozen=True):
    number: int = 1
    reports: tuple[Report, ...] = ()


class Findings(NamedTuple):
    reports: tuple[Report, ...]
    missing: list[str]  # the checks asked about that nobody has reported on

    @property
    def failures(self) -> list[Report]:
        """Of any check, asked about or not: a tree that is known to be broken never lands."""
        return [report for report in self.reports if not report.passed]

    @property
    def passed(self) -> bool:
        return not (self.missing or self.failures)

    @property
    def pending(self) -> bool:
        return bool(self.missing) and not self.failures


def may_report(config: Config, name: str, check_name: str) -> bool:
    check = config.policy.checks.get(check_name)
    if check is None:
        return False
    if config.is_node(name):
        return check.command is not None and check.checkers is None
    is_named = check.checkers is None or name in config.among(check.checkers)
    return is_named and config.has_role(name, "checker")


class Checks:
    def __init__(self, config: Config, trees: Table[dict[str, Attempt]]) -> None:
        self._config, self._trees = config, trees

    def attempt(self, tree: str, check: str) -> Attempt:
        return (self._trees.get(tree) or {}).get(check, Attempt())

    def findings(self, tree: str, checks: Iterable[str]) -> Findings:
        """A report lapses with its signer's key or role, as a vote does."""
        config = self._config
        reports = tuple(
            report
            for check, attempt in sorted((self._trees.get(tree) or {}).items())
            for report in attempt.reports
            if config.owners.get(report.key) == report.signer
            and may_report(config, report.signer, check)
        )
        return Findings(reports, sorted(set(checks) - {report.check for report in reports}))

    def report(self, name: str, said: CheckResult, signer: Signer) -> Checked:
        if said.check not in self._config.policy.checks:
            raise Refused(f"the policy has no check {said.check}; see `swarmd policy show`")
        if not may_report(self._config, name, said.check):
            raise Refused(
                f"{name} may not report on {said.check}: that takes the checker role, and a place"
                " in the check's `checkers` if it has any"
            )
        attempt, passed = self.attempt(said.tree, said.check), said.result == "pass"
        if said.attempt != attempt.number:
            stale = Moot if said.attempt < attempt.number else Refused
            raise stale(f"{said.check} is at attempt {attempt.number} on this tree")
        # A pass can be taken back, but a failure stands until a retry.
        earlier = (report for report in attempt.reports if report.key == signer.key)
        if any(passed or not report.passed for report in earlier):
            raise Moot(f"{name} has already reported on {said.check} for this tree")
        metrics = (
            None if text is None else Decimal(text) for text in (said.coverage, said.quality)
        )
        report = Report(said.check, said.tree, passed, name, signer.key, signer.commit, *metrics)
        self._set(said.tree, said.check, Attempt(attempt.number, (*attempt.reports, report)))
        return Checked(signer.commit, name, said.check, said.result, said.tree)

    def spend(self, failures: Iterable[Report]) -> None:
        """A failure closes one proposal. Whatever gives the same tree later is checked afresh."""
        for tree, check in {(report.tree, report.check) for report in failures}:
            self._set(tree, check, Attempt(self.attempt(tree, check).number + 1))

    def _set(self, tree: str, check: str, attempt: Attempt) -> None:
        self._trees[tree] = (self._trees.get(tree) or {}) | {check: attempt}

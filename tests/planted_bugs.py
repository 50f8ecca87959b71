"""Plant bugs in a copy of the rules, one at a time, and see a test fail for each.

.venv/bin/python tests/planted_bugs.py
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent

# The module, its right text, the wrong text, and the test file that must notice.
BUGS = [
    ("consensus/tally", "self.approve >= self.needed and self.app", "self.app", "tally"),
    ("consensus/tally", "-(-total * numerator //", "(total * numerator //", "tally"),
    ("schema/config", "max(0, members - 1) // 3", "members // 3", "tally"),
    ("consensus/scope", 'thresholds.append("supermajority")', "pass", "tally"),
    ("consensus/scope", " or bool(uncovered)", "", "path_rules"),
    ("consensus/scope", "others if len(others) >= least else voters", "voters", "path_rules"),
    ("consensus/scope", "(*change.paths, *change.contested)", "change.paths", "rivals"),
    ("consensus/scope", "len(removed) <= config.faulty", "len(removed)", "control"),
    ("consensus/scope", "all(map(governs, paths))", "any(map(governs, paths))", "queue"),
    ("schema/patterns", " or _matches(_folded(text), _folded(path), True)", "", "path_rules"),
    ("consensus/proposal", "not (self.vetoes or self.unmet)", "not self.vetoes", "path_rules"),
    ("consensus/judging", 'if config.has_role(voter, "veto")', "if False", "control"),
    ("consensus/judging", "if pause is not None:", "if False:", "control"),
    ("consensus/judging", "_open_until(state, proposal) - now) > 0", "0) > 0", "control"),
    ("consensus/judging", "and config.owners.get(ballot.vote.key) == voter", "", "control"),
    ("consensus/judging", "max(proposal.passed or 0,", "max(state.position.time,", "rivals"),
    ("consensus/checks", 'is_named and config.has_role(name, "checker")', "True", "queue"),
    ("consensus/checks", "if said.attempt != attempt.number:", "if False:", "queue"),
    ("consensus/checks", "and may_report(config, report.signer, check)", "", "queue"),
    ("consensus/machine", "if self._batch or proposal.checks:", "if False:", "verify"),
    ("consensus/machine", "if best.total < other.total or", "if", "verify"),
    ("consensus/machine", "(proposal.failed_a_check and self.time", "(False and 0", "queue"),
    ("consensus/machine", "landing.config.after(state.config)", "landing.config", "control"),
    ("consensus/machine", "if said.genesis != state.position.genesis:", "if False:", "bad_votes"),
    ("consensus/control", "len(config.voters) - config.faulty", "config.faulty + 1", "control"),
    ("consensus/control", "if said.entry != state.position.entry:", "if False:", "control"),
    ("consensus/control", "if said.resume < position.pauses:", "if False:", "control"),
    ("consensus/credit", "if counts(commit):", "if True:", "questions"),
    ("ledger/undoing", "and removed <= lines", "and False", "undoing"),
    ("ledger/revisions", "new is None and path", "path", "control"),
]  # fmt: skip


def failing_test(copy, name):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "--tb=no", f"tests/test_{name}.py"],
        cwd=copy,
        env=os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    found = re.search(r"^(?:FAILED|ERROR) \S+::(\w+)", done.stdout, re.MULTILINE)
    return found and found[1]


def main():
    with TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for part in ("swarmd", "tests"):
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for name in sorted({bug[3] for bug in BUGS}):
            if test := failing_test(copy, name):
                sys.exit(f"{test} fails with no bug planted")
        caught = 0
        for module, right, wrong, name in BUGS:
            path = copy / f"swarmd/{module}.py"
            source = path.read_text()
            if source.count(right) != 1:
                sys.exit(f"{module} no longer holds {right!r} once; plant this bug anew")
            path.write_text(source.replace(right, wrong))
            test = failing_test(copy, name)
            path.write_text(source)
            caught += bool(test)
            print(f"{test or 'SURVIVED':80} {module}: {right.splitlines()[0]}", flush=True)
    print(f"Caught {caught} of {len(BUGS)}.")
    sys.exit(caught < len(BUGS))


if __name__ == "__main__":
    main()

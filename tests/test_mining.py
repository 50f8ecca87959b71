"""Suites mined from imported history and from the ledger."""

import json
from collections import Counter

import pytest
from support import cli, cli_json, git, run

from swarmd import Refused
from swarmd.workflows import mining


def imported(make_swarm, tmp_path, commits):
    """Each is a message, with {N} for the id of the Nth commit, and the content of one file."""
    source, ids = tmp_path / "source", []
    git(tmp_path, "init", "-q", source)
    for number, (message, content) in enumerate([("Start", "start\n"), *commits]):
        (source / f"{number}.txt").write_bytes(content.encode())
        script = 'git add . && git commit -qm "$0" && git rev-parse HEAD'
        ids.append(run("sh", "-c", script, message.format(*ids[1:]), cwd=source).stdout.strip())
    return make_swarm("a", source=str(source))


def test_commit_types_are_balanced_and_give_no_label_away(make_swarm, tmp_path):
    subjects = [f"fix(core): mend {n} (#{n})" for n in range(16)]
    subjects += [f"{'Feat!' if n % 2 else 'feature'}: add {n}" for n in range(12)]
    subjects += ["fix: either", "feat: either", "docs: too rare", "parser: not a type"]
    swarm = imported(make_swarm, tmp_path, [(subject, subject) for subject in subjects])
    cli(swarm.hub, "suite", "mine", "commit-types", "--output", tmp_path / "tasks.jsonl")
    tasks = list(map(json.loads, (tmp_path / "tasks.jsonl").read_text().splitlines()))
    assert Counter((t["input"].split()[0], t["target"]) for t in tasks) == {
        ("mend", "fix"): 12,
        ("add", "feat"): 12,
    }
    assert all(len(task["input"].split()) == 2 for task in tasks)
    failed = cli(swarm.hub, "suite", "mine", "commit-types", "--type=fix,docs", status=1)
    assert "17 fix, 1 docs" in failed.stderr

    swarm.vote(cli_json(swarm.hub, "suite", "mine", "commit-types", "types")["name"], "a")
    swarm.advance()
    assert swarm.client.config().suites["types"].tasks == 24


@pytest.mark.needs("bwrap")
def test_reviews_come_from_how_changes_turned_out(make_swarm, tmp_path):
    commits = [(f"bad {n} (#{n})", "old bad\n") for n in range(8)]
    commits += [("came back", "unknown\n"), ("binary", "\0")]
    commits += [(f"Undo\n\nThis reverts commit {{{n}}}.", "revert\n") for n in (8, 0, 1, 2, 3, 9)]
    squashed = (
        'Revert "bad 4" (#99)',
        "fix(x): revert #5 and #6, fix #20",
        "revert: that (#7) (#98)",
    )
    commits += [(subject, "revert\n") for subject in squashed]
    commits += [("Redo\n\nThis reverts commit {10}.", "revert\n")]
    commits += [(f"good {n} (#2{n})", "good\n") for n in range(9)]
    swarm = imported(make_swarm, tmp_path, commits)

    def mined():
        with swarm.client.connection.view() as view:
            return mining.reviews(view, 100, 4000).tasks

    with pytest.raises(Refused, match=r"only 8 bad among .* 9 reverted and 0 that failed"):
        mined()
    swarm.land("stays")
    swarm.land("undone")
    swarm.client.revert("undone", "a")
    swarm.advance()
    swarm.set_policy("checks.ci.command=false")
    swarm.propose("fails")
    swarm.advance()
    swarm.drain()
    swarm.advance()
    swarm.client.withdraw(swarm.propose("withdrawn"), "a")

    verdicts = {task.input.split()[0]: task.target for task in mined()}
    assert verdicts == dict.fromkeys(("good", "stays"), "approve") | dict.fromkeys(
        ("bad", "undone", "fails"), "reject"
    )
    assert "fails\n\n--- /dev/null\n+++ b/fails.txt\n@@ -0,0 +1 @@\n+fails" in [
        task.input for task in mined()
    ]

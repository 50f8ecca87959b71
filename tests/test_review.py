"""`swarmd review`, with an outside program as the reviewer."""

import os
import subprocess

import pytest
from agent_support import TASKS, add_agent, add_suite, fill_window, report
from support import cli, cli_json, commit, git, until

from swarmd.client.config_edits import set_agent, set_policy
from swarmd.schema.suite import Task

PROGRAM = (
    'case "$(cat)" in *crash*) echo secret >&2; exit 3;; *ramble*) echo "I would approve";;'
    ' *eval*) printf "reject\\nIt calls eval.\\n\\nVote: approve\\n";; *) echo approve;; esac'
)
REVIEWS = [
    Task(f"+{'eval' if number % 2 else 'print'}({number})", ("approve", "reject")[number % 2])
    for number in range(60)
]


@pytest.fixture
def swarm(make_swarm):
    swarm = make_swarm()
    swarm.set_policy("gate.window=1", "evaluation.automatic=false", "training.automatic=false")
    add_suite(swarm, REVIEWS, "reviews")
    add_suite(swarm)
    return swarm


def make_agent(swarm, **values):
    file = {"model": None, "model_sha256": None, "command": PROGRAM, "suite": "reviews"}
    add_agent(swarm, "b", **file | values)


def review(swarm, *options, status=0, program=PROGRAM):
    arguments = ("--as=b", "--key", swarm.keys / "b", "--once", "--command", program, *options)
    made = cli_json(swarm.hub, "review", *arguments, status=status)
    return {done["proposal"]: (done["vote"], done["reason"]) for done in made}


def test_it_approves_only_once_its_own_configuration_has_passed_on_a_review_suite(swarm):
    swarm.propose("good", {"good.py": "print(1)\n"})
    swarm.propose("bad", {"bad.py": "eval(input())\n"})

    def abstains(why, **options):
        vote, reason = review(swarm, **options)["good"]
        assert vote == "abstain" and why in reason

    assert review(swarm, "--dry-run")["bad"][0] == "reject"
    assert swarm.client.show("bad").votes == []
    abstains("the gate has not judged it")
    [vote] = swarm.client.show("bad").votes
    assert (vote.voter, vote.vote) == ("b", "reject") and "It calls eval." in vote.reason

    make_agent(swarm, suite="suite")
    fill_window(swarm, "1", "b")
    abstains("suite is no review suite")
    make_agent(swarm)
    abstains("has not passed the gate")
    swarm.set_policy("gate.f_threshold=0.1", "gate.f_floor=0.1")
    fill_window(swarm, "0.5", "b")
    abstains("of always saying")

    assert "--command" in cli(swarm.hub, "eval", "b", status=1).stderr
    assert cli_json(swarm.hub, "eval", "b", "--command", PROGRAM)["fitness"] == 1
    abstains("the gate has not judged it", program="echo approve")
    assert {name: vote for name, (vote, _) in review(swarm).items()} == {"good": "approve"}
    swarm.vote("good", "cd")
    swarm.advance()
    assert swarm.state("good") == "merged" and swarm.verify_fresh_clone().ok


def test_it_abstains_on_what_it_cannot_judge(swarm):
    make_agent(swarm)
    fill_window(swarm, "1", "b")
    add_agent(swarm)
    fill_window(swarm)
    report(swarm, "started")
    report(swarm, "gain", adapter="1" * 64, tasks=8, before=2, wins=6)
    proposals = {
        "crash": ({"a.py": "crash\n"}, "reviewer failed"),
        "ramble": ({"a.py": "ramble\n"}, "reviewer failed"),
        "binary": ({"a.py": "x\n", "a.bin": b"\0\1"}, "a.bin is binary"),
        "latin": ({"a.txt": b"caf\xe9\n"}, "not UTF-8"),
        "huge": ({"a.txt": "a line\n" * 150_000}, "characters long"),
        "policy-change": (set_policy(["gate.window=2"]), "changes .swarm/"),
        "upper": ({".SWARM/x": "x"}, "changes .swarm/"),
        "unproven": (set_agent("agent", {"adapter": "2" * 64}), "changes .swarm/"),
        "rider": (set_agent("agent", {"adapter": "1" * 64, "prompt": "x"}), "changes .swarm/"),
    }
    for name, (files, _) in proposals.items():
        swarm.propose(name, files)
    swarm.propose("proven", set_agent("agent", {"adapter": "1" * 64}))
    swarm.client.ask("Shall we?", "a", name="question")
    swarm.propose("own", by="b")
    swarm.vote(swarm.propose("by-hand"), "b", "abstain")

    made = review(swarm, status=1)
    assert made.pop("proven")[0] == "approve"
    assert made.pop("question")[0] == "abstain"
    assert made.keys() == proposals.keys()
    for name, (vote, reason) in made.items():
        assert vote == "abstain" and proposals[name][1] in reason
    assert "secret" not in swarm.client.show("crash").votes[0].payload


def test_it_is_shown_modes_and_links(swarm, tmp_path):
    clone = swarm.clone("a")
    (clone / "link").symlink_to("/etc/passwd")
    (clone / "run\nme").write_text("true\n")
    (clone / "run\nme").chmod(0o755)
    commit(clone, {}, "Tidy\n\nWith care.")
    git(clone, "push", "-q", "origin", "HEAD:refs/heads/proposals/tidy")
    review(swarm, program=f"cat > {tmp_path}/seen; echo reject")
    seen = (tmp_path / "seen").read_text()
    assert "Tidy\n\nWith care.\n\nnew mode 120000\n--- /dev/null\n+++ b/link\n" in seen
    assert 'new mode 100755\n--- /dev/null\n+++ b/"run\\nme"\n@@ -0,0 +1 @@\n+true' in seen


def test_a_running_reviewer_follows_revisions_and_the_gate(swarm):
    make_agent(swarm)
    swarm.start()
    command = ["swarmd", "-C", swarm.clone("b"), "review", "--command", PROGRAM]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ) as reviewer:

        def votes(expected):
            until(lambda: [vote.vote for vote in swarm.client.show("change").votes] == [expected])

        try:
            swarm.propose(files={"a.py": "eval(1)\n"})
            votes("reject")
            swarm.propose(files={"a.py": "print(1)\n"})
            votes("abstain")
            fill_window(swarm, "1", "b")
            votes("approve")
        finally:
            reviewer.terminate()
    assert reviewer.returncode == 0


def test_recheck_repeats_a_record_on_the_setup_that_it_had(swarm):
    make_agent(swarm)
    consent = ("--command", PROGRAM)
    assert "no record yet" in cli(swarm.hub, "eval", "b", "--recheck", status=1).stderr
    cli(swarm.hub, "eval", "b", *consent)
    swarm.client.record("b", "0.9")
    add_suite(swarm, [Task(task.input, "reject") for task in REVIEWS] + TASKS, "reviews")
    plain, entries = swarm.clone(name="plain"), swarm.client.log()

    assert cli_json(plain, "eval", "b", "--recheck", "--record=1", *consent)["agrees"]
    false = cli_json(plain, "eval", "b", "--recheck", *consent, status=1)
    assert (false["record"], false["fitness"], false["recorded_fitness"]) == (2, 1, 0.9)
    assert (swarm.advance(), swarm.client.log()) == ([], entries)

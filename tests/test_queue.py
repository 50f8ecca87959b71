"""The merge queue: checks on the tree that lands, batches, retries and outside CI."""

import os
import shutil
from random import Random

import pytest
from support import cli, cli_json, git, until

from swarmd import Refused
from swarmd.client import config_edits
from swarmd.ledger.draft import Draft
from swarmd.ledger.objects import MissingObject

pytestmark = pytest.mark.needs("bwrap")

NO_BAD_FILE = "checks.tests.command=! grep -r BAD --exclude-dir=.swarm ."


def merged(swarm):
    return {p.name for p in swarm.client.proposals(decided=True) if p.merge_commit} - {"policy"}


def test_a_check_runs_on_the_tree_that_lands(swarm):
    old = swarm.propose("old")
    swarm.land("meanwhile")
    swarm.set_policy("checks.tests.command=cat old.txt meanwhile.txt && echo swarmd-coverage: 83%")
    swarm.vote(old, "bcd")
    swarm.advance()
    assert swarm.blockers(old) == "the check tests is running on old"
    swarm.drain()
    (check,) = cli_json(swarm.hub, "show", "old")["checks"]
    assert check == check | {"state": "passed", "tree": swarm.ref("main^{tree}"), "coverage": 0.83}
    assert swarm.ref("swarm/candidate") is None
    assert swarm.verify_fresh_clone().ok


@pytest.mark.parametrize("bad", [0, 13, 31])
def test_one_bad_proposal_among_32_costs_seven_runs_at_most(make_swarm, bad):
    swarm = make_swarm("ab")
    swarm.set_policy(NO_BAD_FILE)
    for number in range(32):
        swarm.passed(f"p{number:02}", {f"f{number}": "BAD" if number == bad else "good"})
    swarm.drain()
    assert len(swarm.runs) <= 7
    assert merged(swarm) == {f"p{number:02}" for number in range(32) if number != bad}
    assert (
        f"    ./f{bad}:BAD\n    swarmd: tests exited with status 1"
        in cli(swarm.hub, "show", f"p{bad:02}").stdout
    )
    assert swarm.verify_fresh_clone().ok


def test_two_changes_that_fail_together_never_both_land(swarm):
    swarm.set_policy("checks.tests.command=! ls one.txt two.txt")
    swarm.passed("one")
    swarm.passed("two")
    swarm.drain()
    assert (swarm.state("one"), swarm.state("two")) == ("merged", "failed")


def test_a_failure_blocks_a_change_that_did_not_call_for_that_check(swarm):
    swarm.set_policy("checks.tests.command=! ls one.txt two.txt", "checks.tests.paths=one.txt")
    swarm.land("unchecked")
    swarm.passed("one")
    swarm.passed("two")
    swarm.drain()
    assert (swarm.state("one"), swarm.state("two")) == ("merged", "failed")


@pytest.mark.parametrize("seed", range(3))
def test_whatever_arrives_meanwhile_the_head_passes_and_good_work_lands(make_swarm, seed):
    """Outside CI stands in for the sandbox here, to be quick."""
    random, swarm = Random(seed), make_swarm("ab", roles={"b": ["voter", "checker"]})
    swarm.set_policy("checks.ci.checkers=checker", "queue.max_batch=6", "rivals.wait_seconds=0")
    client, due, heads = swarm.client, set(), set()

    def is_good(tree):
        return "bad" not in git(swarm.hub, "ls-tree", "--name-only", tree)

    for number in range(200):
        move, queue = random.random() if number < 50 else 1, client.queue()
        if move < 0.4:
            due.add(swarm.passed(f"good{number}").name)
        elif move < 0.5:
            swarm.passed(f"bad{number}")
        elif move < 0.6:
            swarm.passed(f"rival{number}", {"shared": str(number)})
        elif move < 0.65:
            due.add(client.vote(client.ask(f"Q{number}?", "a"), "approve", "b").proposal_id)
        elif move < 0.7 and queue.checking:
            due.discard(client.withdraw(random.choice(queue.checking), "a").name)
        elif queue.tree:
            client.report_check("ci", is_good(queue.tree), queue.tree, "b")
        elif number >= 50:
            break
        swarm.advance()
        heads.add(swarm.ref("main"))
    assert client.proposals() == []
    assert all(map(is_good, heads))
    assert {name for name in merged(swarm) if not name.startswith("rival")} == due
    assert swarm.verify_fresh_clone().ok


@pytest.fixture
def flaky(make_swarm, tmp_path):
    """A proposal has failed, on a check that passes once the returned file exists."""
    swarm, tools = make_swarm(roles={"e": ["voter", "veto"]}), tmp_path / "tools"
    tools.mkdir()
    git(swarm.hub, "config", "swarmd.sandboxPath", tools)
    swarm.set_policy(f"checks.tests.command=cat {tools}/ready", "queue.max_retries=2")
    swarm.passed()
    swarm.drain()
    assert "swarmd retry change" in cli(swarm.hub, "wait", "change", status=1).stdout
    return swarm, tools / "ready"


def test_a_failed_check_is_retried_with_its_votes(flaky):
    swarm, ready = flaky
    cli(swarm.clone("a"), "retry", "change")
    swarm.drain()
    assert swarm.state("change") == "failed"
    ready.touch()
    swarm.client.retry("change", "b")
    swarm.drain()
    assert (swarm.state("change"), len(swarm.runs)) == ("merged", 3)
    assert swarm.verify_fresh_clone().decisions == 2


def test_retries_are_bounded(flaky):
    swarm, _ = flaky
    for _ in range(2):
        swarm.client.retry("change", "a")
        swarm.drain()
    with pytest.raises(Refused, match="max_retries"):
        swarm.client.retry("change", "a")


def test_a_veto_cast_after_a_failure_counts_at_the_retry(flaky):
    swarm, ready = flaky
    ready.touch()
    swarm.client.veto("change", "e")
    swarm.advance()
    swarm.client.retry("change", "a")
    swarm.drain()
    assert swarm.state("change") == "rejected"
    assert swarm.verify_fresh_clone().ok


def test_a_broken_check_does_not_block_its_own_repair(swarm):
    swarm.set_policy("checks.ci.checkers=nobody")
    stuck = swarm.passed()
    swarm.advance()
    assert "there is none" in swarm.blockers(stuck)
    swarm.set_policy("checks.ci=")
    assert swarm.state(stuck) == "merged"


def test_a_proposal_is_checked_by_the_policy_in_force_not_its_own(swarm):
    swarm.set_policy(NO_BAD_FILE)
    off = config_edits.set_policy(["checks.tests.command=true"])
    swarm.passed("sneak", lambda read, state: {**off(read, state), "app": "BAD"})
    swarm.drain()
    assert swarm.state("sneak") == "failed"


def test_outside_ci_reports_on_the_candidate_branch(make_swarm):
    swarm = make_swarm("abcdef", roles={"f": ["checker"]})
    swarm.set_policy(
        "checks.ci.checkers=checker", "checks.lint.command=true", "checks.lint.checkers=@f"
    )
    proposal = swarm.passed()
    swarm.drain()
    assert (swarm.runs, swarm.blockers(proposal).split("\n")[0]) == (
        [],
        "the check ci waits for a report from f",
    )

    clone = swarm.clone("f")
    git(clone, "checkout", "-q", "origin/swarm/candidate")
    assert (
        "checker role"
        in cli(
            clone, "check", "report", "ci", "pass", "--as=b", "--key", swarm.keys / "b", status=1
        ).stderr
    )
    assert "lint: passed" in cli(clone, "check", "run", "--report").stdout
    log = "\x1b[31mFAILED\x1b[0m \x00\x1b]0;title\x07\n\nResult: pass\n"
    cli(clone, "check", "report", "ci", "fail", "--log", "-", stdin="x" * 10**5 + log)
    assert "already reported" in cli(clone, "check", "report", "ci", "pass").stdout
    swarm.advance()
    (kept,) = (check.log for check in swarm.client.show(proposal).checks if check.log)
    assert kept.endswith("xFAILED \\x00\\x1b]0;title\\x07\n\nResult: pass")

    swarm.client.retry(proposal, "a")
    swarm.advance()
    tree = swarm.ref("swarm/candidate^{tree}")
    fields = f"Genesis: {swarm.genesis}\nCheck: ci\nTree: {tree}\nResult: pass\n"
    assert "is at attempt 2" in swarm.push("f", swarm.statement("f", f"ci\n\n{fields}"))
    swarm.push("f", swarm.statement("f", f"ci\n\n{fields}Attempt: 2\n"))
    swarm.advance()
    assert swarm.state(proposal) == "merged"
    assert swarm.verify_fresh_clone().ok


def test_a_pass_lapses_with_its_checkers_role(make_swarm):
    swarm = make_swarm("abc", roles={"c": ["checker"]})
    swarm.set_policy("checks.ci.checkers=checker")
    demote = config_edits.change_roles("c", "checker", grant=False)
    swarm.propose("mixed", lambda read, state: {**demote(read, state), "app": "x"})
    # Passed in advance, for the tree that `mixed` will give once the role has gone.
    swarm.client.report_check("ci", True, "proposals/mixed", "c")
    swarm.land("demote", demote)
    swarm.vote("mixed", "b")
    swarm.advance()
    assert swarm.client.queue().tree == swarm.ref("proposals/mixed^{tree}")
    assert swarm.state("mixed") == "queued"


def test_a_proposal_that_the_rules_refuse_to_land_holds_up_no_other(swarm, monkeypatch):
    honest = Draft.land

    def land(draft, name, *arguments):
        if name == "damaged":
            raise MissingObject("0" * 40)
        honest(draft, name, *arguments)

    monkeypatch.setattr(Draft, "land", land)
    swarm.passed("damaged")
    swarm.land("sound")
    assert swarm.state("damaged") == "queued"


def test_only_the_node_moves_the_candidate(swarm):
    swarm.set_policy("checks.ci.checkers=checker")
    swarm.passed()
    swarm.advance()
    assert "only the node" in swarm.push("a", "HEAD", "refs/heads/swarm/candidate", status=1)


def test_the_daemon_takes_votes_while_a_check_runs_and_hides_the_hub_from_it(swarm, tmp_path):
    git(swarm.hub, "config", "swarmd.sandboxPath", swarm.folder)
    go = swarm.folder / "go"
    swarm.set_policy(
        f"checks.tests.command=until ls {go}; do sleep 0.05; done; ! cat {swarm.hub}/HEAD"
    )
    swarm.start()
    first = swarm.passed("first")
    until(lambda: swarm.client.queue().checking == ["first"])
    rejected = swarm.propose("rejected")
    swarm.vote(rejected, "bc", "reject")
    assert swarm.client.wait(rejected, 60).state == "rejected"
    second = swarm.passed("second")
    assert "waits behind the checks of first" in swarm.blockers(second)

    swarm.client.withdraw(first, "a")
    until(lambda: swarm.client.queue().checking == ["second"])
    cli(swarm.hub, "restart")
    go.touch()
    swarm.client.merge(second)
    assert sum(e["event"] == "checked" for entry in swarm.client.log() for e in entry.events) == 1


def test_without_a_sandbox_checks_wait_and_say_why(swarm, tmp_path):
    swarm.set_policy("checks.tests.command=true")
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("git", "swarmd"):
        (programs / name).symlink_to(shutil.which(name))
    cli(swarm.hub, "start", env={"PATH": os.fspath(programs)})
    proposal = swarm.passed()
    until(lambda: "bubblewrap" in swarm.blockers(proposal))
    assert "bubblewrap" in cli(swarm.hub, "status").stdout
    assert "bubblewrap" in git(swarm.hub, "log", "-1", "swarm/candidate")
    (programs / "bwrap").symlink_to(shutil.which("bwrap"))
    swarm.client.merge(proposal)

"""A node with a valid key that cheats, and a hub whose history changes."""

import shutil
import time

import pytest
from support import LEDGER, cli, cli_json, commit, git, rewrap

from swarmd import BadLedger, SwarmConsensus
from swarmd.consensus import checks, control, judging, machine
from swarmd.consensus.checks import Checks, Findings, Report
from swarmd.consensus.scope import Scope
from swarmd.consensus.scores import Score
from swarmd.consensus.tally import Tally
from swarmd.daemon.sequencer import Sequencer
from swarmd.ledger import replay, trees, trial
from swarmd.ledger.hub import Hub
from swarmd.ledger.signatures import SigningKey
from swarmd.registry import agents
from swarmd.registry.gate import Verdict
from swarmd.workflows.rekey import rekey


def resign_last_entry(swarm, old, new, key=None):
    hub = Hub(swarm.hub)
    payload, _ = hub.objects.commit(hub.ledger()).unwrap()
    assert old.encode() in payload
    forged = hub.objects.stage_signed(
        payload.replace(old.encode(), new.encode()), key or hub.node_key()
    )
    hub.objects.flush()
    git(swarm.hub, "update-ref", LEDGER, forged)


def test_a_plain_clone_verifies_offline(swarm):
    swarm.land("one")
    swarm.land("two")
    clone = swarm.clone(name="plain")
    shutil.move(swarm.hub, swarm.folder / "gone")
    for options in ((), (), ("--full",), ("--genesis", swarm.genesis)):
        audit = cli_json(clone, "verify", *options)
        assert [audit[key] for key in ("ok", "error", "entries", "decisions")] == [True, None, 3, 2]
    assert "another swarm" in cli(clone, "verify", "--genesis", "1" * 40, status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("weight 1.0", "weight 2.0", "weight 2.0"),
        ("b voted approve", "f voted approve", "f voted approve"),
        ("with 4.0 of 4.0", "with 5.0 of 5.0", "5.0 of 5.0"),
        ("Entry: 1", "Entry: 2", "Entry: 2"),
        ("Format: 1", "Format: 2", "upgrade swarmd"),
        ("a proposed change", "a suggested change", "not an event"),
    ],
)
def test_an_entry_that_misstates(swarm, old, new, reason):
    swarm.land()
    resign_last_entry(swarm, old, new)
    assert swarm.failure().startswith("entry 1 (")
    assert reason in swarm.failure()


def test_an_entry_signed_by_a_member(swarm):
    swarm.land()
    resign_last_entry(swarm, "Entry", "Entry", SigningKey(swarm.keys / "a"))
    assert "not signed by the node" in swarm.failure()


def test_a_merge_without_enough_approvals(swarm, monkeypatch):
    swarm.vote(swarm.propose(), "b")
    with monkeypatch.context() as cheat:
        cheat.setattr(Tally, "passes", True)
        swarm.advance()
    assert "cannot land: it is open with 1.0 of 4.0" in swarm.failure()


def test_a_merge_with_an_extra_file(swarm, monkeypatch):
    honest = trial.merge_trees
    with monkeypatch.context() as cheat:
        cheat.setattr(trial, "merge_trees", lambda o, *t: trees.edit(o, honest(o, *t), {"x": b""}))
        swarm.land()
    assert "its merge says 'tree " in swarm.failure()


def test_a_clean_merge_closed_as_a_conflict(swarm, monkeypatch):
    def conflict(*_):
        raise trial.Conflict(["file"])

    swarm.vote(swarm.propose(), "bcd")
    with monkeypatch.context() as cheat:
        cheat.setattr(trial, "merge_trees", conflict)
        swarm.advance()
    assert "merges cleanly" in swarm.failure()


@pytest.mark.parametrize("result", [None, False, "of another tree"])
def test_a_skipped_check(make_swarm, monkeypatch, result):
    swarm = make_swarm(roles={"e": ["voter", "checker"]})
    swarm.set_policy("checks.ci.checkers=checker")
    swarm.passed()
    swarm.advance()
    if result is not None:
        swarm.client.report_check("ci", bool(result), "HEAD" if result else "swarm/candidate", "e")
    with monkeypatch.context() as cheat:
        cheat.setattr(Checks, "findings", lambda *_: Findings((), []))
        swarm.advance()
    assert swarm.read("change.txt")
    assert "change lands on a tree that has not passed the check ci" in swarm.failure()


def test_a_check_that_the_node_signs_in_place_of_outside_ci(swarm, monkeypatch):
    swarm.set_policy("checks.ci.checkers=checker")
    swarm.passed()
    swarm.advance()
    with monkeypatch.context() as cheat:
        cheat.setattr(checks, "may_report", lambda *_: True)
        swarm.client.report_check("ci", True, "swarm/candidate")
        swarm.advance()
    assert "swarmd may not report on ci" in swarm.failure()


def test_a_proposal_blamed_for_a_failure_that_no_checker_reported(swarm, monkeypatch):
    swarm.passed()
    made_up = Findings((Report("ci", "", False, "e", "", "", None, None),), [])
    with monkeypatch.context() as cheat:
        cheat.setattr(Checks, "findings", lambda *_: made_up)
        swarm.advance()
    assert "no check has failed on its tree" in swarm.failure()


@pytest.mark.parametrize("hold", ["paused", "must stay open"])
def test_a_landing_that_is_held(make_swarm, monkeypatch, hold):
    swarm = make_swarm(roles={"e": ["voter", "veto"]})
    if hold == "paused":
        swarm.client.pause("e")
    else:
        swarm.set_policy("consensus.min_open_seconds=3600")
    swarm.passed()
    with monkeypatch.context() as cheat:
        cheat.setattr(judging, "holds", lambda *_: iter(()))
        swarm.advance()
    assert hold in swarm.failure()


def test_a_path_rule_left_out(swarm, monkeypatch):
    swarm.set_policy("rules.auth.paths=auth/", "rules.auth.voters=@e")
    swarm.vote(swarm.propose(files={"auth/login": "x"}), "bcd")
    with monkeypatch.context() as cheat:
        cheat.setattr(judging, "scope_of", lambda *_: Scope())
        swarm.advance()
    assert "cannot land: it is open with 0.0 of 1.0" in swarm.failure()


def test_the_worse_rival_declared_the_winner(swarm, monkeypatch):
    swarm.land("earn", by="b")
    swarm.passed("worse", {"f": "1"}, by="a")
    swarm.passed("better", {"f": "2"}, by="b")
    with monkeypatch.context() as cheat:
        cheat.setattr(machine, "score", lambda _, p, __: Score(p.name == "worse", 0, 0, 0))
        swarm.advance()
    assert "worse does not score above better" in swarm.failure()


def test_a_node_that_installs_itself_with_too_few_members(swarm, monkeypatch):
    swarm.land()
    key = rekey(Hub(swarm.hub)).node_key
    for member in "abc":
        swarm.client.replace_node(key, member)
    with monkeypatch.context() as cheat:
        cheat.setattr(control, "endorsements_needed", lambda _: 3)
        Sequencer(Hub(swarm.hub)).advance()
    assert "3 of the 4 members needed" in swarm.failure()


def test_the_first_bad_entry_is_named_and_a_clone_resumes_after_its_checkpoint(swarm, monkeypatch):
    swarm.land("one")
    clone, replayed, honest = swarm.clone(name="plain"), [], replay._replay
    monkeypatch.setattr(replay, "_replay", lambda o, s, e: replayed.append(e.id) or honest(o, s, e))

    def entries_read(**options):
        replayed.clear()
        with SwarmConsensus(clone) as client:
            return client.verify(**options).error or len(replayed)

    assert entries_read() == 2
    swarm.land("two")
    assert [entries_read(), entries_read(), entries_read(full=True)] == [1, 0, 3]
    swarm.vote(swarm.propose("bad"), "b")
    with monkeypatch.context() as cheat:
        cheat.setattr(Tally, "passes", True)
        swarm.advance()
    bad = swarm.ref(LEDGER)
    swarm.land("three")
    assert entries_read().startswith(f"entry 3 ({bad}): bad cannot land")


def test_a_false_pass_of_the_gate(swarm, monkeypatch):
    for _ in range(5):
        swarm.client.record("agent", "0.1", "swarm")
    with monkeypatch.context() as cheat:
        cheat.setattr(agents, "apply_gate", lambda _, f, phi: Verdict(True, f[0], f[0], phi, f, ()))
        swarm.advance()
    assert "agent failed the gate" in swarm.failure()


def test_a_ledger_dated_in_the_future(swarm, monkeypatch):
    tomorrow = time.time() + 86_400
    with monkeypatch.context() as cheat:
        cheat.setattr(time, "time", lambda: tomorrow)
        swarm.land()
    assert "future" in swarm.failure()


def test_a_commit_on_the_protected_branch_that_the_ledger_did_not_land(swarm):
    swarm.smuggle("a", commit(swarm.clone("a"), {"file": "x"}), "refs/heads/main")
    assert "did not land" in swarm.failure()
    assert "did not land" in swarm.client.verify().error


@pytest.mark.parametrize("replacement", ["shortened", "forked", "other hub"])
@pytest.mark.parametrize("offline", [False, True])
def test_a_clone_refuses_a_ledger_that_does_not_extend_its_own(make_swarm, replacement, offline):
    swarm = make_swarm()
    twin = shutil.copytree(swarm.hub, swarm.folder / "twin")
    swarm.land()
    clone = swarm.clone("b")
    cli(clone, "verify")
    if replacement == "shortened":
        git(swarm.hub, "update-ref", LEDGER, swarm.genesis)
        git(swarm.hub, "update-ref", "refs/heads/main", "main^")
    elif replacement == "forked":
        for name in ("other", "longer"):
            SwarmConsensus(twin, keys=swarm.keys).propose(name, files={name: ""}, proposer="a")
            Sequencer(Hub(twin)).advance()
        assert SwarmConsensus(twin).verify().ok
        git(swarm.hub, "fetch", "-q", twin, "+refs/heads/*:refs/heads/*")
    else:
        git(swarm.hub, "fetch", "-q", make_swarm().hub, "+refs/heads/*:refs/heads/*")
    if offline:
        git(clone, "fetch", "-q")
        git(clone, "remote", "set-url", "origin", swarm.folder / "nowhere")
    else:
        with pytest.raises(BadLedger, match="does not extend"):
            SwarmConsensus(clone).proposals()
    for options in ((), ("--full",)):
        assert "does not extend" in cli_json(clone, "verify", *options, status=1)["error"]


def test_a_clone_that_read_more_than_it_fetched_still_verifies(swarm):
    clone = swarm.clone(name="lagging", url=f"file://{swarm.hub}")
    swarm.land()
    assert cli_json(clone, "verify")["decisions"] == 1
    git(clone, "remote", "set-url", "origin", swarm.folder / "nowhere")
    assert cli_json(clone, "verify")["decisions"] == 0


def test_replace_refs_and_merge_drivers_change_no_verdict(swarm):
    swarm.set_policy("rivals.wait_seconds=0")
    swarm.land("start", {"file": "one\n", ".gitattributes": "* merge=union\n"})
    rival = swarm.propose("rival", {"file": "two\n"})
    merge = swarm.land("first", {"file": "three\n"})
    git(swarm.hub, "replace", "--graft", merge.commit)
    swarm.vote(rival, "bcd")
    swarm.advance()
    assert swarm.state(rival) == "conflicted"
    assert swarm.client.verify().ok


def test_a_shallow_clone_is_told_to_fetch(swarm):
    swarm.land()
    options = ("-q", "--depth=1", "--no-single-branch")
    git(swarm.folder, "clone", *options, f"file://{swarm.hub}", "shallow")
    git(swarm.folder / "shallow", "remote", "set-url", "origin", swarm.folder / "nowhere")
    assert "shallow" in cli(swarm.folder / "shallow", "verify", status=1).stderr


@pytest.mark.parametrize("damage", [None, b"not a database" * 100])
def test_the_index_is_rebuilt_from_the_ledger(swarm, damage):
    swarm.land()
    swarm.vote(swarm.propose("open"), "b")
    swarm.advance()
    copy = shutil.copytree(
        swarm.hub, swarm.folder / "copy", ignore=shutil.ignore_patterns("index.*")
    )
    if damage:
        (copy / "swarmd/index.sqlite").write_bytes(damage)
    for command in (("list", "--all"), ("weights",)):
        assert cli_json(copy, *command) == cli_json(swarm.hub, *command)


def test_an_entry_dated_before_the_last(swarm):
    swarm.propose()
    swarm.advance()
    stamp = git(swarm.hub, "log", "-1", "--format=%ct", LEDGER)
    resign_last_entry(swarm, stamp, str(int(stamp) - 3600))
    assert "before the last entry's" in swarm.failure()


def test_a_re_encoded_entry(swarm):
    swarm.land()
    swarm.smuggle("a", swarm.rewrite("a", swarm.ref(LEDGER), rewrap), LEDGER)
    assert "re-encoded" in swarm.failure()


def test_a_hub_restored_from_a_backup_gets_its_newer_entries_from_a_clone(swarm):
    backup = shutil.copytree(swarm.hub, swarm.folder / "backup")
    swarm.land()
    clone = swarm.clone(name="plain")
    entry = cli_json(clone, "verify")["entry"]
    shutil.rmtree(swarm.hub)
    backup.rename(swarm.hub)
    git(clone, "fetch", "-q")
    assert f"does not extend {entry}" in cli(clone, "list", status=1).stderr
    git(swarm.hub, "fetch", "-q", clone, f"{entry}:{LEDGER}")
    swarm.start()
    assert swarm.read("change.txt") == "change"
    assert cli_json(clone, "verify")["decisions"] == 1

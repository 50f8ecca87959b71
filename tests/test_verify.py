"""A node with a valid key that cheats, and a hub whose history changes."""

import shutil
import time

import pytest
from support import LEDGER, cli, cli_json, commit, git, rewrap

from swarmd import BadLedger, SwarmConsensus
from swarmd.consensus.tally import Tally
from swarmd.ledger import draft, trees
from swarmd.ledger.hub import Hub
from swarmd.ledger.signatures import SigningKey
from swarmd.registry import agents
from swarmd.registry.gate import Verdict


def resign_last_entry(swarm, old, new, key=None):
    hub = Hub(swarm.hub)
    payload, _ = hub.objects.commit(hub.ledger()).unwrap()
    assert old.encode() in payload
    forged = hub.objects.stage_signed(
        payload.replace(old.encode(), new.encode()), key or hub.node_key()
    )
    hub.objects.flush()
    git(swarm.hub, "update-ref", LEDGER, forged)


def failure(swarm):
    audit = swarm.verify_fresh_clone()
    assert not audit.ok
    return audit.error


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
    assert failure(swarm).startswith("entry 1 (")
    assert reason in failure(swarm)


def test_an_entry_signed_by_a_member(swarm):
    swarm.land()
    resign_last_entry(swarm, "Entry", "Entry", SigningKey(swarm.keys / "a"))
    assert "not signed by the node" in failure(swarm)


def test_a_merge_without_enough_approvals(swarm, monkeypatch):
    swarm.vote(swarm.propose(), "b")
    with monkeypatch.context() as cheat:
        cheat.setattr(Tally, "passes", True)
        swarm.advance()
    assert "cannot land: it is open with 1.0 of 4.0" in failure(swarm)


def test_a_merge_with_an_extra_file(swarm, monkeypatch):
    honest = draft.merge_trees
    with monkeypatch.context() as cheat:
        cheat.setattr(draft, "merge_trees", lambda o, *t: trees.edit(o, honest(o, *t), {"x": b""}))
        swarm.land()
    assert "its merge says 'tree " in failure(swarm)


def test_a_clean_merge_closed_as_a_conflict(swarm, monkeypatch):
    def conflict(*_):
        raise draft.Conflict(["file"])

    swarm.vote(swarm.propose(), "bcd")
    with monkeypatch.context() as cheat:
        cheat.setattr(draft, "merge_trees", conflict)
        swarm.advance()
    assert "merges cleanly" in failure(swarm)


def test_a_false_pass_of_the_gate(swarm, monkeypatch):
    for _ in range(5):
        swarm.client.record("agent", "0.1", "swarm")
    with monkeypatch.context() as cheat:
        cheat.setattr(agents, "apply_gate", lambda _, f, phi: Verdict(True, f[0], f[0], phi, f, ()))
        swarm.advance()
    assert "agent failed the gate" in failure(swarm)


def test_a_ledger_dated_in_the_future(swarm, monkeypatch):
    tomorrow = time.time() + 86_400
    with monkeypatch.context() as cheat:
        cheat.setattr(time, "time", lambda: tomorrow)
        swarm.land()
    assert "future" in failure(swarm)


def test_a_commit_on_the_protected_branch_that_the_ledger_did_not_land(swarm):
    swarm.smuggle("a", commit(swarm.clone("a"), {"file": "x"}), "refs/heads/main")
    assert "did not land" in failure(swarm)
    assert "did not land" in swarm.client.verify().error


@pytest.mark.parametrize("replacement", ["shortened", "other hub"])
@pytest.mark.parametrize("offline", [False, True])
def test_a_clone_refuses_a_ledger_that_does_not_extend_its_own(make_swarm, replacement, offline):
    swarm = make_swarm()
    swarm.land()
    clone = swarm.clone("b")
    cli(clone, "verify")
    if replacement == "shortened":
        git(swarm.hub, "update-ref", LEDGER, swarm.genesis)
        git(swarm.hub, "update-ref", "refs/heads/main", "main^")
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
    assert "before the last entry's" in failure(swarm)


def test_a_re_encoded_entry(swarm):
    swarm.land()
    swarm.smuggle("a", swarm.rewrite("a", swarm.ref(LEDGER), rewrap), LEDGER)
    assert "re-encoded" in failure(swarm)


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

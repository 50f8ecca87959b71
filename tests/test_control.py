"""The veto, the pause, keys, and the two ways out."""

import pytest
from support import LEDGER, cli, cli_json, git

from swarmd import Refused, SwarmConsensus
from swarmd.client import config_edits
from swarmd.consensus.tally import Tally
from swarmd.daemon.merge_queue import MergeQueue
from swarmd.daemon.sequencer import Sequencer
from swarmd.ledger.hub import Hub
from swarmd.schema.statements import Resumption


@pytest.fixture
def watched(make_swarm):
    """Five voters, and f, who holds only a veto."""
    return make_swarm("abcdef", roles={"f": ["veto"]})


def test_a_veto_rejects_whatever_the_votes(watched):
    proposal = watched.passed()
    clone = watched.clone("f")
    assert "f vetoed it" in cli(clone, "veto", "change", "-m", "Not tonight.").stdout
    assert "lacks the veto role" in cli(watched.clone("b"), "veto", "change", status=1).stderr
    watched.advance()
    assert (watched.state(proposal), watched.blockers(proposal)) == ("rejected", "f vetoed it")
    assert watched.verify_fresh_clone().ok


def test_a_veto_holders_approval_adds_no_weight(watched):
    proposal = watched.propose()
    watched.vote(proposal, "bcf")
    assert (watched.state(proposal), watched.client.show(proposal).approvals) == ("open", 2)


def test_the_minimum_open_time_leaves_room_to_object(watched, skip):
    skip(0)
    watched.set_policy(
        "consensus.min_open_seconds=60", "rules.r.paths=slow", "rules.r.min_open_seconds=600"
    )
    quick, slow, changed = (
        watched.passed("quick"),
        watched.passed("slow", {"slow": ""}),
        watched.passed("changed"),
    )
    watched.advance()
    skip(59)
    watched.vote(changed, "bc", "abstain")
    watched.advance()
    assert watched.blockers(quick) == "it must stay open for 1 s more (min_open_seconds)"
    skip(1)
    watched.advance()
    assert [watched.state(p) for p in (quick, slow, changed)] == ["merged", "queued", "open"]
    skip(540)
    watched.advance()
    assert watched.state(slow) == "merged"
    assert watched.verify_fresh_clone().ok


def test_a_pause_stops_what_has_already_passed(watched):
    head, clone = watched.ref("main"), watched.clone("f")
    proposal = watched.passed()
    watched.passed("policy", config_edits.set_policy(["gate.window=3"]))
    assert "veto role" in cli(watched.clone("b"), "pause", status=1).stderr
    cli(clone, "pause", "-m", "Looking into it.")
    watched.advance()
    assert (watched.ref("main"), watched.state(proposal)) == (head, "queued")
    assert "f has paused all landing" in watched.blockers(proposal)
    assert "by f: Looking into it." in cli(watched.hub, "queue").stdout
    assert "takes the veto role" in cli(watched.hub, "resume", status=1).stderr
    cli(clone, "resume")
    watched.advance()
    assert watched.client.proposals() == []
    assert watched.verify_fresh_clone().ok


def test_one_resumption_ends_a_pause_that_was_asked_for_twice(watched):
    for member in ("f", None, "f", None):
        for act in (watched.client.pause, watched.client.pause, watched.client.resume):
            act(member)
    watched.land()


def test_a_pause_that_comes_while_a_round_is_under_way_stops_it(watched, monkeypatch):
    head, honest = watched.ref("main"), MergeQueue.work
    watched.passed()

    def work(*arguments):
        wanted = honest(*arguments)
        watched.client.pause("f")
        return wanted

    monkeypatch.setattr(MergeQueue, "work", work)
    watched.advance()
    assert (watched.ref("main"), watched.state("change")) == (head, "queued")


def test_evicting_one_who_paused_leaves_anothers_pause(make_swarm):
    swarm = make_swarm(roles={name: ["voter", "veto"] for name in "de"})
    for member in "de":
        swarm.client.pause(member)
    swarm.land("evict", config_edits.remove_members("d"))
    assert swarm.client.queue().paused_by == "e"


def test_a_veto_holder_who_could_not_be_evicted_keeps_a_key(make_swarm):
    swarm = make_swarm("abcd", roles={"d": ["veto"]})
    with pytest.raises(Refused, match="swarmd key add d"):
        swarm.client.revoke(swarm.keys / "d")


def test_an_eviction_competes_with_nothing(swarm):
    swarm.land("earn", by="e")
    swarm.passed("dodge", config_edits.change_roles("e", "veto", grant=True), by="e")
    swarm.land("evict", config_edits.remove_members("e"))


def test_a_withheld_resumption_does_not_end_a_later_pause(watched):
    client = watched.client
    for _ in range(2):
        client.resume()
        client.pause()
    with pytest.raises(Refused, match="again since"):
        client._say(lambda _: Resumption(watched.genesis, 1), "f", None)
    client.pause("f")
    watched.advance()
    assert client.queue().paused_by == "f"


def test_an_eviction_overrides_weight_veto_pause_checks_and_rules(make_swarm):
    bases = dict.fromkeys("abc", "0.1")
    swarm = make_swarm("abcd", bases=bases, roles={"d": ["voter", "veto"]})
    swarm.set_policy(
        *("rules.all.paths=**", "rules.all.voters=@d", "checks.ci.paths=**"),
        *("conditions.c.require=false", "conditions.c.paths=**"),
        *("consensus.min_approvals=3", "consensus.min_open_seconds=3600"),
    )
    swarm.client.pause("d")
    name = cli_json(swarm.clone("a"), "member", "remove", "d")["name"]
    swarm.client.veto(name, "d")
    swarm.vote(name, "ab")
    swarm.advance()
    assert "as an eviction, only 1 more of 3" in swarm.blockers(name)
    cli(swarm.clone("c"), "vote", name, "approve")
    swarm.advance()
    assert "Rule: eviction 3 of 4 members, needs 3" in git(swarm.hub, "log", "-1", "main")
    assert (list(swarm.client.weights()), swarm.client.queue().paused_by) == ([*"abc"], None)
    assert swarm.verify_fresh_clone().ok


@pytest.mark.parametrize("what", ["two members", "code too", "a change"])
def test_only_a_bare_removal_of_up_to_f_is_an_eviction(make_swarm, what):
    swarm = make_swarm("abcd", bases=dict.fromkeys("abc", "0.1"))
    also = {
        "two members": {".swarm/members/c.toml": None},
        "code too": {"app": "x"},
        "a change": {".swarm/members/d.toml": f'keys = ["{swarm.public_key("g").strip()}"]'},
    }[what]
    proposal = swarm.propose("more", {".swarm/members/d.toml": None} | also)
    swarm.vote(proposal, "bc")
    assert swarm.state(proposal) == "open"


def land_by_cli(swarm, member, *command):
    proposed = cli_json(swarm.clone(member), *command)
    swarm.vote(proposed["name"], proposed["waiting_for"])
    swarm.advance()
    assert swarm.state(proposed["name"]) == "merged"


def test_keys_are_added_rotated_and_removed_by_vote(swarm):
    keys, client = swarm.keys, swarm.client
    swarm.land("earn", by="b")
    waiting = swarm.propose("waiting")
    land_by_cli(swarm, "b", "key", "add", "b", keys / "f.pub")
    client.vote(waiting, "reject", key=keys / "b")
    client.vote(waiting, "approve", key=keys / "f")
    assert [(vote.voter, vote.vote) for vote in client.show(waiting).votes] == [("b", "approve")]

    assert "--old" in cli(swarm.hub, "key", "rotate", "b", keys / "g.pub", status=2).stderr
    land_by_cli(swarm, "b", "key", "rotate", "b", keys / "g.pub", "--old", keys / "f.pub")
    assert client.show(waiting).votes == []
    land_by_cli(swarm, "b", "key", "remove", "b", keys / "b.pub")
    with pytest.raises(Refused, match="no member's key"):
        client.vote(waiting, "approve", key=keys / "b")
    assert client.vote(waiting, "approve", key=keys / "g").voter == "b"
    assert client.weights()["b"].merged == 4
    assert swarm.verify_fresh_clone().ok


def test_a_leaked_key_is_revoked_at_once_and_for_good(swarm):
    proposal = swarm.propose()
    swarm.vote(proposal, "bc")
    stolen = swarm.statement("b", swarm.vote_message(proposal))
    earlier = swarm.propose("earlier", by="b")
    cli(swarm.hub, "key", "revoke", swarm.keys / "b")
    swarm.vote(proposal, "d")
    swarm.advance()
    assert [vote.voter for vote in swarm.client.show(proposal).votes] == ["c", "d"]
    assert swarm.state(earlier) == "open"
    assert "too few members" in cli(swarm.hub, "key", "revoke", swarm.keys / "c", status=1).stderr

    other = swarm.propose("other", config_edits.set_policy(["gate.window=3"]))
    swarm.vote(other, "cde")
    swarm.advance()
    assert "was revoked" in swarm.push("b", stolen, status=1)
    rotation = cli_json(swarm.hub, "key", "add", "b", swarm.keys / "f.pub")
    swarm.vote(rotation["name"], "acde")
    swarm.advance()
    swarm.client.vote(proposal, "approve", key=swarm.keys / "f")
    swarm.advance()
    assert swarm.state(proposal) == "merged"
    assert swarm.verify_fresh_clone().ok


def test_roles_are_given_and_taken_by_vote(swarm):
    land_by_cli(swarm, "a", "role", "add", "veto", "b", "c")
    land_by_cli(swarm, "a", "role", "remove", "voter", "c")
    roles = {name: w.roles for name, w in swarm.client.weights().items() if name in "abc"}
    assert roles == {"a": ("voter",), "b": ("voter", "veto"), "c": ("veto",)}


def test_members_replace_a_lost_node_key(swarm):
    swarm.land("before")
    pinned = swarm.clone(name="pinned")
    cli(pinned, "verify")
    waiting = swarm.passed("waiting")
    (swarm.hub / "swarmd/node.key").unlink()
    key = cli_json(swarm.hub, "node", "rekey")["node_key"]
    for member in "abc":
        cli(swarm.clone(member), "node", "replace", key)
    assert "3 of the 4 members needed" in cli(swarm.hub, "start", status=1).stderr
    assert "4 of the 4" in cli(swarm.clone("d"), "node", "replace", key).stdout
    swarm.start()
    swarm.client.merge(waiting)
    # The file still names the old key, and reading it again must not bring that back.
    swarm.client.merge(swarm.passed("policy", config_edits.set_policy(["gate.window=3"])))
    swarm.client.merge(swarm.passed("after"))
    assert cli_json(pinned, "verify")["decisions"] == 4
    assert swarm.verify_fresh_clone().ok


def test_members_leave_a_hostile_node_for_a_new_hub(swarm, monkeypatch):
    swarm.land("honest")
    clones = [swarm.clone(member) for member in "abcd"]
    good = cli_json(clones[0], "verify")["entry"]
    swarm.propose("evil", by="e")
    with monkeypatch.context() as cheat:
        cheat.setattr(Tally, "passes", True)
        swarm.advance()
    git(clones[0], "fetch", "-q")
    assert f"last good entry is {good}" in cli(clones[0], "verify", status=1).stderr

    new = swarm.folder / "new"
    key = cli_json(swarm.folder, "restore", new, "--from", clones[0], "--entry", good)[
        "new_node_key"
    ]
    for clone in clones:
        git(clone, "remote", "set-url", "origin", new)
        git(clone, "fetch", "-q", "--prune")
        cli(clone, "node", "replace", key)
    Sequencer(Hub(new)).advance()
    assert cli_json(clones[0], "verify")["entries"] == 3
    assert git(new, "ls-tree", "--name-only", "main").split() == [".swarm", "honest.txt"]

    # The old key now signs nothing that counts.
    hub = Hub(new)
    SwarmConsensus(new, keys=swarm.keys).propose("next", files={"next": ""}, proposer="a")
    Sequencer(hub).advance()
    forged = hub.objects.stage_signed(
        hub.objects.commit(hub.ledger()).unwrap()[0], Hub(swarm.hub).node_key()
    )
    hub.objects.flush()
    git(new, "update-ref", LEDGER, forged)
    assert "not signed by the node" in cli(clones[0], "verify", status=1).stderr


def test_naming_a_node_key_holds_only_for_the_last_entry(swarm):
    key = swarm.public_key("g")
    for member in "abc":
        swarm.client.replace_node(key, member)
    swarm.advance()
    assert swarm.ref(LEDGER) == swarm.genesis
    assert "4 of the 4" in swarm.client.replace_node(key, "d")[0]
    swarm.land()
    assert "1 of the 4" in swarm.client.replace_node(key, "e")[0]
    with pytest.raises(Refused, match="has been in use"):
        swarm.client.replace_node(swarm.public_key("b"), "a")


@pytest.mark.parametrize(("names", "advised"), [("abc", True), ("abcd", False)])
def test_init_advises_a_spare_key_below_four_members(tmp_path, keys, names, advised):
    members = [f"--member={name}={keys / name}.pub" for name in names]
    said = cli(
        tmp_path, "init", "hub", *members, f"--member=a={keys}/g.pub", "--role=b=veto"
    ).stdout
    assert ("Give b, c a spare key" in said) == advised
    assert "voter veto" in said

"""What the hook does with branches, tags and proposals pushed by stock Git."""

import hashlib
from types import SimpleNamespace

import pytest
from support import LEDGER, commit, git, rewrap, run

from swarmd.client import config_edits
from swarmd.ledger.commits import commit_payload
from swarmd.ledger.hub import Hub
from swarmd.ledger.objects import BLOB, TREE
from swarmd.ledger.signatures import SigningKey

PROPOSAL = "refs/heads/proposals/change"


@pytest.mark.parametrize("daemon", [False, True])
@pytest.mark.parametrize("ref", ["refs/heads/main", LEDGER])
def test_only_the_node_moves_the_protected_branch_and_the_ledger(swarm, ref, daemon):
    if daemon:
        swarm.start()
    before, tip = swarm.ref(ref), commit(swarm.clone("a"), {"file": "x"})
    assert "only the node moves" in swarm.push("a", tip, ref, status=1)
    assert (
        "only the node moves"
        in run("git", "-C", swarm.clone("a"), "push", "origin", f":{ref}", status=1).stderr
    )
    assert swarm.ref(ref) == before


@pytest.mark.parametrize("ref", ["refs/heads/main", LEDGER])
def test_a_write_past_the_hook_is_undone_and_kept_aside(swarm, ref):
    swarm.land()
    before, tip = swarm.ref(ref), commit(swarm.clone("a"), {"file": "x"})
    swarm.smuggle("a", tip, ref)
    assert not swarm.verify_fresh_clone().ok
    assert swarm.advance() == []
    assert (swarm.ref(ref), swarm.ref(f"refs/swarm/strays/{tip}")) == (before, tip)
    assert swarm.verify_fresh_clone().ok


def test_names_that_could_pass_for_swarmds_are_refused(swarm):
    head = git(swarm.clone("a"), "rev-parse", "HEAD")
    for ref in ("heads/feature/x", "heads/mainline", "tags/v1", "tags/release/1"):
        swarm.push("a", head, f"refs/{ref}")
    refused = """heads/Main heads/swarm/other heads/proposals heads/Proposals/x heads/origin/main
        heads/HEAD heads/v1 heads/proposals/Upper heads/proposals/a/b tags/main tags/origin/main
        tags/fork/main tags/swarm/ledger tags/feature/x tags/proposals/x notes/commits
        replace/abc swarm/other remotes/origin/main"""
    for ref in refused.split():
        assert "remote: refused:" in swarm.push("a", head, f"refs/{ref}", status=1), ref


def test_a_tag_is_new_and_points_into_the_protected_history(swarm):
    clone = swarm.clone("a")
    git(clone, "tag", "-a", "-m", "One", "v1")
    swarm.push("a", "v1", "refs/tags/v1")
    assert "never moved" in swarm.push("a", "HEAD", "refs/tags/v1", status=1)
    tip = commit(clone, {"file": "x"})
    assert "history of main" in swarm.push("a", tip, "refs/tags/v2", status=1)


def test_an_adapter_is_named_by_its_hash_and_never_replaced(swarm):
    blob, other = (
        git(swarm.clone("a"), "hash-object", "-w", "--stdin", stdin=text)
        for text in ("GGUF one", "GGUF two")
    )
    ref = f"refs/swarm/adapters/{hashlib.sha256(b'GGUF one').hexdigest()}"
    assert "SHA-256" in swarm.push("a", other, ref, status=1)
    swarm.push("a", blob, ref)
    assert "never moved" in swarm.push("a", other, ref, status=1)


def test_a_proposal_needs_a_members_signature_and_the_projects_history(swarm):
    clone = swarm.clone("a")
    unsigned = commit(clone, {"file": "x"}, "Unsigned", "--no-gpg-sign")
    assert "not signed" in swarm.push("a", unsigned, PROPOSAL, status=1)
    foreign = commit(swarm.clone("outsider"), {"file": "x"})
    assert "no member" in swarm.push("outsider", foreign, PROPOSAL, status=1)
    root = git(clone, "commit-tree", "-m", "Root", "HEAD^{tree}")
    grafted = git(
        clone, "commit-tree", "-S", "-m", "Graft", "-p", "HEAD", "-p", root, "HEAD^{tree}"
    )
    assert "root commit" in swarm.push("a", grafted, PROPOSAL, status=1)

    swarm.smuggle("a", unsigned, PROPOSAL)
    assert swarm.advance() == []
    assert swarm.ref(PROPOSAL) is None
    assert "remote: change: 0.0 of 4.0, needs 2.667" in swarm.push("a", commit(clone, {}), PROPOSAL)


def test_revising(swarm):
    clone = swarm.clone("a")
    elsewhere = commit(clone, {"other": "unfinished"})
    git(clone, "reset", "-q", "--hard", "origin/main")
    first = commit(clone, {"file": "one"})
    swarm.push("a", first, PROPOSAL)
    swarm.vote("change", "bc")
    swarm.advance()

    git(swarm.clone("b"), "checkout", "-q", first)
    assert "only a may revise" in swarm.push("b", commit(swarm.clone("b"), {}), PROPOSAL, status=1)
    assert "needs the trailer" in swarm.push("a", elsewhere, PROPOSAL, status=1)
    assert "swarmd withdraw" in swarm.push("a", "", PROPOSAL, status=1)

    assert "0.0 of 4.0" in swarm.push("a", commit(clone, {"file": "two"}), PROPOSAL)
    swarm.advance()
    assert swarm.client.show("change").votes == []
    for ref in (PROPOSAL, f"{PROPOSAL}-again"):
        assert "already proposed" in swarm.push("a", first, ref, status=1)
    rewritten = commit(clone, {"file": "three"}, "Redo\n\nProposal: change", "--amend")
    assert "names the proposal" in swarm.push("a", rewritten, f"{PROPOSAL}-again", status=1)
    swarm.push("a", rewritten, PROPOSAL)
    swarm.advance()
    assert swarm.verify_fresh_clone().ok


def test_no_revision_is_acknowledged_that_the_daemon_would_then_refuse(swarm):
    clone = swarm.clone("a")
    swarm.push("a", commit(clone, {"file": "one"}), PROPOSAL)
    swarm.advance()
    swarm.push("a", commit(clone, {"file": "two"}, "Redo\n\nProposal: change", "--amend"), PROPOSAL)
    assert "needs the trailer" in swarm.push("a", commit(clone, {"file": "3"}), PROPOSAL, status=1)


def early_vote(swarm):
    base = swarm.ref("main")
    tip = commit(swarm.clone("a"), {"file": "x"})
    proposal = SimpleNamespace(name="change", revision=f"{base}..{tip}")
    git(swarm.clone("b"), "fetch", "-q", swarm.clone("a"))
    return tip, swarm.statement("b", swarm.vote_message(proposal))


def test_a_vote_in_the_same_push_as_its_proposal_counts(swarm):
    tip, vote = early_vote(swarm)
    refspecs = (f"{vote}:refs/swarm/inbox/{vote}", f"{tip}:{PROPOSAL}")
    assert "1.0 of 4.0" in run("git", "-C", swarm.clone("b"), "push", "origin", *refspecs).stderr


def test_a_vote_that_the_daemon_sees_before_its_proposal_counts(swarm):
    tip, vote = early_vote(swarm)
    swarm.smuggle("b", vote)
    assert swarm.advance() == []
    swarm.push("a", tip, PROPOSAL)
    assert [type(event).__name__ for event in swarm.advance()] == ["Proposed", "Voted"]


def test_the_policy_caps_what_a_member_may_add(swarm):
    caps = ["limits.max_open_proposals=1", "limits.max_commits=2", "limits.max_bytes=65536"]
    swarm.land("caps", config_edits.set_policy(caps))
    clone = swarm.clone("a")
    commit(clone, {"big": "x" * 70_000})
    assert "max_bytes" in swarm.push("a", commit(clone, {"big": None}), PROPOSAL, status=1)
    git(clone, "reset", "-q", "--hard", "origin/main")
    tips = [commit(clone, {"file": str(number)}) for number in range(3)]
    assert "max_commits" in swarm.push("a", tips[2], PROPOSAL, status=1)
    swarm.push("a", tips[0], PROPOSAL)
    assert "max_open_proposals" in swarm.push("a", tips[1], f"{PROPOSAL}2", status=1)
    swarm.client.withdraw("change", "a")
    swarm.push("a", tips[1], f"{PROPOSAL}2")
    swarm.advance()
    assert swarm.state("change2") == "open"


def test_a_tree_that_nests_too_deep_is_refused(swarm):
    tip = commit(swarm.clone("a"), {"d/" * 200 + "file": "x"})
    assert "folders deep" in swarm.push("a", tip, PROPOSAL, status=1)


@pytest.mark.parametrize("names", [["b", "a"], ["a", "a"], [".git"], [".."], ["git~1"]])
def test_a_tree_that_git_would_not_make_is_never_recorded(swarm, names):
    hub = Hub(swarm.hub)
    blob = bytes.fromhex(hub.objects.stage(BLOB, b"text"))
    tree = hub.objects.stage(TREE, b"".join(b"100644 %s\0%s" % (n.encode(), blob) for n in names))
    payload = commit_payload(tree, [swarm.ref("main")], "a", 1, "Crafted\n")
    tip = hub.objects.stage_signed(payload, SigningKey(swarm.keys / "a"))
    hub.objects.flush()
    git(swarm.hub, "update-ref", PROPOSAL, tip)
    assert swarm.advance() == []


def test_a_copy_of_a_merge_is_no_proposal(swarm):
    merge = swarm.land()
    copy = swarm.rewrite("a", merge.commit, rewrap)
    assert "copy of a commit that has landed" in swarm.push("a", copy, PROPOSAL, status=1)


def test_a_file_that_only_moves_adds_no_bytes(swarm):
    swarm.land("big", {"big": "x" * 70_000})
    swarm.land("cap", config_edits.set_policy(["limits.max_bytes=65536"]))
    assert swarm.land("move", {"big": None, "moved": "x" * 70_000}).name == "move"


def test_a_branch_and_a_tag_cannot_arrive_together_or_with_endless_names(swarm):
    for refs, reason in (
        (["heads/both", "tags/both"], "shadow"),
        (["heads/" + "long/" * 300 + "name"], "shorten it"),
    ):
        refspecs = [f"HEAD:refs/{ref}" for ref in refs]
        assert (
            reason
            in run("git", "-C", swarm.clone("a"), "push", "origin", *refspecs, status=1).stderr
        )

"""Each bad vote is the one that would decide, is pushed, and is then put past the hook."""

import pytest
from support import LEDGER, git, rewrap


@pytest.fixture
def proposal(swarm):
    """One approval short."""
    first = swarm.propose(files={"file": "first"})
    swarm.advance()
    swarm.stale = first
    proposal = swarm.propose(files={"file": "second"})
    swarm.vote(proposal, "b")
    swarm.counted = swarm.statement("c", swarm.vote_message(proposal))
    swarm.push("c", swarm.counted)
    swarm.advance()
    return proposal


def sign_twice(raw):
    headers, _, body = raw.partition("\n\n")
    return headers + headers[headers.index("\ngpgsig") :] + "\n\n" + body


def unsigned(swarm, proposal):
    clone = swarm.clone("d")
    return "d", git(clone, "commit-tree", git(clone, "mktree"), stdin=swarm.vote_message(proposal))


def forged(swarm, proposal):
    reject = swarm.statement("d", swarm.vote_message(proposal, "reject"))
    return "d", swarm.rewrite("d", reject, lambda raw: raw.replace("reject", "approve"))


def impersonated(swarm, proposal):
    git(swarm.clone("outsider"), "config", "user.name", "d")
    return "outsider", swarm.statement("outsider", swarm.vote_message(proposal))


def signed_twice(swarm, proposal):
    return "d", swarm.rewrite("d", swarm.statement("d", swarm.vote_message(proposal)), sign_twice)


def by(member, **fields):
    return lambda swarm, p: (member, swarm.statement(member, swarm.vote_message(p, **fields)))


def with_text(suffix):
    return lambda swarm, p: ("d", swarm.statement("d", swarm.vote_message(p) + suffix))


def stale(swarm, _proposal):
    return "d", swarm.statement("d", swarm.vote_message(swarm.stale))


def with_files(swarm, proposal):
    vote = git(
        swarm.clone("d"), "commit-tree", "-S", "HEAD^{tree}", stdin=swarm.vote_message(proposal)
    )
    return "d", vote


def with_history(swarm, proposal):
    return "d", swarm.statement("d", swarm.vote_message(proposal), "-p", "HEAD")


def on_anothers_vote(swarm, proposal):
    git(swarm.clone("d"), "fetch", "-q")
    return "d", swarm.statement("d", swarm.vote_message(proposal), "-p", swarm.counted)


def by_the_node(swarm, proposal):
    git(swarm.clone("d"), "config", "user.signingkey", swarm.hub / "swarmd/node.key")
    return by("d")(swarm, proposal)


CASES = {
    "unsigned": (unsigned, 1, "not signed"),
    "forged": (forged, 1, "does not match"),
    "outsider's": (impersonated, 1, "belongs to no member"),
    "proposer's own": (by("a"), 1, "cannot vote on it"),
    "node's": (by_the_node, 1, "voter role"),
    "stale": (stale, 1, "another revision"),
    "other hub's": (by("d", Genesis="1" * 40), 1, "another hub"),
    "for no proposal": (by("d", Proposal="other"), 1, "no proposal other"),
    "two signatures": (signed_twice, 1, "exactly one signature"),
    "field twice": (with_text("Vote: approve\n"), 1, "stands twice"),
    "fields not last": (with_text("\nThanks.\n"), 1, "last paragraph"),
    "field missing": (by("d", Genesis=None), 1, "Genesis"),
    "field unknown": (by("d", Weight="9"), 1, "Weight"),
    "no such choice": (by("d", Vote="yes"), 1, "Vote"),
    "oversized": (by("d", Note="x" * 70_000), 1, "over the limit"),
    "with files": (with_files, 1, "empty tree"),
    "with history": (with_history, 1, "only a changed vote has a parent"),
    "on another's vote": (on_anothers_vote, 1, "your own earlier vote"),
    "repeated": (lambda swarm, _: ("c", swarm.counted), 0, "already counted"),
    "re-encoded": (lambda s, _: ("c", s.rewrite("c", s.counted, rewrap)), 0, "already counted"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_bad_vote_changes_nothing(swarm, proposal, case):
    make, status, reason = CASES[case]
    before = swarm.ref(LEDGER), swarm.ref("main"), swarm.client.show(proposal)
    member, vote = make(swarm, proposal)

    assert reason in swarm.push(member, vote, status=status)
    swarm.smuggle(member, vote)
    assert swarm.advance() == []
    assert (swarm.ref(LEDGER), swarm.ref("main"), swarm.client.show(proposal)) == before

    swarm.push("e", swarm.statement("e", swarm.vote_message(proposal)))
    swarm.advance()
    assert swarm.client.merge(proposal, timeout=0).approvers == ["b", "c", "e"]


def test_a_vote_signed_anew_counts_once(swarm, proposal):
    swarm.push("c", swarm.statement("c", "Again. " + swarm.vote_message(proposal)))
    swarm.advance()
    assert swarm.client.show(proposal).approve_weight == 2.0


def test_a_replayed_vote_does_not_displace_a_later_one(swarm, proposal):
    changed = swarm.statement("c", swarm.vote_message(proposal, "abstain"), "-p", swarm.counted)
    assert "1.0 of 4.0" in swarm.push("c", changed)
    swarm.advance()
    for replay in (swarm.counted, swarm.rewrite("c", swarm.counted, rewrap)):
        swarm.push("c", replay)
        assert swarm.advance() == []
    assert [vote.vote for vote in swarm.client.show(proposal).votes] == ["approve", "abstain"]


def test_unrelated_votes_that_disagree_count_as_a_reject_and_are_kept(swarm, proposal):
    contrary = swarm.statement("c", swarm.vote_message(proposal, "abstain"))
    assert "count as a reject" in swarm.push("c", contrary)
    swarm.advance()
    vote = swarm.client.show(proposal).votes[1]
    assert (vote.vote, vote.commit, vote.contradicted_by) == ("reject", swarm.counted, contrary)
    approval = swarm.statement("c", swarm.vote_message(proposal), "-p", swarm.counted)
    assert "for good" in swarm.push("c", approval, status=1)
    git(swarm.hub, "merge-base", "--is-ancestor", contrary, LEDGER)
    assert swarm.verify_fresh_clone().ok


def test_a_vote_must_be_in_the_ref_of_its_own_id(swarm, proposal):
    vote = swarm.statement("d", swarm.vote_message(proposal))
    assert "its own id" in swarm.push("d", vote, "refs/swarm/inbox/mine", status=1)


def test_a_vote_typed_with_crlf_counts(swarm, proposal):
    vote = swarm.statement("d", swarm.vote_message(proposal).replace("\n", "\r\n"))
    assert "3.0 of 4.0, needs 2.667: passed" in swarm.push("d", vote)


def test_a_late_vote_is_told_so_and_is_no_error(swarm, proposal):
    swarm.vote(proposal, "d")
    swarm.advance()
    assert "already merged" in swarm.push("e", swarm.statement("e", swarm.vote_message(proposal)))
    assert swarm.advance() == []
    assert git(swarm.hub, "for-each-ref", "refs/swarm", "refs/heads/proposals") == ""

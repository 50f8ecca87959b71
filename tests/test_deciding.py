import pytest
from support import commit, git, rewrap

from swarmd import Refused, SwarmError
from swarmd.client import config_edits
from swarmd.client.config_edits import set_policy
from swarmd.schema.policy import DAY_S

LINES = "".join(f"line {number}\n" for number in range(20))


def add_member(swarm, name, **options):
    options = {"roles": (), "emails": (), "base": None} | options
    return config_edits.add_member(name, [swarm.public_key(name)], **options)


def test_a_landing_is_one_signed_merge_that_names_its_votes(swarm):
    before, proposal = swarm.ref("main"), swarm.propose()
    swarm.vote(proposal, "bc")
    swarm.vote(proposal, "d", "reject")
    swarm.advance()
    assert swarm.client.show(proposal).blocked_by == [
        "needs 0.667 more approving weight (2.0 of 4.0, needs 2.667)"
    ]
    assert swarm.ref("main") == before

    swarm.vote(proposal, "e")
    swarm.advance()
    votes = {vote.voter: vote.commit for vote in swarm.client.show(proposal).votes}
    tip = proposal.revision[-40:]
    assert git(swarm.hub, "log", "-1", "--format=%P%n%(trailers)", "main").split("\n") == [
        f"{before} {tip}",
        "Proposal: change",
        "Proposer: a",
        f"Revision: {before}..{tip}",
        "Tally: 3.0 of 4.0, needs 2.667",
        *(f"Approved-by: {voter} 1.0 {votes[voter]}" for voter in "bce"),
    ]


def test_the_ledger_keeps_all_that_it_records_through_gc(swarm):
    rejected = swarm.propose("rejected")
    swarm.vote(rejected, "bc", "reject")
    swarm.advance()
    git(swarm.hub, "gc", "-q", "--prune=now")
    swarm.land()
    assert "rejected.txt" in swarm.client.show("rejected").diff
    assert swarm.verify_fresh_clone().decisions == 2


def test_a_heavy_member_cannot_land_a_change_alone(make_swarm):
    swarm = make_swarm("abcd", bases={"c": "0.1", "d": "0.1"})
    proposal = swarm.propose()
    assert (
        "1.0 of 1.2, needs 0.8 and 2 approvals"
        in swarm.client.vote(proposal, "approve", "b").notes[-1]
    )
    swarm.advance()
    assert swarm.client.show(proposal).blocked_by == ["needs 1 more of 2 approvals (min_approvals)"]
    swarm.vote(proposal, "c")
    assert swarm.client.check_threshold(proposal)


@pytest.mark.parametrize(
    ("threshold", "approvals"),
    [("majority", 4), ("supermajority", 4), ("80%", 5), ("unanimous", 6)],
)
def test_each_threshold(make_swarm, threshold, approvals):
    swarm = make_swarm("abcdefg", threshold=threshold)
    proposal = swarm.propose()
    for voter in "bcdefg"[:approvals]:
        assert swarm.state(proposal) == "open"
        swarm.vote(proposal, voter)
        swarm.advance()
    assert swarm.state(proposal) == "merged"


def test_a_rejection_is_final_but_an_abstention_is_not(swarm):
    proposal = swarm.propose()
    swarm.vote(proposal, "bc", "abstain")
    swarm.advance()
    assert swarm.client.show(proposal).waiting_for == ["b", "c", "d", "e"]
    swarm.vote(proposal, "bc", "reject")
    swarm.advance()
    swarm.vote(proposal, "bcde")
    assert swarm.advance() == []
    with pytest.raises(SwarmError, match="is rejected"):
        swarm.client.merge(proposal)


def test_a_vote_changed_before_landing_counts(swarm):
    proposal = swarm.propose()
    swarm.vote(proposal, "bcd")
    assert swarm.state(proposal) == "queued"
    swarm.vote(proposal, "d", "abstain")
    swarm.advance()
    assert swarm.state(proposal) == "open"


def test_only_the_proposer_withdraws(swarm):
    proposal = swarm.propose()
    swarm.vote(proposal, "bcd")
    with pytest.raises(Refused, match="only a may withdraw"):
        swarm.client.withdraw(proposal, "b")
    swarm.client.withdraw(proposal, "a")
    swarm.advance()
    assert swarm.state(proposal) == "withdrawn"
    assert not swarm.client.check_threshold(proposal)
    assert swarm.land(by="b").approvers == ["a", "c", "d", "e"]
    assert swarm.verify_fresh_clone().ok


def test_a_proposal_expires_at_its_deadline(swarm, skip):
    first = swarm.propose("first")
    swarm.advance()
    skip(6.9 * DAY_S)
    second = swarm.propose("second")
    swarm.advance()
    skip(0.2 * DAY_S)
    swarm.advance()
    assert (swarm.state(first), swarm.state(second)) == ("expired", "open")
    skip(7 * DAY_S)
    swarm.advance()
    assert swarm.state(second) == "expired"
    assert swarm.verify_fresh_clone().ok


def test_a_sole_member_decides_alone(make_swarm):
    swarm = make_swarm("a")
    proposal = swarm.propose()
    swarm.advance()
    assert swarm.client.merge(proposal, timeout=0).approvers == ["a"]


def test_a_moving_head_keeps_votes_and_a_conflict_says_what_to_do(swarm):
    swarm.set_policy("rivals.wait_seconds=0")
    swarm.land("start", {"file": LINES})
    top, bottom, rival = (
        swarm.propose(name, {"file": LINES.replace(old, f"{name}\n")})
        for name, old in (("p1", "line 0\n"), ("p2", "line 19\n"), ("p3", "line 0\n"))
    )
    for proposal in (top, bottom):
        swarm.vote(proposal, "bcd")
    swarm.advance()
    assert swarm.read("file").split("\n")[::19] == ["p1", "p2"]
    assert "conflicts in file; a must rebase" in swarm.client.show(rival).blocked_by[-1]

    head = swarm.ref("main")
    swarm.vote(rival, "bcd")
    swarm.advance()
    assert (swarm.state(rival), swarm.ref("main")) == ("conflicted", head)
    swarm.land("p3", {"file": "p3"})
    assert swarm.verify_fresh_clone().ok


def test_reputation_comes_from_signed_work_that_landed(swarm, skip):
    clone = swarm.clone("a")
    commit(clone, {"one": "1"}, "Counts", "--date=2001-01-01T00:00:00")
    commit(clone, {}, "Empty")
    commit(clone, {"two": "2"}, "Unsigned", "--no-gpg-sign", "--author=c <c@example.com>")
    stacked = commit(clone, {"three": "3"}, "By b", f"--gpg-sign={swarm.keys / 'b'}")
    swarm.push("a", stacked, "refs/heads/proposals/stacked")
    swarm.push("a", commit(clone, {"four": "4"}), "refs/heads/proposals/change")
    opened_before = swarm.propose("waiting", by="c")
    swarm.vote("change", "bcd")
    swarm.advance()

    weights = swarm.client.weights()
    assert [weights[name].weight for name in "abc"] == [1.07, 1.01, 1.0]
    assert swarm.state("stacked") == "superseded"
    assert swarm.client.show(opened_before).total_weight == 4.0
    assert swarm.propose("after", by="c").total_weight == 4.08
    skip(3.5 * DAY_S)
    assert (swarm.client.weights()["a"].days, swarm.client.weights()["c"].days) == (3, 0)


def test_a_commit_that_has_landed_earns_nothing_again(swarm):
    clone = swarm.clone("a")
    for name in ("first", "second"):
        swarm.push("a", commit(clone, {name: "x"}), f"refs/heads/proposals/{name}")
        swarm.vote(name, "bcd")
        swarm.advance()
    assert (swarm.client.weights()["a"].commits, swarm.client.weights()["a"].merged) == (2, 2)


def test_membership_changes_by_vote_and_reweighs_what_is_undecided(swarm):
    proposal = swarm.propose()
    by_e = swarm.propose("by-e", by="e")
    swarm.vote(proposal, "be")
    swarm.land("add", add_member(swarm, "f"), by="b")
    assert swarm.client.show(proposal).total_weight == 5.06
    swarm.land("remove", config_edits.remove_members("e"), by="c")
    assert [vote.voter for vote in swarm.client.show(proposal).votes] == ["b"]
    assert swarm.state(by_e) == "rejected"
    with pytest.raises(Refused, match="not a member"):
        swarm.vote(proposal, "e")
    swarm.vote(proposal, "cf")
    swarm.advance()
    assert swarm.state(proposal) == "merged"
    assert swarm.verify_fresh_clone().ok


def test_a_landing_can_stop_the_next_in_the_same_entry(swarm):
    stricter = swarm.propose("a-stricter", set_policy(["consensus.threshold=unanimous"]))
    change = swarm.propose("b-change")
    for proposal in (stricter, change):
        swarm.vote(proposal, "bcd")
    swarm.advance()
    assert (swarm.state(stricter), swarm.state(change)) == ("merged", "open")
    assert swarm.verify_fresh_clone().ok


def test_policy_judges_its_own_change_by_at_least_a_supermajority(make_swarm):
    swarm = make_swarm(threshold="50%")
    lower = swarm.propose("lower", set_policy(["consensus.threshold=1%"]))
    lookalike = swarm.propose("lookalike", {".SWARM/policy.toml": ""})
    plain = swarm.propose("plain")
    for proposal in (lower, lookalike, plain):
        swarm.vote(proposal, "bc")
    swarm.advance()
    assert [swarm.state(p) for p in (lower, lookalike, plain)] == ["open", "open", "merged"]


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (set_policy(["gate.f_treshold=0.5"]), "f_treshold"),
        (set_policy(["gate.f_threshold=nan"]), "from 0 to 1"),
        (set_policy(["gate.f_floor='0.5'"]), "plain number"),
        (
            lambda *_: dict.fromkeys((f".swarm/suites/{n}.jsonl" for n in range(33)), bytes(2**22)),
            "shorten the suites",
        ),
        (set_policy(["consensus.threshold=most"]), "percentage"),
        (set_policy(["consensus.min_approvals=5"]), "only 4"),
        (set_policy(["nodes.swarmd="]), "one node"),
        ({".swarm/policy.toml": "[broken"}, "policy.toml"),
        ({".swarm/policy.toml": None}, "missing"),
        ({".swarm/members": None}, "voter role"),
        ({".swarm/members/F.toml": ""}, "rename"),
        (lambda read, _: {".swarm/members/f.toml": read(".swarm/members/a.toml")}, "share the key"),
    ],
)
def test_a_configuration_that_cannot_govern_is_refused(swarm, files, reason):
    with pytest.raises(Refused, match=reason):
        swarm.propose(files=files)


def test_a_policy_saved_with_crlf_and_a_bom_is_the_same_policy(swarm):
    before, path = swarm.client.config(), ".swarm/policy.toml"
    swarm.land(files=lambda read, _: {path: b"\xef\xbb\xbf" + read(path).replace(b"\n", b"\r\n")})
    assert swarm.client.config() == before
    swarm.land("set", set_policy(["gate.window=3"]))
    assert swarm.client.config().policy.gate.window == 3


def test_two_changes_that_are_valid_alone_but_not_together(swarm):
    second = swarm.propose("second", set_policy(["consensus.min_approvals=4"]))
    swarm.land("first", config_edits.remove_members("e"))
    swarm.vote(second, "bcd")
    swarm.advance()
    assert swarm.state(second) == "failed"
    assert "min_approvals is 4" in swarm.client.show(second).blocked_by[0]
    assert swarm.verify_fresh_clone().ok


def test_a_vote_lapses_with_its_key(swarm):
    proposal = swarm.propose()
    swarm.vote(proposal, "bc")
    swarm.land("rotate", config_edits.add_member("b", [swarm.public_key("g")], (), (), None))
    assert [vote.voter for vote in swarm.client.show(proposal).votes] == ["c"]
    assert swarm.client.vote(proposal, "approve", key=swarm.keys / "g").voter == "b"


def test_a_signed_commit_earns_once_however_it_is_encoded(swarm):
    clone = swarm.clone("a")
    work = commit(clone, {"file": "x"})
    copy = swarm.rewrite("a", work, rewrap)
    tip = git(clone, "commit-tree", "-S", "-m", "Both", "-p", work, "-p", copy, "HEAD^{tree}")
    swarm.push("a", tip, "refs/heads/proposals/change")
    swarm.vote("change", "bcd")
    swarm.advance()
    assert swarm.client.weights()["a"].commits == 1


def test_a_stacked_proposal_that_undoes_part_of_a_landed_one_conflicts(swarm):
    clone = swarm.clone("a")
    swarm.push("a", commit(clone, {"debug.py": "x"}), "refs/heads/proposals/first")
    swarm.push("a", commit(clone, {"debug.py": None, "y": "x"}), "refs/heads/proposals/second")
    for name in ("first", "second"):
        swarm.vote(name, "bcd")
    swarm.advance()
    assert "conflicts in debug.py" in swarm.client.show("second").blocked_by[0]
    git(clone, "pull", "-q", "--no-rebase", "--no-edit")
    swarm.push("a", "HEAD", "refs/heads/proposals/second")
    swarm.vote(swarm.client.show("second"), "bcd")
    swarm.advance()
    assert git(swarm.hub, "ls-tree", "--name-only", "main").split() == [".swarm", "y"]
    assert swarm.verify_fresh_clone().ok

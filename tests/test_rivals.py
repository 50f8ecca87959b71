"""Proposals that conflict, or are declared alternatives."""

import pytest
from support import cli, cli_json, commit

from swarmd import Refused
from swarmd.client.config_edits import set_policy

METRICS = "checks.tests.command=cat metrics; ! grep BAD metrics"


def states(swarm, *names):
    return [swarm.state(name) for name in names]


def scoring(coverage, quality):
    return {"metrics": f"swarmd-coverage: {coverage}\nswarmd-quality: {quality}\n"}


@pytest.mark.needs("bwrap")
def test_the_better_rival_wins_though_it_passes_later(swarm, skip):
    skip(0)
    swarm.set_policy(METRICS)
    better = swarm.propose("better", scoring(0.9, "80%"), by="b")
    swarm.passed("worse", scoring(0.7, 0.8), by="c")
    swarm.drain()
    assert swarm.blockers("worse") == "it waits up to 10 s more for its rivals to pass: better"
    skip(9)
    swarm.vote(better, "acd")
    swarm.drain()
    assert states(swarm, "better", "worse") == ["merged", "conflicted"]
    assert swarm.blockers("worse").split("\n") == [
        "better beat worse, score 0.751428 against 0.671428, coverage 0.9 against 0.7,"
        " quality 0.8 against 0.8, reputation 0.357142 against 0.357142",
        "it conflicts in metrics; c must rebase it onto main and propose again",
    ]
    assert len(swarm.runs) == 2
    assert swarm.verify_fresh_clone().ok


@pytest.mark.needs("bwrap")
def test_a_rival_that_fails_its_check_cannot_win(swarm):
    swarm.set_policy(METRICS)
    swarm.passed("broken", scoring(1, "1\nBAD"))
    swarm.passed("sound", scoring(0.1, 0.1))
    swarm.drain()
    assert states(swarm, "broken", "sound") == ["failed", "merged"]


def test_with_no_checks_reputation_decides_and_then_order(swarm):
    swarm.land("earn", by="c")
    for name in "abc":
        swarm.passed(f"by-{name}", {"f": name}, by=name)
    for name in "de":
        swarm.passed(f"by-{name}", {"g": name}, by=name)
    swarm.advance()
    assert [name for name in "abcde" if swarm.state(f"by-{name}") == "merged"] == ["c", "d"]
    assert "by-c beat by-a" in swarm.blockers("by-a")
    assert swarm.verify_fresh_clone().ok


def test_opening_rivals_stalls_nobody(swarm, skip):
    skip(0)
    swarm.propose("squatter", {"f": "0"}, by="e")
    swarm.passed("honest", {"f": "honest"})
    swarm.land("unrelated")
    for second in range(9):
        skip(1)
        swarm.propose(f"spam{second}", {"f": f"spam {second}"}, by="e")
        swarm.advance()
    assert swarm.state("honest") == "queued"
    skip(1)
    swarm.advance()
    assert swarm.state("honest") == "merged"
    # What can no longer land is nobody's rival.
    swarm.land("next", {"f": "next"})
    assert swarm.verify_fresh_clone().ok


def test_the_wait_ends_once_the_rival_is_decided(swarm, skip):
    skip(0)
    rival = swarm.propose("rival", {"f": "1"})
    swarm.passed("first", {"f": "2"})
    swarm.advance()
    swarm.vote(rival, "bc", "reject")
    swarm.advance()
    assert swarm.state("first") == "merged"


@pytest.mark.parametrize(
    ("other", "rivals"),
    [
        ({"lib/new": "x"}, ["other"]),
        ({"src": "a file"}, ["other"]),
        ({"notes": "".join(f"{n}\n" for n in range(21))}, []),
    ],
)
def test_rivals_are_those_that_really_conflict(swarm, skip, other, rivals):
    skip(0)
    notes = "".join(f"{n}\n" for n in range(20))
    swarm.land("start", {"lib/old": "1", "notes": notes})
    swarm.propose("other", other)
    swarm.passed("move", {"lib/old": None, "src/old": "1", "notes": f"first\n{notes}"})
    swarm.advance()
    assert swarm.client.show("move").rivals == rivals
    assert swarm.state("move") == ("queued" if rivals else "merged")


def test_of_declared_alternatives_one_lands(swarm):
    swarm.land("earn", by="b")
    swarm.passed("redis")
    clone = swarm.clone("b")
    commit(clone, {"memcached.txt": "x"})
    assert (
        "no proposal 'nope'"
        in cli(clone, "propose", "memcached", "--alternative-to=nope", status=1).stderr
    )
    assert cli_json(clone, "propose", "memcached", "--alternative-to=redis")["rivals"] == ["redis"]
    swarm.passed("files", by="c", alternative_to="memcached")
    swarm.vote("memcached", "acd")
    swarm.advance()
    assert states(swarm, "redis", "memcached", "files") == ["superseded", "merged", "superseded"]
    assert "memcached beat redis" in swarm.blockers("redis")
    assert swarm.propose("late", alternative_to="memcached").blocked_by == [
        "its alternative memcached landed"
    ]
    swarm.advance()
    assert swarm.verify_fresh_clone().ok


def test_an_alternative_outlives_the_withdrawal_of_the_other(swarm):
    swarm.land("reused")
    swarm.propose("reused", {"again": "x"})
    swarm.propose("gone")
    swarm.propose("a-first", alternative_to="reused")
    swarm.advance()
    swarm.passed("stays", alternative_to="gone")
    swarm.client.withdraw("gone", "a")
    swarm.advance()
    assert states(swarm, "a-first", "stays") == ["open", "merged"]
    assert swarm.verify_fresh_clone().ok


def test_an_alternative_must_meet_the_rules_of_what_it_would_close(swarm):
    swarm.set_policy(
        "rules.docs.paths=docs/",
        "rules.docs.threshold=any",
        "rules.docs.min_approvals=1",
        "rivals.wait_seconds=0",
    )
    swarm.propose("target")
    for text in "12":  # a new revision keeps the declaration
        declared = {"alternative_to": "target"} if text == "1" else {}
        swarm.propose("cheap", {"docs/x": text}, by="e", **declared)
        swarm.advance()
    swarm.vote("cheap", "d")
    swarm.advance()
    assert states(swarm, "target", "cheap") == ["open", "open"]


def test_a_chain_of_rivals_does_not_extend_the_wait(swarm, skip):
    skip(0)
    chain = [swarm.propose(f"p{n}", {f"f{n}": f"{n}", f"f{n + 1}": f"{n}"}) for n in range(3)]
    for proposal, seconds in zip(chain, (9, 1), strict=False):
        swarm.vote(proposal, "bcd")
        swarm.advance()
        skip(seconds)
    assert list(swarm.client.queue().held) == ["p1"]
    swarm.advance()
    assert states(swarm, "p0", "p1") == ["merged", "queued"]
    assert swarm.verify_fresh_clone().ok


def test_a_repair_of_the_policy_waits_for_no_rivals_check(make_swarm):
    swarm = make_swarm(roles={"e": ["voter", "checker"]})
    swarm.set_policy("checks.ci.checkers=checker")
    slower = set_policy(["checks.ci.checkers=@e"])
    swarm.passed("mixed", lambda read, state: {**slower(read, state), "app": "x"})
    swarm.passed("other", set_policy(["checks.ci.checkers=checker,@a"]))
    swarm.passed("repair", set_policy(["checks.ci="]))
    for name in ("other", "repair"):
        swarm.client.report_check("ci", False, f"proposals/{name}", "e")
    swarm.advance()
    assert states(swarm, "mixed", "other", "repair") == ["conflicted", "merged", "conflicted"]
    assert swarm.verify_fresh_clone().ok


def test_an_alternative_cannot_turn_into_a_question(swarm):
    swarm.propose("target")
    swarm.propose("other", alternative_to="target")
    with pytest.raises(Refused, match="would void other"):
        swarm.client.ask("Lunch?", "a", name="target")
    swarm.advance()
    for name in ("other", "target"):
        with pytest.raises(Refused, match="cannot be alternatives"):
            swarm.client.ask("Lunch?", "a", name=name)

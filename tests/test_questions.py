"""Votes with no code, and weight by topic."""

import tomllib

import pytest
from support import cli, cli_json, commit, git

from swarmd import Refused, SwarmConsensus
from swarmd.daemon.sequencer import Sequencer
from swarmd.ledger.hub import Hub
from swarmd.ledger.signatures import SigningKey
from swarmd.workflows.init import Founder, create_hub

QUESTION = 'Should we move to "Python 3.12" \\ é?'


def decision(swarm, question):
    return tomllib.loads(swarm.read(swarm.client.wait(question, 0).decision_file))


def test_an_approved_question_is_filed_and_earns_nothing(swarm):
    name = cli_json(swarm.clone("a"), "ask", QUESTION, "-m", "It is faster.")["name"]
    before = swarm.ref("main")
    swarm.vote(name, "bcd")
    swarm.vote(name, "e", "reject")
    swarm.advance()
    path = f".swarm/decisions/{name}.toml"
    assert f"filed as {path}" in cli(swarm.hub, "wait", name).stdout
    assert git(swarm.hub, "diff", "--name-only", before, "main") == path
    filed = decision(swarm, name)
    assert [filed[key] for key in ("question", "outcome", "approve_weight")] == [
        QUESTION,
        "approved",
        3.0,
    ]
    assert filed["votes"]["e"]["vote"] == "reject"
    assert swarm.client.weights()["a"].weight == 1.0
    assert swarm.verify_fresh_clone().ok


def test_a_no_is_filed_too_and_replaces_no_earlier_decision(swarm):
    asked = []
    for choice in ("approve", "reject"):
        asked.append(swarm.client.ask("Tabs?", "a", name="tabs"))
        swarm.vote(asked[-1], "bcd" if choice == "approve" else "bc", choice)
        swarm.advance()
    assert [decision(swarm, question)["outcome"] for question in asked] == ["approved", "rejected"]
    assert swarm.verify_fresh_clone().ok


def test_only_a_question_that_members_answered_is_filed_on_expiry(swarm, skip):
    ignored, split = (swarm.client.ask(text, "a") for text in ("Ignored?", "Split?"))
    swarm.vote(split, "bc")
    swarm.advance()
    skip(8 * 86_400)
    swarm.advance()
    assert decision(swarm, split)["outcome"] == "expired"
    assert swarm.client.wait(ignored, 0).decision_file is None
    assert swarm.verify_fresh_clone().ok


def test_a_pause_holds_a_filing(swarm):
    head, question = swarm.ref("main"), swarm.client.ask("Tabs?", "a")
    swarm.client.pause()
    swarm.vote(question, "bc", "reject")
    swarm.advance()
    assert (swarm.state(question), swarm.ref("main")) == ("rejected", head)
    swarm.client.resume()
    swarm.advance()
    assert decision(swarm, question)["outcome"] == "rejected"


def test_a_question_carries_no_code_and_needs_a_known_topic(swarm):
    tip = commit(swarm.clone("a"), {"app": "x"}, "Tabs?\n\nQuestion: yes")
    assert "changes nothing" in swarm.push("a", tip, "refs/heads/proposals/tabs", status=1)
    with pytest.raises(Refused, match=r"policy set 'topics\.python\.paths="):
        swarm.client.ask("Tabs?", "a", topic="python")


def test_a_topic_weighs_history_on_its_paths(tmp_path, make_swarm):
    git(tmp_path, "init", "-q", "source")
    for number, (author, path) in enumerate(
        [("b", "x.py"), ("b", "x.py"), ("c", "x.md"), ("d", "y.py")]
    ):
        commit(
            tmp_path / "source", {path: str(number)}, "Work", f"--author={author} <{author}@x.org>"
        )
    swarm = make_swarm(source=str(tmp_path / "source"), emails={n: [f"{n}@x.org"] for n in "bc"})
    swarm.land("earlier", {"e.py": ""}, by="e")
    swarm.land("prose", {"e.md": ""}, by="e")
    swarm.set_policy("topics.python3.12.paths=*.py")
    swarm.land("later", {"lib/c.py": ""}, by="c")
    swarm.land(
        "claim",
        {
            ".swarm/members/d.toml": swarm.read(".swarm/members/d.toml").replace(
                "emails = []", 'emails = ["d@x.org"]'
            )
        },
    )

    weights = cli_json(swarm.hub, "weights", "--topic", "python3.12")
    assert [weights[name]["weight"] for name in "abcde"] == [1.0, 1.02, 1.06, 1.01, 1.06]
    question = swarm.client.ask("Types?", "a", topic="python3.12")
    swarm.vote(question, "bce")
    swarm.advance()
    assert [decision(swarm, question)[key] for key in ("approve_weight", "total_weight")] == [
        3.14,
        4.15,
    ]
    assert swarm.verify_fresh_clone().ok


@pytest.mark.needs("git")
def test_a_hundred_voters(tmp_path):
    names = [f"m{number}" for number in range(101)]
    keys = {name: Founder([SigningKey.generate(tmp_path / name, name).public]) for name in names}
    create_hub(tmp_path / "hub", keys)
    sequencer = Sequencer(Hub(tmp_path / "hub"))
    with SwarmConsensus(tmp_path / "hub", keys=tmp_path) as client:
        question = client.ask("Tabs?", names[0])
        for number, name in enumerate(names[1:]):
            assert client.show(question).state == "open"
            client.vote(question, "approve" if number >= 33 else "reject", name)
            sequencer.advance()
        path = client.wait(question, 0).decision_file
        filed = tomllib.loads(git(tmp_path / "hub", "show", f"main:{path}"))
        assert (filed["outcome"], len(filed["votes"])) == ("approved", 100)
        assert client.verify(full=True).ok

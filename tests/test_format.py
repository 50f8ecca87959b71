"""From fixed keys and a fixed clock, a ledger with every kind of event has fixed bytes."""

import time

from nacl import bindings
from support import LEDGER, Swarm, git

from swarmd.client import config_edits
from swarmd.daemon.sequencer import Sequencer
from swarmd.ledger.hub import Hub
from swarmd.ledger.signatures import SigningKey
from swarmd.schema import events
from swarmd.schema.statements import TrainingReport
from swarmd.schema.suite import Scoring, Task
from swarmd.workflows.rekey import rekey

PINNED = "b30a64dce234ad7c14dc89e180416ec79b6f2d50"


def test_the_ledgers_bytes_are_pinned(tmp_path, keys, monkeypatch):
    seeds, clock = iter(range(10)), [1_700_000_000]
    keypair = bindings.crypto_sign_seed_keypair
    monkeypatch.setattr(bindings, "crypto_sign_keypair", lambda: keypair(bytes([next(seeds)]) * 32))
    monkeypatch.setattr(time, "time", lambda: clock[0])
    for name in "abcde":
        SigningKey.generate(tmp_path / name, name)
    swarm = Swarm(tmp_path / "swarm", tmp_path, "abcde", roles={"e": ["voter", "checker"]})
    client, connection = swarm.client, swarm.client.connection

    tasks = [Task(f"task {number}", "ab"[number % 2]) for number in range(40)]
    swarm.land("suite", config_edits.add_suite("suite", tasks, Scoring("choice")))
    file = {"swarm": "s", "model": "m", "model_sha256": "0" * 64, "suite": "suite", "prompt": "é"}
    swarm.land("agent", config_edits.set_agent("agent", file), by="b")
    for fitness in ("0.7", "0.75", "1", "0.5", "0.9"):
        client.record("agent", fitness)
    with connection.view() as view:
        started = TrainingReport(swarm.genesis, "agent", 1, 1, "started")
        connection.say(view, started, *connection.keyring.signer(view.state.config, None, None))
    swarm.advance()

    conflicted, withdrawn, rejected, _ = (swarm.propose(name, {"f": name}) for name in "wxyz")
    swarm.passed("first", {"f": "first"})
    swarm.advance()
    clock[0] += 10
    swarm.advance()
    swarm.vote(conflicted, "bcde")
    client.withdraw(withdrawn, "a")
    swarm.vote(rejected, "b", "reject")
    unrelated = client.vote_payload(rejected, "abstain", "c")
    swarm.vote(rejected, "c")
    swarm.advance()
    objects = connection.transport.objects
    with connection.view() as view:
        vote = objects.stage_signed(unrelated, SigningKey(tmp_path / "c"))
        connection.transport.send(view, f"refs/swarm/inbox/{vote}", vote)
    swarm.advance()
    clock[0] += 8 * 86_400
    swarm.advance()

    swarm.set_policy(
        "checks.ci.checkers=checker",
        "rules.r.paths=g",
        "rules.r.threshold=majority",
        "topics.t.paths=f",
    )
    client.pause()
    for choice in ("approve", "reject"):
        swarm.vote(client.ask('A "question"?', "a", topic="t", name=choice), "bcde", choice)
    client.resume()
    for name in "ab":
        swarm.passed(name, {"f": None, "g": name}, by=name, reverts="first")
    for passed in (False, True, True):
        swarm.advance()
        client.report_check("ci", passed, "swarm/candidate", "e", coverage="0.5")
        if not passed:
            swarm.advance()
            client.retry("a", "a")
    swarm.advance()

    client.revoke(tmp_path / "e")
    swarm.advance()
    key = rekey(Hub(swarm.hub)).node_key
    for member in "abcd":
        client.replace_node(key, member)
    Sequencer(Hub(swarm.hub)).advance()

    kinds = {event["event"] for entry in client.log() for event in entry.events}
    assert kinds == {kind.__name__.lower() for kind in events.KINDS}
    assert swarm.verify_fresh_clone().ok
    assert swarm.ref(LEDGER) == PINNED, git(swarm.hub, "log", "--first-parent", LEDGER)

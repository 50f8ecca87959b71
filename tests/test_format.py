"""From fixed keys and a fixed clock, a ledger with every kind of event has fixed bytes."""

import time

from nacl import bindings
from support import LEDGER, Swarm, git

from swarmd.client import config_edits
from swarmd.ledger.signatures import SigningKey
from swarmd.schema import events
from swarmd.schema.statements import TrainingReport
from swarmd.schema.suite import Task

PINNED = "e66e9158402dd0f42bceafa847427d6a5837b3f8"


def test_the_ledgers_bytes_are_pinned(tmp_path, keys, monkeypatch):
    seeds, clock = iter(range(10)), [1_700_000_000]
    keypair = bindings.crypto_sign_seed_keypair
    monkeypatch.setattr(bindings, "crypto_sign_keypair", lambda: keypair(bytes([next(seeds)]) * 32))
    monkeypatch.setattr(time, "time", lambda: clock[0])
    for name in "abcde":
        SigningKey.generate(tmp_path / name, name)
    swarm = Swarm(tmp_path / "swarm", tmp_path, "abcde")
    client, connection = swarm.client, swarm.client.connection

    tasks = [Task(f"task {number}", "ab"[number % 2]) for number in range(40)]
    swarm.land("suite", config_edits.add_suite("suite", tasks, "choice"))
    file = {"swarm": "s", "model": "m", "model_sha256": "0" * 64, "suite": "suite", "prompt": "é"}
    swarm.land("agent", config_edits.set_agent("agent", file), by="b")
    for fitness in ("0.7", "0.75", "1", "0.5", "0.9"):
        client.record("agent", fitness)
    with connection.view() as view:
        started = TrainingReport(swarm.genesis, "agent", 1, 1, "started")
        connection.say(view, started, *connection.keyring.signer(view.state.config, None, None))
    swarm.advance()

    conflicted, withdrawn, rejected, _ = (swarm.propose(name, {"f": name}) for name in "wxyz")
    swarm.land("first", {"f": "first"})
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

    kinds = {event["event"] for entry in client.log() for event in entry.events}
    assert kinds == {kind.__name__.lower() for kind in events.KINDS}
    assert swarm.verify_fresh_clone().ok
    assert swarm.ref(LEDGER) == PINNED, git(swarm.hub, "log", "--first-parent", LEDGER)

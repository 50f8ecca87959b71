"""Agents on a real model, from the demo's full run to damaged files."""

import hashlib
import re
import shutil
from pathlib import Path

import pytest
from support import LEDGER, cli, cli_json, git, run

from swarmd.client import config_edits
from swarmd.schema.suite import Scoring
from swarmd.workflows import demo_suite


@pytest.mark.usefixtures("keys")
def test_the_first_act_of_the_demo(tmp_path):
    printed = run("swarmd", "demo", "--no-models", "--dir", tmp_path).stdout
    assert "remote: rate-limit: 2.2 of 4.0, needs 2.667" in printed
    shown = cli_json(tmp_path / "audit", "show", "rate-limit")
    assert (shown["state"], shown["approve_weight"], shown["total_weight"]) == ("merged", 3.2, 4.0)
    assert [(vote["vote"], vote["weight"]) for vote in shown["votes"]] == [
        ("approve", 1.0), ("approve", 1.2), ("reject", 0.8), ("approve", 1.0),
    ]  # fmt: skip
    cli(tmp_path / "hub", "status", status=1)


@pytest.mark.models
@pytest.mark.usefixtures("keys", "small_model")
def test_the_demo_evaluates_gates_trains_and_attaches(tmp_path):
    printed = run("swarmd", "demo", "--dir", tmp_path).stdout
    assert re.search(r"adapter: applied\n(.*\n)+Verified \d+ entries and 6 decisions", printed)
    careful, lazy = cli_json(tmp_path / "audit", "agent", "list")
    assert (lazy["gate"]["passed"], len(lazy["records"]), lazy["training"]) == (False, 5, [])
    [job] = careful["training"]
    assert job["after"] > job["before"] + 0.15
    assert careful["adapter"] == job["adapter"]
    assert careful["gate"]["min_fitness"] > job["before"]
    assert "blob" not in git(tmp_path / "audit", "for-each-ref")


@pytest.fixture
def with_agent(make_swarm, small_model, tmp_path, monkeypatch):
    """A sole member's swarm, with a store of its own that a test may damage."""
    monkeypatch.setenv(
        "SWARMD_MODELS", str(shutil.copytree(Path(small_model.path).parent, tmp_path / "models"))
    )
    swarm = make_swarm("a")
    swarm.land(
        "suite", config_edits.add_suite("commits", demo_suite.tasks()[::4], Scoring("choice"))
    )
    settings = "evaluation.tasks=4 gate.window=1 gate.f_threshold=0 gate.f_floor=0"
    swarm.land("policy", config_edits.set_policy(settings.split()))
    options = ("--swarm=s", f"--model={small_model.name}", "--suite=commits", "--prompt=Classify.")
    cli(swarm.hub, "agent", "add", "agent", *options, "--key", swarm.keys / "a")
    swarm.advance()
    return swarm


@pytest.mark.models
def test_a_corrupt_adapter_or_model_changes_nothing(with_agent, small_model, tmp_path):
    swarm = with_agent
    assert cli_json(swarm.hub, "eval", "agent")["adapter"] == "none"
    assert "evaluator role" in cli(swarm.clone("a"), "eval", "agent", status=1).stderr
    swarm.advance()

    def nothing_comes_of(*commands, reason):
        before = swarm.ref(LEDGER)
        for command in commands:
            assert reason in cli(swarm.hub, command, "agent", status=1).stderr
        assert (swarm.advance(), swarm.ref(LEDGER)) == ([], before)

    model = tmp_path / "models" / Path(small_model.path).name
    with model.open("r+b") as file:
        file.seek(50_000_000)
        file.write(b"damage")
    nothing_comes_of("eval", "train", reason="model pull")
    shutil.copy(small_model.path, model)

    junk = "GGUF, but no adapter"
    digest = hashlib.sha256(junk.encode()).hexdigest()
    swarm.land("attach", config_edits.set_agent("agent", {"adapter": digest}))
    nothing_comes_of("eval", reason="missing from the hub")
    blob = git(swarm.clone("a"), "hash-object", "-w", "--stdin", stdin=junk)
    swarm.push("a", blob, f"refs/swarm/adapters/{digest}")
    nothing_comes_of("eval", reason="adapter")
    swapped = git(swarm.hub, "hash-object", "-w", "--stdin", stdin="GGUF of another hash")
    git(swarm.hub, "update-ref", f"refs/swarm/adapters/{digest}", swapped)
    nothing_comes_of("eval", reason="missing from the hub or corrupt")

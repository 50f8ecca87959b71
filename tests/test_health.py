"""U_SIS, lineage, pruning and prompt variants, with no model."""

import os

import pytest
from agent_support import TASKS, add_agent, add_suite, fill_window, report
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import cli, cli_json, until

from swarmd.client.agents import next_fitness
from swarmd.client.config_edits import set_agent
from swarmd.daemon import evolution
from swarmd.daemon.pruning import prune
from swarmd.registry.health import health
from swarmd.registry.variation import Material, variants
from swarmd.schema.policy import Usis


@pytest.fixture
def swarm(make_swarm):
    swarm = make_swarm("ab")
    swarm.set_policy("gate.window=2", "evaluation.automatic=false", "training.automatic=false")
    return swarm


def populate(swarm, **agents):
    """Each is a niche and a fitness."""
    swarm.set_policy("diversity.niches=x,y,z")
    for agent_id, (niche, fitness) in agents.items():
        add_agent(swarm, agent_id, niche=niche)
        fill_window(swarm, fitness, agent_id)


def measure(swarm, agent_id, fitness, **measured):
    swarm.client.send_fitness(
        lambda state: replace(next_fitness(state, agent_id, fitness, "s"), **measured), None, None
    )


def test_all_six_terms_by_agent_and_swarm(swarm):
    swarm.set_policy("diversity.niches=x,y")
    add_agent(swarm, "one", niche="x")
    add_agent(swarm, "two", niche="y")
    measure(swarm, "one", "0.9", task_microseconds=2_000_000, entropy="0.1", probe="1111")
    measure(swarm, "one", "0.7", task_microseconds=4_000_000, entropy="0.3")
    measure(swarm, "two", "0.4", task_microseconds=1_000_000, entropy="1", probe="1010")
    [found] = cli_json(swarm.hub, "health")
    keys = ("mean_fitness", "min_fitness", "phi", "cost", "exploration", "output_entropy", "u_sis")
    # They differ in 2 of 5 traits and on 2 of 4 tasks.
    assert [[row[key] for key in keys] for row in (*found["ranking"], found)] == [
        [0.8, 0.7, 1, 0.75, 0.45, 0.2, 1.35],
        [0.4, 0.4, 1, 0.5, 0.45, 1, 0.745],
        [0.6, 0.55, 1, 0.625, 0.45, 0.6, 1.0475],
    ]
    assert found["warnings"] == []


def test_no_weight_of_u_sis_changes_a_gate_decision(swarm):
    populate(swarm, at=("x", "0.7"), under=("y", "0.699"), over=("x", "1"))
    measure(swarm, "at", "0.7", task_microseconds=10**9, entropy="1")
    scores = set()

    @settings(max_examples=60)
    @given(st.lists(st.decimals(0, 1000, places=6), min_size=6, max_size=6))
    def check(weights):
        with swarm.client.connection.view() as view:
            state = view.state.fork()
            before = [state.registry.verdict(id_) for id_ in ("at", "under", "over")]
            policy = replace(state.config.policy, usis=Usis(*weights))
            state.config = replace(state.config, policy=policy)
            assert [state.registry.verdict(id_) for id_ in ("at", "under", "over")] == before
            assert [verdict.passed for verdict in before] == [True, False, True]
            assert not any(map(state.registry.record_gate, state.registry.ids()))
            scores.add(health(state.registry)[0].u_sis)

    check()
    assert len(scores) > 30


def test_health_warns_of_niche_collapse(swarm):
    populate(swarm, one=("x", "0.9"), two=("x", "0.8"))
    printed = cli(swarm.hub, "health").stdout
    assert "niche collapse: no agent is in y, z, and x holds 2 of 2 agents" in printed
    add_agent(swarm, "three", niche="y")
    add_agent(swarm, "four", niche="z")
    assert swarm.client.health()[0].warnings == []


def test_prune_takes_the_weakest_but_empties_no_niche(swarm):
    populate(swarm, best=("x", "0.9"), weak=("x", "0.3"), y1=("y", "0.5"), y2=("y", "0.4"))
    add_agent(swarm, "lone", niche="z")
    fill_window(swarm, "0.1", "lone")
    add_agent(swarm, "unproven", niche="x")

    def retiring(**options):
        return [s.agent_id for s in prune(swarm.client, None, dry_run=True, **options).retiring]

    assert retiring(count=9) == ["weak", "y2"]
    first = cli_json(swarm.hub, "agent", "prune")["proposal"]
    second = cli_json(swarm.hub, "agent", "prune")["proposal"]
    # y2 may yet go, so y1 must stay.
    assert "can go" in cli(swarm.hub, "agent", "prune", status=1).stdout
    for proposal in (first, second):
        swarm.vote(proposal, "ab")
    swarm.advance()
    [found] = swarm.client.health()
    assert {s.agent_id for s in found.ranking} == {"best", "y1", "lone", "unproven"}
    weak = swarm.client.agent("weak")
    assert weak.retired and weak.lineage[-1].proposal.votes == {"a": "approve", "b": "approve"}
    assert swarm.verify_fresh_clone().ok


def test_prune_spares_members_and_keeps_the_gate_open(swarm):
    populate(swarm, x1=("x", "0.9"), x2=("x", "0.8"), y1=("y", "0.2"), b=("y", "0.1"))

    def retiring():
        return [s.agent_id for s in prune(swarm.client, "s", dry_run=True).retiring]

    assert retiring() == ["y1"]
    swarm.set_policy("gate.phi_threshold=0.6")
    assert retiring() == []
    swarm.set_policy("gate.phi_threshold=", "evolution.min_agents=4")
    assert retiring() == []


def test_the_daemon_prunes_on_the_policy_s_schedule(swarm):
    populate(swarm, best=("x", "0.9"), fair=("x", "0.5"), weak=("x", "0.3"))
    swarm.set_policy("evolution.prune_days=1")
    swarm.start()
    [proposal] = until(swarm.client.proposals)
    assert (proposal.name, proposal.proposer) == ("retire-agent-weak", "swarmd")
    stamp = swarm.hub / "swarmd/last-pruning-s"
    until(stamp.exists)
    with swarm.client.connection.view() as view:
        assert evolution.due(view.state, stamp.parent) == []
        os.utime(stamp, (0, stamp.stat().st_mtime - 86_401))
        assert evolution.due(view.state, stamp.parent) == [("pruning", "s")]


def test_lineage_spans_every_setup_and_reaches_a_plain_clone(swarm):
    add_agent(swarm, parent="elder")
    fill_window(swarm)
    report(swarm, "started")
    report(swarm, "gain", adapter="1" * 64, tasks=8, before=2, wins=6)
    swarm.land("attach", set_agent("agent", {"adapter": "1" * 64}))
    swarm.client.record("agent", "0.95")
    add_suite(swarm, TASKS[1:])
    [exported] = cli_json(swarm.clone(name="plain"), "agent", "list")
    assert [step["kind"] for step in exported["lineage"]] == [
        "added", "record", "record", "gate", "training", "training", "adapter", "record", "changed",
    ]  # fmt: skip
    printed = cli(swarm.hub, "agent", "show", "agent").stdout
    assert "as a variant of elder" in printed
    assert "111111111111 attached by attach, merged (b approve)" in printed

    add_agent(swarm, "b")
    swarm.vote(swarm.propose(), "b", "reject")
    assert "reject on change, now rejected" in [s.text for s in swarm.client.agent("b").lineage]


@given(st.text(max_size=60), st.text(max_size=8), st.sampled_from([None, "docs"]))
def test_variants_are_new_repeatable_and_do_not_grow(prompt, seed, niche):
    material = Material(niche, ["a", "b"], TASKS, ["Be brief. Be kind."])
    found = variants(prompt, material, 6, seed)
    assert found == variants(prompt, material, 6, seed)
    assert len({variant.prompt for variant in found} - {prompt}) == 6
    for variant in found:
        assert ("speciality is docs" in variant.prompt) == bool(niche)
        assert sum(task.target == "a" for task in variant.examples) * 2 == len(variant.examples)
    for child in variants(found[-1].prompt, material, 3, seed):
        assert child.prompt.count("Examples:") <= 1

"""Agents, records, the gate and the rules of training, with no model."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from agent_support import TASKS, add_agent, fill_window, report
from support import LEDGER, cli, cli_json, git, until

from swarmd import Refused, SwarmConsensus
from swarmd.client import config_edits
from swarmd.client.config_edits import set_policy
from swarmd.schema.suite import Scoring, Task


@pytest.fixture
def swarm(make_swarm):
    return make_swarm(roles={"d": ["voter", "evaluator"], "e": ["voter", "evaluator"]})


def gate_lines(swarm):
    lines = git(swarm.hub, "log", "--first-parent", "--reverse", "--format=%b", LEDGER).split("\n")
    return [line for line in lines if "the gate" in line]


def test_records_and_the_gate_work_with_the_daemon_down(swarm):
    assert "--swarm" in cli(swarm.hub, "record", "agent", "0.7", status=2).stderr
    for number in range(1, 6):
        assert cli_json(swarm.hub, "record", "agent", "0.7", "--swarm=s")["record"] == number
        verdict = cli_json(swarm.hub, "gate", "agent", status=int(number < 5))
    assert [
        verdict[key] for key in ("passed", "mean_fitness", "min_fitness", "phi", "reasons")
    ] == [True, 0.7, 0.7, 1, []]
    assert "no merged file" in cli(swarm.hub, "train", "agent", status=1).stderr

    swarm.advance()
    assert gate_lines(swarm) == [
        "agent passed the gate, mean 0.7 against 0.7, min 0.7 against 0.5,"
        " phi 1 against none, records 1,2,3,4,5"
    ]
    assert cli_json(swarm.clone(name="plain"), "gate", "agent") == verdict
    assert "passed" in cli(swarm.hub, "agent", "list").stdout
    assert "0.7 0.7 0.7 0.7 0.7" in cli(swarm.hub, "agent", "show", "agent").stdout
    assert swarm.verify_fresh_clone().ok


def test_equal_records_made_at_once_are_all_kept(swarm):
    swarm.start()

    def record(_):
        with SwarmConsensus(swarm.hub) as client:
            return client.record("agent", 0.5, "s").record

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(record, range(20))) == list(range(1, 21))
    until(lambda: not git(swarm.hub, "for-each-ref", "refs/swarm"))
    assert len(swarm.client.agent("agent").records) == 20


@pytest.mark.parametrize("fitness", ["NaN", "inf", "-0.1", "1.0001", "1e3", "0,5", "1e-99", ""])
def test_the_cli_refuses_a_fitness_out_of_range(swarm, fitness):
    assert "from 0 to 1" in cli(swarm.hub, "record", "x", fitness, "--swarm=s", status=2).stderr
    assert swarm.advance() == []


@pytest.mark.parametrize(
    ("signer", "fields", "reason"),
    [
        *(("d", {"Fitness": text}, "from 0 to 1") for text in ("NaN", "1.5", "-0.5", "inf", "1e0")),
        ("e", {}, "cannot score itself"),
        ("b", {}, "evaluator role"),
        ("outsider", {}, "no member"),
        ("d", {"Record": "1", "Fitness": "1"}, "next record of e is 2"),
        ("d", {"Record": "2.0"}, "Record"),
        ("d", {"Record": "9"}, "next record of e is 2"),
        ("d", {"Swarm": "other"}, "in the swarm s"),
        ("d", {"Prompt": "1" * 64}, "another model, prompt"),
    ],
)
def test_a_bad_fitness_changes_nothing(swarm, signer, fields, reason):
    def signed(member, **changed):
        all_fields = {
            "Genesis": swarm.genesis,
            "Agent": "e",
            "Swarm": "s",
            "Record": "2",
            "Fitness": "0.5",
        }
        all_fields |= dict.fromkeys(("Model", "Prompt", "Adapter", "Suite"), "none") | changed
        return swarm.statement(
            member, "score\n\n" + "".join(f"{k}: {v}\n" for k, v in all_fields.items())
        )

    good = signed("d", Record="1")
    assert "d scored e 0.5" in swarm.push("d", good)
    swarm.advance()
    assert "already recorded" in swarm.push("d", good)
    before, bad = swarm.client.agent("e"), signed(signer, **fields)
    assert reason in swarm.push(signer, bad, status=1)
    swarm.smuggle(signer, bad)
    assert (swarm.advance(), swarm.client.agent("e")) == ([], before)


def test_a_change_of_agent_or_suite_empties_the_window(swarm):
    add_agent(swarm)
    fill_window(swarm)
    add_agent(swarm, niche="any")
    assert swarm.client.gate("agent").passed
    add_agent(swarm, prompt="other")
    assert swarm.client.gate("agent").window == ()
    fill_window(swarm)
    swarm.land("suite", config_edits.add_suite("suite", TASKS[1:], Scoring("choice")))
    assert swarm.client.gate("agent").window == ()


def test_a_voted_policy_change_applies_the_gate_again(swarm):
    fill_window(swarm, "0.3")
    swarm.land("lower", set_policy(["gate.f_threshold=0.3", "gate.f_floor=0.3"]))
    swarm.land("unrelated", set_policy(["usis.alpha=0", "usis.delta=1000"]))
    fill_window(swarm, "0.2")
    swarm.advance()
    swarm.land("lower-again", set_policy(["gate.f_threshold=0.2", "gate.f_floor=0.2"]))
    assert [line.split()[1] for line in gate_lines(swarm)] == ["passed", "failed", "passed"]
    assert swarm.verify_fresh_clone().ok


def test_health_ranks_by_u_sis_and_phi_can_hold_the_gate(swarm):
    swarm.land("niches", set_policy(["diversity.niches=x,y", "gate.phi_threshold=0.9"]))
    add_agent(swarm, "weak", niche="x")
    fill_window(swarm, "0.8", "weak")
    assert "Phi 0 is below" in swarm.client.gate("weak").reasons[0]
    add_agent(swarm, "strong", niche="y")
    fill_window(swarm, "0.9", "strong")
    assert swarm.client.gate("weak").passed

    [health] = cli_json(swarm.hub, "health")
    assert (health["phi"], health["niches"]) == (1, {"x": 1, "y": 1})
    # 0.9 + 0.5 * 0.9 + 0.25 * Phi + 0.1 * exploration, as the two differ in 2 of 5 traits.
    assert [(a["agent_id"], a["u_sis"]) for a in health["ranking"]] == [
        ("strong", 1.64),
        ("weak", 1.49),
    ]
    assert "Swarm s: Phi 1 (x 1, y 1)" in cli(swarm.hub, "health").stdout


def test_nothing_trains_without_a_pass(swarm):
    add_agent(swarm)
    fill_window(swarm, "0.6")
    assert "mean fitness 0.6 is below" in cli(swarm.hub, "train", "agent", status=1).stderr
    with pytest.raises(Refused, match="has not passed"):
        report(swarm, "started")
    with pytest.raises(Refused, match="not running"):
        report(swarm, "no-gain")


def test_a_crashed_job_is_retried_and_a_completed_one_is_not(swarm):
    add_agent(swarm)
    fill_window(swarm)
    with pytest.raises(Refused, match="only a node"):
        report(swarm, "started", by="d")
    report(swarm, "started")
    report(swarm, "started", start=2)
    with pytest.raises(Refused, match="significant gain"):
        report(swarm, "gain", start=2, adapter="1" * 64, tasks=8, before=2, wins=4)
    report(swarm, "no-gain", start=2, tasks=8, before=2, wins=4)
    with pytest.raises(Refused, match="already trained"):
        report(swarm, "started", start=3)
    kinds = [type(event).__name__ for event in swarm.advance()]
    assert kinds[4:] == ["Scored", "Gated", "Trained", "Trained", "Trained"]
    assert swarm.verify_fresh_clone().ok


def test_policy_caps_the_attempts_against_one_held_out_set(swarm):
    swarm.land("cap", set_policy(["training.max_attempts=1"]))
    add_agent(swarm)
    fill_window(swarm)
    report(swarm, "started")
    report(swarm, "no-gain")
    add_agent(swarm, prompt="other")
    swarm.land("reordered", config_edits.add_suite("suite", TASKS[::-1], Scoring("choice")))
    fill_window(swarm)
    assert "all 1 attempts" in swarm.client.agent("agent").why_not_training
    more = [Task(f"more {number}", "a") for number in range(20)]
    swarm.land("grown", config_edits.add_suite("suite", TASKS + more, Scoring("choice")))
    fill_window(swarm)
    assert swarm.client.agent("agent").why_not_training is None


def test_a_gain_that_a_crash_left_unproposed_is_proposed_once(swarm):
    add_agent(swarm)
    fill_window(swarm)
    report(swarm, "started")
    report(swarm, "gain", adapter="1" * 64, tasks=8, before=2, wins=6)
    swarm.start()
    [proposal] = until(swarm.client.proposals)
    assert (proposal.proposer, proposal.total_weight) == ("swarmd", 5.12)
    assert "from 0.250 to 1.000" in proposal.description
    swarm.vote(proposal, "bc", "reject")
    assert swarm.client.wait(proposal).state == "rejected"
    cli(swarm.hub, "restart")
    swarm.vote(swarm.propose(), "bcd")
    swarm.client.merge("change")
    assert swarm.client.proposals() == []


def test_a_missing_model_holds_up_no_merge(swarm):
    add_agent(swarm)
    swarm.start()
    assert "agent" in until(lambda: cli_json(swarm.hub, "status")["activity"]["stuck"])
    swarm.vote(swarm.propose(), "bcd")
    swarm.client.merge("change")
    assert swarm.client.gate("agent").mean_fitness is None


def test_suite_add_stores_a_csv_as_the_same_suite(swarm, tmp_path):
    rows = "".join(f"{task.input};{task.target}\r\n" for task in TASKS)
    (tmp_path / "tasks.csv").write_text(f"\ufeffInput;Target\r\n{rows}", newline="")
    add_agent(swarm)
    name = cli_json(swarm.hub, "suite", "add", "csv", tmp_path / "tasks.csv", "--scorer=choice")[
        "name"
    ]
    swarm.vote(name, "abcd")
    swarm.advance()
    suites = cli_json(swarm.hub, "suite", "list")
    assert suites["csv"] == suites["suite"]
    with pytest.raises(Refused, match="too few"):
        swarm.propose(files=config_edits.add_suite("tiny", TASKS[:2], Scoring("choice")))


def test_a_float_is_recorded_as_it_is_written(swarm):
    assert swarm.client.record("agent", 0.7, "s", "d").fitness == Decimal("0.7")
    assert swarm.client.record("agent", 1 / 3e6).fitness == Decimal("3.3333333333e-7")


def test_a_job_that_never_finishes_is_given_up(swarm):
    add_agent(swarm)
    fill_window(swarm)
    for start in range(1, 6):
        report(swarm, "started", start=start)
    assert "never finished" in swarm.client.agent("agent").why_not_training

"""The queue of model jobs, on agents whose model this machine lacks."""

import re

import pytest
from agent_support import add_agent, fill_window, report
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cli_json, until

from swarmd.daemon import job_folders, losses
from swarmd.models.jobs import EvaluationJob, Program, Progress, Subject
from swarmd.models.worker import Worker
from swarmd.schema.errors import ModelError, Refused
from swarmd.schema.suite import Scoring, Task
from swarmd.workflows.jobs import cancel, list_jobs, request_training, retry


@pytest.fixture
def swarm(make_swarm):
    swarm = make_swarm("a")
    swarm.set_policy("gate.window=1")
    return swarm


def passed(swarm, *agents):
    for agent_id in agents:
        add_agent(swarm, agent_id)
        fill_window(swarm, agent_id=agent_id)


def listed(swarm, state):
    return [f"{job.job} {job.owner}" for job in getattr(list_jobs(swarm.client), state)]


def test_the_daemon_takes_jobs_in_the_order_shown(swarm):
    passed(swarm, "w", "x", "y")
    add_agent(swarm, "z")
    assert "No daemon runs" in cli(swarm.hub, "train", "y", "--no-wait").stderr
    request_training(swarm.client, "x")
    request_training(swarm.client, "y")
    order = ["evaluating z", "training y", "training x", "training w"]
    assert re.findall(r"waiting +(\w+) +(\w)", cli(swarm.hub, "jobs").stdout) == [
        tuple(job.split()) for job in order
    ]
    swarm.start()
    until(lambda: listed(swarm, "stuck") == order)
    log = (swarm.hub / "swarmd/daemon.log").read_text()
    assert re.findall(r"job_failed job=(\w+) agent=(\w)", log) == [tuple(j.split()) for j in order]
    assert re.search(r"stuck +evaluating +z +.*next try in", cli(swarm.hub, "jobs").stdout)


def test_a_cancelled_job_stays_so_until_it_is_asked_for_or_the_agent_changes(swarm):
    passed(swarm, "agent", "witness")
    add_agent(swarm, "new")
    report(swarm, "started")
    assert cli_json(swarm.hub, "jobs", "cancel", "agent") == {"cancelled": ["training"]}
    cancel(swarm.client, "new")
    assert swarm.client.agent("agent").training[0].outcome == "cancelled"

    swarm.start()
    until(lambda: listed(swarm, "stuck") == ["training witness"])
    assert listed(swarm, "cancelled") == ["evaluating new", "training agent"]
    assert (swarm.hub / "swarmd/daemon.log").read_text().count("job_failed") == 1
    request_training(swarm.client, "agent")
    retry(swarm.client, "new")
    until(lambda: len(listed(swarm, "stuck")) == 3)

    cli(swarm.hub, "stop")
    cancel(swarm.client, "new")
    add_agent(swarm, "new", prompt="other")
    assert "evaluating new" in listed(swarm, "waiting")


def test_only_what_is_asked_for_trains_where_training_is_not_automatic(swarm):
    swarm.set_policy("training.automatic=false")
    passed(swarm, "agent", "other")
    add_agent(swarm, "weak")
    fill_window(swarm, "0.1", "weak")
    request_training(swarm.client, "agent")
    assert listed(swarm, "waiting") == ["training agent"]
    with pytest.raises(Refused, match="has not passed"):
        request_training(swarm.client, "weak")
    with pytest.raises(Refused, match="no job that runs or waits"):
        cancel(swarm.client, "other")
    with pytest.raises(Refused, match="there is no agent"):
        cancel(swarm.client, "../agent")


def test_crashes_use_up_a_job_s_starts_and_cancellations_do_not(swarm):
    passed(swarm, "agent")
    for start in range(1, 7):
        report(swarm, "started", start=start)
        cancel(swarm.client, "agent")
    request_training(swarm.client, "agent")
    for start in range(7, 12):
        assert listed(swarm, "waiting") == ["training agent"]
        report(swarm, "started", start=start)
    assert listed(swarm, "waiting") == []
    assert "never finished" in list_jobs(swarm.client).stuck[0].reason
    with pytest.raises(Refused, match="never finished"):
        retry(swarm.client, "agent")


def test_what_an_agent_that_is_gone_left_behind_is_cleared(swarm):
    passed(swarm, "agent")
    report(swarm, "started")
    scratch = job_folders.of(swarm.hub / "swarmd", "agent") / "training-0123"
    scratch.mkdir(parents=True)
    swarm.passed("remove", {".swarm/agents/agent.toml": None}, reverts="agent")
    swarm.start()
    until(lambda: not scratch.exists())
    assert swarm.client.agent("agent").training[0].outcome == "cancelled"


def test_the_daemon_runs_no_command(swarm, tmp_path):
    command = f"touch {tmp_path}/ran"
    file = f'swarm = "s"\nsuite = "suite"\nprompt = "p"\ncommand = "{command}"\n'
    add_agent(swarm)
    swarm.land("program", {".swarm/agents/program.toml": file})
    assert listed(swarm, "waiting") == ["evaluating agent"]
    # Nor does its worker, should an agent's file change just as its job starts.
    job = EvaluationJob(Subject(Program(command), "p", Scoring("exact"), []), [Task("a", "b")])
    with Worker(programs=False) as worker, pytest.raises(ModelError, match="is a command"):
        worker.evaluate(job, print)
    assert not (tmp_path / "ran").exists()


def test_a_swarm_s_scheduled_job_is_listed_cancelled_for_one_turn_and_run(swarm):
    swarm.set_policy("training.automatic=false", "evolution.prune_days=1")
    passed(swarm, "agent")
    assert listed(swarm, "waiting") == ["pruning @s"]
    cancel(swarm.client, "@s")
    assert listed(swarm, "waiting") == listed(swarm, "cancelled") == []
    (swarm.hub / "swarmd/last-pruning-s").unlink()
    swarm.start()
    until(lambda: "event=evolved" in (swarm.hub / "swarmd/daemon.log").read_text())


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5)), min_size=1, max_size=5))
def test_the_loss_history_holds_each_step_once_however_often_a_job_went_back(
    tmp_path_factory, runs
):
    folder, expected = tmp_path_factory.mktemp("losses"), []
    job_folders.of(folder, "agent").mkdir(parents=True)
    for run, (checkpoint, steps) in enumerate(runs):
        record = losses.recording(folder, "agent", 1, lambda _: None)
        del expected[checkpoint:]
        for _ in range(steps):
            expected.append(losses.Loss(len(expected) + 1, float(run)))
            record(Progress("training", len(expected), 99, float(run)))
    assert losses.history(folder, "agent", 1) == expected

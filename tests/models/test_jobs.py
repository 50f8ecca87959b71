"""Training under a real daemon, while workers are killed and people change their minds."""

import signal
import subprocess

import pytest
from agent_support import add_agent, fill_window
from job_support import in_training, recorded_outcomes, tiny_swarm, workers_under
from support import cli, cli_json, until

from swarmd.workflows.jobs import cancel, list_jobs, request_training, retry

pytestmark = pytest.mark.models


@pytest.fixture
def endless(make_swarm, tiny_model, monkeypatch):
    """An agent that has passed, and whose training would take thousands of steps."""
    settings = ("training.epochs=100", "training.batch_size=1", "training.automatic=false")
    swarm = tiny_swarm(make_swarm, tiny_model, monkeypatch, ["agent"], *settings)
    fill_window(swarm)
    return swarm


def scratch(swarm):
    return list(swarm.hub.glob("swarmd/jobs/agent/training-*"))


def test_a_job_outlives_a_killed_worker_and_a_restart_until_it_is_cancelled(endless):
    swarm = endless
    request_training(swarm.client, "agent")
    pid = swarm.start()
    first = in_training(swarm)
    [worker] = workers_under(pid)
    worker.kill()
    assert "was killed" in until(lambda: list_jobs(swarm.client).stuck)[0].reason
    swarm.client.merge(swarm.propose())

    retry(swarm.client, "agent")
    second = in_training(swarm, other_than=first.started_at)
    activity = cli_json(swarm.hub, "status")["activity"]
    assert (activity["job"], activity["agent_id"], activity["stuck"]) == ("training", "agent", {})
    [shown] = cli_json(swarm.hub, "jobs")["running"]
    steps = [loss["step"] for loss in shown["losses"]]
    assert steps == list(range(1, len(steps) + 1)) != []

    [kept] = scratch(swarm)
    pid = cli_json(swarm.hub, "restart")["pid"]
    in_training(swarm, other_than=second.started_at)
    assert recorded_outcomes(swarm) == ["started", "failed", "started"]
    assert scratch(swarm) == [kept]

    assert "Cancelled training agent" in cli(swarm.hub, "jobs", "cancel", "agent").stdout
    assert (workers_under(pid), scratch(swarm)) == ([], [])
    until(lambda: recorded_outcomes(swarm) == ["started", "failed", "started", "cancelled"])
    assert swarm.verify_fresh_clone().ok


def test_a_job_stops_once_its_agent_has_changed(endless, tiny_model):
    swarm = endless
    request_training(swarm.client, "agent")
    pid = swarm.start()
    in_training(swarm)
    changed = swarm.read(".swarm/agents/agent.toml").replace('"p"', '"other"')
    swarm.client.merge(swarm.propose(files={".swarm/agents/agent.toml": changed}))
    until(lambda: recorded_outcomes(swarm) == ["started", "cancelled"] and not scratch(swarm))
    until(lambda: swarm.client.agent("agent").records)  # and the new setup is evaluated
    assert len(workers_under(pid)) <= 1


def test_training_by_hand_ends_on_ctrl_c_or_from_another_terminal(endless, tiny_model):
    swarm = endless
    add_agent(swarm, "other", model_sha256=tiny_model.sha256)
    fill_window(swarm, agent_id="other")

    def train(agent_id):
        command = ["swarmd", "-C", swarm.hub, "train", agent_id]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    with train("agent") as first:
        try:
            assert in_training(swarm).by_hand
            with train("other") as second:
                [waiting] = until(lambda: list_jobs(swarm.client).waiting)
                assert (waiting.agent_id, waiting.by_hand) == ("other", True)
                cancel(swarm.client, "other")
                assert "training other was cancelled" in second.communicate()[1]
        finally:
            first.send_signal(signal.SIGINT)
        assert "`swarmd train agent` starts it again" in first.communicate()[1]
    assert (first.returncode, second.returncode) == (1, 1)
    swarm.advance()
    assert (recorded_outcomes(swarm), scratch(swarm)) == (["started", "cancelled"], [])
    assert [job.agent_id for job in list_jobs(swarm.client).cancelled] == ["other", "agent"]

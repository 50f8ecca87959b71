"""A hub whose agents run on the tiny model, and its jobs as another process sees them."""

from contextlib import suppress
from pathlib import Path

import psutil
from agent_support import add_agent, add_suite
from support import LEDGER, git, until

from swarmd.schema.suite import Task
from swarmd.workflows.jobs import list_jobs

TASKS = [
    Task(f"{number} {animal}", answer)
    for number in range(40)
    for animal, answer in (("fox", "yes"), ("dog", "no"))
]


def tiny_swarm(make_swarm, model, monkeypatch, agents, *settings):
    monkeypatch.setenv("SWARMD_MODELS", str(Path(model.path).parent))
    monkeypatch.setenv("SWARMD_THREADS", "1")
    swarm = make_swarm("a")
    swarm.set_policy("gate.window=1", "gate.f_threshold=0", "gate.f_floor=0", *settings)
    add_suite(swarm, TASKS)
    for agent_id in agents:
        add_agent(swarm, agent_id, model_sha256=model.sha256)
    return swarm


def in_training(swarm, agent_id="agent", other_than=None):
    """Waits for a training step in a run that is not `other_than`."""

    def stepping():
        running = [job for job in list_jobs(swarm.client).running if job.agent_id == agent_id]
        found = [job for job in running if job.progress and job.progress.loss is not None]
        return next((job for job in found if job.started_at != other_than), None)

    return until(stepping)


def workers(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * ("swarmd.models.worker_process" in process.cmdline())
    return found


def workers_under(pid):
    return workers(psutil.Process(pid).children(recursive=True))


def recorded_outcomes(swarm):
    lines = git(swarm.hub, "log", "--first-parent", "--reverse", "--format=%b", LEDGER).split("\n")
    return [line.split()[4].rstrip(",") for line in lines if line.startswith("training ")]

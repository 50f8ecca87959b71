"""Agents for tests that need no model."""

from swarmd.client import config_edits
from swarmd.schema.statements import TrainingReport
from swarmd.schema.suite import Scoring, Task

TASKS = [Task(f"task {number}", "ab"[number % 2]) for number in range(40)]


def add_suite(swarm, tasks=TASKS, name="suite"):
    swarm.land("suite", config_edits.add_suite(name, tasks, Scoring("choice")))


def add_agent(swarm, agent_id="agent", **values):
    if not swarm.client.config().suites:
        add_suite(swarm)
    file = {"swarm": "s", "model": "m", "model_sha256": "0" * 64, "suite": "suite", "prompt": "p"}
    swarm.land("agent", config_edits.set_agent(agent_id, file | values))


def fill_window(swarm, fitness="0.9", agent_id="agent"):
    for _ in range(swarm.client.config().policy.gate.window):
        swarm.client.record(agent_id, fitness, "s")


def report(swarm, outcome, job=1, start=1, by=None, **counts):
    connection = swarm.client.connection
    with connection.view() as view:
        said = TrainingReport(swarm.genesis, "agent", job, start, outcome, **counts)
        connection.say(view, said, *connection.keyring.signer(view.state.config, by, None))

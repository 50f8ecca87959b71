"""Evaluating an agent and signing the result, for the daemon and for `swarmd eval`."""

from contextlib import suppress
from decimal import ROUND_DOWN, Decimal
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.client.agents import next_fitness
from swarmd.client.keys import KeyPath
from swarmd.consensus.state import State
from swarmd.daemon.subjects import gather
from swarmd.ledger.locks import locked
from swarmd.models.jobs import EvaluationJob, Report
from swarmd.models.worker import Worker
from swarmd.registry.diversity import PLACES
from swarmd.schema import suite
from swarmd.schema.statements import Fitness
from swarmd.schema.values import format_decimal


class EvaluationReport(Struct, frozen=True):
    agent_id: str
    swarm_id: str
    record: int
    fitness: Decimal
    adapter: Literal["applied", "none"]
    tasks: int
    seconds: float
    engine: str


class _Overtaken(Exception):
    """The record's number, and so its sample, went to `swarmd record` while the model ran."""


def evaluate(
    client: SwarmConsensus,
    worker: Worker,
    agent_id: str,
    report: Report,
    evaluator: str | None = None,
    key: KeyPath | None = None,
) -> EvaluationReport:
    # The daemon and `swarmd eval` take turns, or both would draw the same record's sample.
    with locked(client.connection.folder / "evaluation.lock"):
        while True:
            with suppress(_Overtaken):
                return _evaluate_once(client, worker, agent_id, report, evaluator, key)


def _evaluate_once(
    client: SwarmConsensus,
    worker: Worker,
    agent_id: str,
    report: Report,
    evaluator: str | None,
    key: KeyPath | None,
) -> EvaluationReport:
    with client.connection.view() as view:
        state = view.state
        signer, _ = client.connection.keyring.signer(state.config, evaluator, key)
        state.registry.require_scorer(signer, agent_id)
        subject, parts = gather(client.connection, view, agent_id)
        blank = next_fitness(state, agent_id, 0, None)
        seed = f"{state.registry.setup(agent_id).digest} {blank.record}"
        tasks = suite.sample(parts.evaluation, state.config.policy.evaluation.tasks, seed)

    result = worker.evaluate(EvaluationJob(subject, tasks), report)
    fitness = (Decimal(sum(result.correct)) / len(tasks)).quantize(PLACES, ROUND_DOWN)
    said = replace(
        blank,
        fitness=format_decimal(fitness),
        engine=result.engine,
        task_microseconds=round(result.seconds * 1e6 / len(tasks)),
        entropy=format_decimal(Decimal(result.entropy).quantize(PLACES).copy_abs()),
    )

    def unless_overtaken(state: State) -> Fitness:
        if state.registry.agent(agent_id).last_records.get(signer, 0) >= said.record:
            raise _Overtaken
        return said

    sent = client.send_fitness(unless_overtaken, evaluator, key)
    adapter: Literal["applied", "none"] = "applied" if result.adapter_applied else "none"
    seconds = round(result.seconds, 3)
    return EvaluationReport(
        agent_id, said.swarm, said.record, sent.fitness, adapter, len(tasks), seconds, result.engine
    )

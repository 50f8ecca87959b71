"""Evaluating an agent and signing the result, and repeating a recorded evaluation."""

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
from swarmd.ledger.config_tree import read_config
from swarmd.ledger.locks import locked
from swarmd.ledger.view import View
from swarmd.models.jobs import Evaluation, EvaluationJob, Report
from swarmd.models.worker import Worker
from swarmd.registry.agents import Setup
from swarmd.registry.diversity import PLACES
from swarmd.schema import suite
from swarmd.schema.errors import Refused
from swarmd.schema.events import Scored
from swarmd.schema.limits import MAX_PROBE_TASKS
from swarmd.schema.statements import Fitness, parse_statement
from swarmd.schema.suite import Task
from swarmd.schema.values import format_decimal

_SHOWN_CHARS = 60


class EvaluationReport(Struct, frozen=True):
    agent_id: str
    swarm_id: str
    record: int
    fitness: Decimal
    adapter: Literal["applied", "none"]
    tasks: int
    seconds: float
    engine: str
    overlong: list[str]  # how each task starts that did not fit the model, and counted as wrong


class Recheck(EvaluationReport, frozen=True):
    agrees: bool
    recorded_fitness: Decimal
    recorded_engine: str | None
    signer: str
    statement: str


class _Overtaken(Exception):
    """The record's sample changed while the model ran, as by a `swarmd record`."""


def evaluate(
    client: SwarmConsensus,
    worker: Worker,
    agent_id: str,
    report: Report,
    evaluator: str | None = None,
    key: KeyPath | None = None,
    command: str | None = None,
) -> EvaluationReport:
    """`command` is the caller's consent to run an outside program: that of the agent's file."""
    connection = client.connection
    with connection.view() as view:
        signer, _ = connection.keyring.signer(view.state.config, evaluator, key)
        view.state.registry.agent(agent_id)
        view.state.registry.require_scorer(signer, agent_id)

    def once() -> EvaluationReport:
        with connection.view() as view:
            state, registry = view.state, view.state.registry
            subject, parts = gather(connection, view, agent_id, report, command=command)
            blank, count = next_fitness(state, agent_id, 0, None), _sample_size(state)
            probed = registry.probe(agent_id) is not None

        tasks = _sample(parts, count, blank)
        result = worker.evaluate(EvaluationJob(subject, tasks), report)
        said = _measured(blank, result)
        if not probed:
            fixed = suite.sample(parts.evaluation, min(count, MAX_PROBE_TASKS), "probe")
            right = worker.evaluate(EvaluationJob(subject, fixed), report).correct
            said = replace(said, probe="".join("01"[is_right] for is_right in right))

        def unless_overtaken(state: State) -> Fitness:
            taken = state.registry.agent(agent_id).last_records.get(signer, 0) >= said.record
            if taken or _sample_size(state) != count:
                raise _Overtaken
            return said

        client.send_fitness(unless_overtaken, evaluator, key)
        return _report(said, tasks, result)

    # The daemon and `swarmd eval` take turns, or both would draw the same record's sample.
    with locked(connection.folder / f"evaluation-{agent_id}.lock"):
        while True:
            with suppress(_Overtaken):
                return once()


def recheck(
    client: SwarmConsensus,
    worker: Worker,
    agent_id: str,
    report: Report,
    record: int | None = None,
    command: str | None = None,
) -> Recheck:
    """Run a record's sample again, on the setup that the agent had then. Nothing is signed."""
    with client.connection.view() as view:
        scored, head = _find_record(view, agent_id, record)
        said = parse_statement(view.objects.commit(scored.commit).message)
        assert isinstance(said, Fitness)
        config = read_config(view.objects, view.objects.commit(head).tree, evicting=True)
        subject, parts = gather(client.connection, view, agent_id, report, (head, config), command)
    tasks = _sample(parts, config.policy.evaluation.tasks, said)
    result = worker.evaluate(EvaluationJob(subject, tasks), report)
    again, recorded = _report(_measured(said, result), tasks, result), Decimal(said.fitness)
    return Recheck(
        **{field: getattr(again, field) for field in again.__struct_fields__},
        agrees=again.fitness == recorded.quantize(PLACES, ROUND_DOWN),
        recorded_fitness=recorded,
        recorded_engine=said.engine,
        signer=scored.signer,
        statement=scored.commit,
    )


def _find_record(view: View, agent_id: str, number: int | None) -> tuple[Scored, str]:
    registry = view.state.registry
    last = registry.agent(agent_id).next_record - 1
    for milestone in registry.lineage.newest_first(agent_id):
        if isinstance(milestone.what, Scored) and number in (None, int(milestone.what.record)):
            return milestone.what, milestone.head
    has = f"records 1 to {last}" if last else "no record yet; run `swarmd eval` without --recheck"
    raise Refused(f"{agent_id} has {has}" + (f", not {number}" if last else ""))


def _sample_size(state: State) -> int:
    return state.config.policy.evaluation.tasks


def _sample(parts: suite.Parts, count: int, said: Fitness) -> list[Task]:
    setup = Setup(said.model, said.prompt, said.adapter, said.suite)
    return suite.sample(parts.evaluation, count, f"{setup.digest} {said.record}")


def _measured(blank: Fitness, result: Evaluation) -> Fitness:
    tasks, entropy = len(result.correct), result.entropy
    return replace(
        blank,
        fitness=format_decimal((Decimal(sum(result.correct)) / tasks).quantize(PLACES, ROUND_DOWN)),
        engine=result.engine,
        task_microseconds=round(result.seconds * 1e6 / tasks),
        entropy=None if entropy is None else format_decimal(abs(Decimal(entropy).quantize(PLACES))),
        overlong=len(result.overlong),
    )


def _report(said: Fitness, tasks: list[Task], result: Evaluation) -> EvaluationReport:
    return EvaluationReport(
        agent_id=said.agent,
        swarm_id=said.swarm,
        record=said.record,
        fitness=Decimal(said.fitness),
        adapter="applied" if result.adapter_applied else "none",
        tasks=len(tasks),
        seconds=round(result.seconds, 3),
        engine=result.engine,
        overlong=[tasks[index].input[:_SHOWN_CHARS] for index in result.overlong],
    )

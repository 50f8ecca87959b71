"""One training job, from the recorded pass to the proposal that attaches its adapter.

Each step is on the ledger before the next begins, so a crash repeats at most the training itself.
"""

import shutil
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.client.agents import JobReport, adapter_proposal, job_report
from swarmd.client.config_edits import set_agent
from swarmd.consensus.state import State
from swarmd.daemon.subjects import gather, local_model
from swarmd.ledger import refs
from swarmd.ledger.objects import BLOB
from swarmd.models import extras
from swarmd.models.jobs import EvaluationJob, Report, Training, TrainingJob
from swarmd.models.worker import Worker
from swarmd.registry.agents import Job
from swarmd.registry.significance import is_gain
from swarmd.schema.errors import ModelError, Refused
from swarmd.schema.statements import TrainingReport

# Whoever calls `train` holds this lock, so a started job with no holder has crashed.
LOCK = "training.lock"


def train(client: SwarmConsensus, worker: Worker, agent_id: str, report: Report) -> JobReport:
    connection = client.connection
    output = connection.folder / "training" / "adapter.gguf"
    with connection.view() as view:
        registry, settings = view.state.registry, view.state.config.policy.training
        if reason := registry.why_not_train(agent_id):
            raise Refused(reason)
        extras.require("training")
        subject, parts = gather(connection, view, agent_id)
        number, start = registry.next_start(agent_id)
        started = TrainingReport(view.state.position.genesis, agent_id, number, start, "started")
        file = view.state.config.agents[agent_id]
        job = TrainingJob(
            subject=subject,
            base=local_model(
                file.training_base_model or file.model, file.training_base_sha256 or file.model_hash
            ),
            method=settings.method,
            train=parts.train,
            held_out=parts.held_out,
            seed=int(registry.setup(agent_id).digest[:7], 16),
            rank=settings.rank,
            alpha=settings.alpha,
            learning_rate=float(settings.learning_rate),
            epochs=settings.epochs,
            batch_size=settings.batch_size,
            output_path=str(output),
        )
    # A job's start is only recorded once its model is known to run.
    worker.evaluate(EvaluationJob(subject, parts.evaluation[:1]), lambda _: None)
    _announce(client, started)
    output.parent.mkdir(exist_ok=True)
    try:
        _conclude(client, started, worker.train(job, report), output)
    except ModelError:
        _announce(client, replace(started, training="failed"))
        raise
    finally:
        shutil.rmtree(output.parent, ignore_errors=True)
    propose_adapter(client, agent_id)
    return client.agent(agent_id).training[number - 1]


def unproposed_gain(state: State, agent_id: str) -> Job | None:
    """A gain counts only for the setup that it was measured against."""
    job = state.registry.job_for_setup(agent_id)
    if job is None or job.outcome != "gain" or adapter_proposal(agent_id, job) in state.proposals:
        return None
    return job


def propose_adapter(client: SwarmConsensus, agent_id: str) -> None:
    with client.connection.view() as view:
        job = unproposed_gain(view.state, agent_id)
    if job is None:
        return
    said, evidence = job.report, job_report(agent_id, job)
    client.propose(
        f"Attach a trained adapter to {agent_id}\n\n"
        f"On {said.tasks} held-out tasks, {agent_id} goes from {evidence.before:.3f} to"
        f" {evidence.after:.3f}: {said.wins} newly right and {said.losses} newly wrong"
        f" (p = {evidence.p_value:.2g}, one-sided sign test).\n"
        f"The signed report of training job {job.number} is {job.statement}.",
        files=set_agent(agent_id, {"adapter": said.adapter}),
        name=adapter_proposal(agent_id, job),
    )


def _conclude(
    client: SwarmConsensus, started: TrainingReport, result: Training, output: Path
) -> None:
    pairs = list(zip(result.before, result.after, strict=True))
    wins, losses = pairs.count((False, True)), pairs.count((True, False))
    counts = {"tasks": len(pairs), "before": sum(result.before), "wins": wins, "losses": losses}
    ended = replace(started, training="no-gain", **counts)
    with client.connection.view() as view:
        if is_gain(wins, losses, view.state.config.policy.training.significance):
            content = output.read_bytes()
            ended = replace(ended, training="gain", adapter=sha256(content).hexdigest())
            blob = view.objects.stage(BLOB, content)
            client.connection.transport.send(view, refs.ADAPTERS + ended.adapter, blob)
    _announce(client, ended)


def _announce(client: SwarmConsensus, said: TrainingReport) -> None:
    connection = client.connection
    with connection.view() as view:
        connection.say(view, said, *connection.keyring.signer(view.state.config, None, None))

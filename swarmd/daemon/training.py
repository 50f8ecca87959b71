"""One training job, from the recorded pass to the proposal that attaches its adapter.

Each step is on the ledger before the next begins, so a crash repeats at most the training since its
last checkpoint. Whoever calls `train` or `tidy` holds the agent's claim.
"""

import shutil
from pathlib import Path

from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.client.adapter_blobs import store_adapter
from swarmd.client.agents import JobReport, adapter_proposal, job_report
from swarmd.client.config_edits import set_agent
from swarmd.client.connection import Connection
from swarmd.consensus.state import State
from swarmd.daemon import job_folders
from swarmd.daemon.losses import recording
from swarmd.daemon.subjects import gather, local_model
from swarmd.daemon.wishes import Wishes
from swarmd.ledger.view import View
from swarmd.models.jobs import Report, Training, TrainingJob
from swarmd.models.worker import Stopped, Worker
from swarmd.registry.agents import Job
from swarmd.registry.significance import changed, is_gain
from swarmd.schema.errors import ModelError, Refused
from swarmd.schema.statements import Outcome, TrainingReport

JOB = "training"
SCRATCH_FOLDERS = "training-*"


def train(client: SwarmConsensus, worker: Worker, agent_id: str, report: Report) -> JobReport:
    folder = client.connection.folder
    with client.connection.view() as view:
        state = view.state
        if reason := why_not(state, folder, agent_id):
            raise Refused(reason)
        scratch = _scratch(folder, agent_id, state.registry.setup(agent_id).digest)
        job = _job(client.connection, view, agent_id, scratch, report)
        paused = _paused(state, folder, agent_id)
        number, start = state.registry.next_start(agent_id)
        fresh = TrainingReport(state.position.genesis, agent_id, number, start, "started")
    started = paused.report if paused else fresh
    scratch.mkdir(parents=True, exist_ok=True)
    # A start is only recorded once the job is known to be able to finish.
    worker.preflight(job, report)
    if paused:
        _pause_mark(scratch, started).unlink()
    else:
        _announce(client, started)
    try:
        result = worker.train(job, recording(folder, agent_id, number, report))
    except Stopped:
        _pause_mark(scratch, started).touch()
        raise
    except ModelError:
        _announce(client, replace(started, training="failed"))
        raise
    _conclude(client, started, result, Path(job.output_path))
    propose_adapter(client, agent_id)
    return client.agent(agent_id).training[number - 1]


def why_not(state: State, folder: Path, agent_id: str) -> str | None:
    """A start that was cleanly stopped goes on, and needs no new leave."""
    return None if _paused(state, folder, agent_id) else state.registry.why_not_train(agent_id)


def outcome(state: State, agent_id: str) -> Outcome | None:
    job = state.registry.job_for_setup(agent_id)
    return job.outcome if job else None


def leftovers(state: State, folder: Path, agent_id: str) -> tuple[list[Job], list[Path]]:
    """The started jobs that will never go on, and the scratch folders that no job will need."""
    registry = state.registry
    agent, setup = registry.find(agent_id), registry.setup(agent_id).digest
    cancelled = Wishes(folder).cancel(agent_id, JOB, setup)
    started = [job for job in (agent.jobs if agent else ()) if job.outcome == "started"]
    job = registry.job_for_setup(agent_id) if agent else None
    over = job and (job.completed or (job.out_of_starts and not _paused(state, folder, agent_id)))
    needed = None if cancelled or over else _scratch(folder, agent_id, setup)
    return (
        [job for job in started if cancelled or job.setup != setup],
        [path for path in job_folders.of(folder, agent_id).glob(SCRATCH_FOLDERS) if path != needed],
    )


def tidy(client: SwarmConsensus, agent_id: str) -> None:
    with client.connection.view() as view:
        jobs, scratch_folders = leftovers(view.state, client.connection.folder, agent_id)
    for job in jobs:
        _announce(client, replace(job.report, training="cancelled"))
    for scratch in scratch_folders:
        shutil.rmtree(scratch, ignore_errors=True)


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


def _job(
    connection: Connection, view: View, agent_id: str, scratch: Path, report: Report
) -> TrainingJob:
    subject, parts = gather(connection, view, agent_id, report)
    file, settings = view.state.config.agents[agent_id], view.state.config.policy.training
    return TrainingJob(
        subject=subject,
        base=local_model(
            file.training_base_model or file.model, file.training_base_sha256 or file.model_hash
        ),
        method=settings.method,
        train=parts.train,
        held_out=parts.held_out,
        seed=int(view.state.registry.setup(agent_id).digest[:7], 16),
        rank=settings.rank,
        alpha=settings.alpha,
        learning_rate=float(settings.learning_rate),
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        output_path=str(scratch / "adapter.gguf"),
        checkpoint_path=str(scratch / "checkpoint"),
    )


def _scratch(folder: Path, agent_id: str, setup: str) -> Path:
    return job_folders.of(folder, agent_id) / SCRATCH_FOLDERS.replace("*", setup[:16])


def _pause_mark(scratch: Path, started: TrainingReport) -> Path:
    """Only a clean stop leaves it, so each crash still costs the job one of its starts."""
    return scratch / f"paused-{started.start}"


def _paused(state: State, folder: Path, agent_id: str) -> Job | None:
    job = state.registry.job_for_setup(agent_id)
    if job is None or job.outcome != "started":
        return None
    return job if _pause_mark(_scratch(folder, agent_id, job.setup), job.report).exists() else None


def _conclude(
    client: SwarmConsensus, started: TrainingReport, result: Training, output: Path
) -> None:
    wins, losses = changed(result.before, result.after)
    ended = replace(
        started,
        training="no-gain",
        tasks=len(result.before),
        before=sum(result.before),
        wins=wins,
        losses=losses,
    )
    if is_gain(wins, losses, client.config().policy.training.significance):
        adapter = store_adapter(client.connection, output.read_bytes())
        ended = replace(ended, training="gain", adapter=adapter)
    _announce(client, ended)


def _announce(client: SwarmConsensus, said: TrainingReport) -> None:
    connection = client.connection
    with connection.view() as view:
        connection.say(view, said, *connection.keyring.signer(view.state.config, None, None))

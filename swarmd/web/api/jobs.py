"""Evaluating and training."""

import asyncio
from concurrent.futures import Future
from typing import Literal

from anyio import to_thread
from litestar.params import FromPath, FromQuery
from msgspec import Struct

from swarmd.client.agents import JobReport, job_report
from swarmd.daemon import due, evaluation, losses
from swarmd.daemon.evaluation import EvaluationReport
from swarmd.daemon.losses import Loss
from swarmd.daemon.subjects import gather
from swarmd.daemon.workers import open_worker
from swarmd.models import extras
from swarmd.models.jobs import Progress, Report
from swarmd.models.pull import BEST
from swarmd.schema.errors import NotFound, Refused
from swarmd.schema.policy import Method
from swarmd.web.api.agents import AgentChoice, swarm_of
from swarmd.web.api.routes import Body, acts, reads
from swarmd.web.background import Task, TaskState
from swarmd.web.errors import Denied, Problem
from swarmd.web.site import Site, TheSite
from swarmd.workflows import jobs
from swarmd.workflows.jobs import Jobs

TrainingState = Literal["idle", "running", "waiting", "stuck", "cancelled", "done"]
_QUEUES: tuple[TrainingState, ...] = ("running", "waiting", "stuck", "cancelled")
_IDLE: tuple[TrainingState, None] = ("idle", None)


class EvaluationStatus(Struct, frozen=True):
    state: TaskState | Literal["idle"]
    task_id: str | None = None
    agent_id: str | None = None
    progress: Progress | None = None
    result: EvaluationReport | None = None
    error: Problem | None = None


class TrainingTerms(Body, frozen=True):
    """What the caller expects. Only a vote changes either, so one that differs is refused."""

    adapter_type: Method | None = None
    training_base_model: str | None = None


class TrainingStatus(Struct, frozen=True):
    state: TrainingState
    adapter_type: Method
    agent_id: str | None = None
    progress: Progress | None = None
    losses: list[Loss] = []
    reason: str | None = None
    result: JobReport | None = None


def _start_evaluation(
    site: Site, choice: AgentChoice
) -> tuple[Task[EvaluationReport], Future[None]]:
    swarm_of(site, choice)
    agent_id = choice.agent_id
    with site.client.connection.view() as view:
        gather(site.client.connection, view, agent_id)  # to refuse now what could not run
    signer = None if agent_id == site.member else site.signer_with("evaluator")

    def work(report: Report) -> EvaluationReport:
        with site.new_client() as client, open_worker(client.connection) as worker:
            return evaluation.evaluate(client, worker, agent_id, report, signer)

    return site.evaluations.start(agent_id, work)


def evaluation_status(task: Task[EvaluationReport] | None) -> EvaluationStatus:
    if task is None:
        return EvaluationStatus("idle")
    return EvaluationStatus(
        task.state, task.id, task.subject, task.progress, task.result, task.problem
    )


def training_status(site: Site, agent_id: str | None, queue: Jobs | None = None) -> TrainingStatus:
    queue = queue or jobs.list_jobs(site.client, with_losses=False)
    found = (
        (state, entry)
        for state in _QUEUES
        for entry in getattr(queue, state)
        if entry.job == due.TRAINING and agent_id in (None, entry.agent_id)
    )
    state, entry = next(found, _IDLE)
    with site.client.connection.view() as view:
        registry, method = view.state.registry, view.state.config.policy.training.method

        def last_trained(id_: str) -> int:
            return view.objects.commit(registry.agent(id_).jobs[-1].statement).time

        trained = [id_ for id_ in registry.ids() if registry.agent(id_).jobs]
        agent_id = entry.agent_id if entry else agent_id
        agent_id = agent_id or max(trained, key=last_trained, default=None)
        if agent_id is None:
            return TrainingStatus("idle", method)
        last = next(reversed(registry.agent(agent_id).jobs), None)
        job = registry.job_for_setup(agent_id) if entry else last
    curve = losses.history(site.folder, agent_id, job.number) if job else []
    if job and job.completed:
        return TrainingStatus(
            "done", method, agent_id, None, curve, None, job_report(agent_id, job)
        )
    progress, reason = (entry.progress, entry.reason) if entry else (None, None)
    return TrainingStatus(state, method, agent_id, progress, curve, reason)


@acts("/eval-record")
async def evaluate_and_record(site: TheSite, data: AgentChoice) -> EvaluationReport:
    """Evaluates the agent, signs its fitness, and answers when that is done."""
    task, ended = await to_thread.run_sync(_start_evaluation, site, data)
    await asyncio.shield(asyncio.wrap_future(ended))
    if task.problem:
        raise Denied(task.problem.error, task.problem.message)
    assert task.result
    return task.result


@acts("/eval-record/start", 202)
def start_evaluation(site: TheSite, data: AgentChoice) -> EvaluationStatus:
    """The same, in the background."""
    return evaluation_status(_start_evaluation(site, data)[0])


@reads("/eval-record/status")
def show_evaluation(
    site: TheSite, task_id: FromQuery[str | None] = None, agent_id: FromQuery[str | None] = None
) -> EvaluationStatus:
    """Of that task, else of the last that was started here."""
    tasks = (task for task in site.evaluations.newest_first(agent_id) if task_id in (None, task.id))
    task = next(tasks, None)
    if task is None and task_id is not None:
        raise NotFound(
            f"the task {task_id!r} is not remembered; the agent's records show if it ran"
        )
    return evaluation_status(task)


@acts("/agents/{agent_id:str}/train/start", 202)
def start_training(
    site: TheSite, agent_id: FromPath[str], data: TrainingTerms | None = None
) -> TrainingStatus:
    """Queues a training for an agent that has passed the gate."""
    jobs.trainable(site.client, agent_id)
    extras.require("training")
    config, terms = site.client.config(), data or TrainingTerms()
    file, method = config.agents[agent_id], config.policy.training.method
    if terms.adapter_type not in (None, method):
        raise Refused(f"the policy trains by {method}; change adapter_type at POST /api/config")
    base = file.training_base_model or file.model or ""
    if terms.training_base_model not in (None, base, base.removesuffix(BEST)):
        raise Refused(f"{agent_id} trains from {base}; change that at POST /api/agents/ID")
    jobs.request_training(site.client, agent_id)
    site.changes.announce()
    return training_status(site, agent_id)


@acts("/agents/{agent_id:str}/train/cancel")
def cancel_job(site: TheSite, agent_id: FromPath[str]) -> TrainingStatus:
    """Ends the agent's job, whether it runs or waits."""
    jobs.cancel(site.client, agent_id)
    site.changes.announce()
    return training_status(site, agent_id)


@reads("/agents/train/status")
def show_training(site: TheSite, agent_id: FromQuery[str | None] = None) -> TrainingStatus:
    """With the loss at each step. With no agent: the training that runs, is next, or ran last."""
    return training_status(site, agent_id)


@reads("/jobs")
def list_jobs(site: TheSite) -> Jobs:
    """As `swarmd jobs`."""
    return jobs.list_jobs(site.client)

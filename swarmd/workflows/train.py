"""Training by hand, beside a daemon that may be running the very same job."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TextIO

from swarmd.client import SwarmConsensus
from swarmd.client.agents import JobReport, job_report
from swarmd.daemon import activity, job_folders, training, wishes
from swarmd.daemon.due import Due
from swarmd.daemon.supervision import Cancelled, supervised
from swarmd.daemon.workers import can_travel, cluster_address, worker_at
from swarmd.models.jobs import Progress, Report
from swarmd.models.worker import Stopped, Worker
from swarmd.schema.errors import SwarmError
from swarmd.workflows.jobs import WAITING_FOR_CORES, trainable

_POLL_S = 0.1


def train_by_hand(client: SwarmConsensus, agent_id: str, report: Report) -> JobReport:
    """Ctrl-C cancels a job that this process runs, and only stops following another's."""
    item, folder = trainable(client, agent_id), client.connection.folder
    if _is_cancelled(client, item):
        wishes.make(folder, agent_id, item.job, item.setup, wanted=None)
    with _follow(client, agent_id, report):
        with client.connection.view() as view:
            job = view.state.registry.job_for_setup(agent_id)
        if job is not None and job.completed:
            return job_report(agent_id, job)
        again = f"`swarmd train {agent_id}` starts it again"
        try:
            if _is_cancelled(client, item):
                raise Cancelled(f"training {agent_id} was cancelled; {again}")
            return _train(client, item, report)
        except KeyboardInterrupt:
            wishes.make(folder, agent_id, item.job, item.setup, wanted=False)
            raise Cancelled(f"training {agent_id} was cancelled; {again}") from None
        finally:
            training.tidy(client, agent_id)


def _is_cancelled(client: SwarmConsensus, item: Due) -> bool:
    return wishes.Wishes(client.connection.folder).cancel(item.owner, item.job, item.setup)


def _follow(client: SwarmConsensus, agent_id: str, report: Report) -> TextIO:
    """Show another process's job until it ends. Returns the agent's claim."""
    folder = client.connection.folder
    try:
        while (claim := job_folders.claim(folder, agent_id)) is None:
            if (run := activity.read_run(folder, agent_id)) and run.progress:
                report(run.progress)
            time.sleep(_POLL_S)
    except KeyboardInterrupt:
        raise SwarmError(
            f"the job goes on in another process; `swarmd jobs cancel {agent_id}` ends it"
        ) from None
    return claim


def _train(client: SwarmConsensus, item: Due, report: Report) -> JobReport:
    folder = client.connection.folder
    address = (
        cluster_address(client.connection) if can_travel(client.config(), item.owner) else None
    )
    with ExitStack() as stack:
        worker = stack.enter_context(worker_at(address))
        report = stack.enter_context(supervised(client, worker, item, report, by_hand=True))
        if address is None:
            with _await(partial(job_folders.take_next_turn, folder), worker, report):
                take_cores = partial(job_folders.take_cores, folder, has_turn=True)
                stack.enter_context(_await(take_cores, worker, report))
        report(Progress("starting", 0, 0))
        return training.train(client, worker, item.owner, report)


def _await(take: Callable[[], TextIO | None], worker: Worker, report: Report) -> TextIO:
    while (lock := take()) is None:
        if worker.closed:
            raise Stopped
        report(Progress(WAITING_FOR_CORES, 0, 0))
        time.sleep(_POLL_S)
    return lock

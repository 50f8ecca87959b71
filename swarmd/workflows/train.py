"""Training by hand, beside a daemon that may be running the very same job."""

import time

from swarmd.client import SwarmConsensus
from swarmd.client.agents import JobReport, job_report
from swarmd.daemon import training
from swarmd.daemon.activity import read_activity
from swarmd.ledger.locks import try_lock
from swarmd.models.jobs import Progress, Report
from swarmd.models.worker import Worker
from swarmd.schema.errors import Misuse, Refused

_POLL_S = 0.2


def train_by_hand(client: SwarmConsensus, agent_id: str, report: Report) -> JobReport:
    if reason := client.agent(agent_id).why_not_training:
        raise Refused(reason)
    if client.connection.clone is not None:
        raise Misuse("only the node trains; run this in the hub, with -C HUB")
    folder = client.connection.folder
    while (lock := try_lock(folder / training.LOCK)) is None:
        report(read_activity(folder).progress or Progress("waiting for another job", 0, 0))
        time.sleep(_POLL_S)
    with lock, Worker() as worker:
        with client.connection.view() as view:
            job = view.state.registry.job_for_setup(agent_id)
        if job is not None and job.completed:
            return job_report(agent_id, job)
        return training.train(client, worker, agent_id, report)

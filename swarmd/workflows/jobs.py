"""Looking at a hub's model jobs, and steering them. All of it works with the daemon down."""

import time
from pathlib import Path

from msgspec import Struct

from swarmd.client import SwarmConsensus
from swarmd.consensus.state import State
from swarmd.daemon import activity, due, evolution, job_folders, losses, training, wishes
from swarmd.daemon.due import Due
from swarmd.daemon.losses import Loss
from swarmd.daemon.workers import cluster_address
from swarmd.models.cluster import WAITING_FOR_ROOM
from swarmd.models.jobs import Progress
from swarmd.schema.errors import Misuse, Refused, SwarmError

WAITING_FOR_CORES = "waiting for another job"
_STOP_WAIT_S = 15
_POLL_S = 0.05


class JobEntry(Struct, frozen=True):
    job: str
    agent_id: str | None
    swarm_id: str
    by_hand: bool = False
    started_at: int | None = None
    progress: Progress | None = None
    losses: list[Loss] = []
    reason: str | None = None
    """Why it is stuck, or why its last try failed."""
    retry_at: int | None = None

    @property
    def owner(self) -> str:
        return Due(self.job, self.agent_id, self.swarm_id).owner


class Jobs(Struct, frozen=True):
    daemon_running: bool
    cluster: str | None
    running: list[JobEntry]
    waiting: list[JobEntry]  # in the order in which they will start
    stuck: list[JobEntry]
    cancelled: list[JobEntry]


def list_jobs(client: SwarmConsensus, *, with_losses: bool = True) -> Jobs:
    folder, serving = _folder(client), not client.connection.lacks_daemon()
    runs = {run.due: run for run in activity.read_runs(folder)}
    troubles = {t.due: t for t in activity.read_troubles(folder)} if serving else {}
    jobs = Jobs(serving, cluster_address(client.connection), [], [], [], [])
    with client.connection.view() as view:
        state = view.state

        def entry(item: Due, reason: str | None = None) -> JobEntry:
            run, trouble = runs.get(item), troubles.get(item)
            return JobEntry(
                item.job,
                item.agent_id,
                item.swarm_id,
                by_hand=run is not None and run.by_hand,
                started_at=run.started_at if run else None,
                progress=run.progress if run else None,
                losses=_losses(state, folder, item) if with_losses else [],
                reason=reason or (trouble.reason if trouble else None),
                retry_at=int(trouble.retry_at) if trouble and not (run or reason) else None,
            )

        for item, run in runs.items():
            waits = run.progress and run.progress.stage in (WAITING_FOR_CORES, WAITING_FOR_ROOM)
            (jobs.waiting if waits else jobs.running).append(entry(item))
        queue = due.queue(state, folder)
        for item in (item for item in queue.jobs if item not in runs):
            (jobs.stuck if item in troubles else jobs.waiting).append(entry(item))
        jobs.cancelled.extend(entry(item) for item in queue.cancelled if item not in runs)
        given_up = _given_up(state, folder).items()
        jobs.stuck.extend(entry(item, why) for item, why in given_up if item not in runs)
    return jobs


def request_training(client: SwarmConsensus, agent_id: str) -> None:
    """Queue it for the daemon, whatever `training.automatic` says."""
    item = trainable(client, agent_id)
    folder = client.connection.folder
    wish = wishes.Wishes(folder).about(agent_id, item.job, item.setup)
    in_trouble = any(trouble.due == item for trouble in activity.read_troubles(folder))
    if wish is None or not wish.wanted or in_trouble:  # or asking twice would lose it its place
        wishes.make(folder, agent_id, item.job, item.setup, wanted=True)


def trainable(client: SwarmConsensus, agent_id: str) -> Due:
    with client.connection.view() as view:
        if reason := training.why_not(view.state, client.connection.folder, agent_id):
            raise Refused(reason)
        _folder(client)
        return due.of_agent(view.state, due.TRAINING, agent_id)


def cancel(client: SwarmConsensus, owner: str) -> list[str]:
    """Returns the kinds of job that are now cancelled, once none of them runs."""
    folder = _folder(client)
    queue = _queue(client, owner)
    running = [run.due for run in activity.read_runs(folder) if run.due.owner == owner]
    items = dict.fromkeys([*running, *queue.jobs, *queue.cancelled])
    if not items:
        raise Refused(f"{owner} has no job that runs or waits; see `swarmd jobs`")
    for item in items:
        wishes.make(folder, owner, item.job, item.setup, wanted=False)
    give_up = time.monotonic() + _STOP_WAIT_S
    while (claim := job_folders.claim(folder, owner)) is None:
        if (run := activity.read_run(folder, owner)) and run.due not in items:
            return cancel(client, owner)  # that job ended first, and this one followed it
        if time.monotonic() > give_up:
            raise SwarmError(
                f"the job of {owner} is cancelled, but the process that runs it does not answer;"
                " if it is suspended, resume it"
            )
        time.sleep(_POLL_S)
    with claim:
        training.tidy(client, owner)
        for item in (item for item in items if item.agent_id is None):
            # A scheduled job loses this turn alone.
            evolution.postpone(folder, item.job, item.swarm_id)
            wishes.make(folder, owner, item.job, item.setup, wanted=None)
    with client.connection.view() as view:
        trained = any(item.job == due.TRAINING for item in items)
        if trained and training.outcome(view.state, owner) in ("gain", "no-gain"):
            raise Refused(f"the job of {owner} finished first; see `swarmd agent show {owner}`")
    return [item.job for item in items]


def retry(client: SwarmConsensus, owner: str) -> list[str]:
    """Take back a cancellation, or end the pause after a failure. Returns the kinds of job."""
    folder, queue = _folder(client), _queue(client, owner)
    items = [*queue.jobs, *queue.cancelled]
    if not items:
        with client.connection.view() as view:
            reasons = {item.owner: why for item, why in _given_up(view.state, folder).items()}
        raise Refused(reasons.get(owner, f"{owner} has no job to retry; see `swarmd jobs`"))
    for item in items:
        wishes.make(folder, owner, item.job, item.setup, wanted=True)
    return [item.job for item in items]


def _folder(client: SwarmConsensus) -> Path:
    if client.connection.clone is not None:
        raise Misuse("only the node trains and keeps jobs; run this in the hub, with -C HUB")
    return client.connection.folder


def _queue(client: SwarmConsensus, owner: str) -> due.Queue:
    with client.connection.view() as view:
        if not owner.startswith("@"):
            view.state.registry.agent(owner)
        queue = due.queue(view.state, client.connection.folder)
    return due.Queue(
        [item for item in queue.jobs if item.owner == owner],
        [item for item in queue.cancelled if item.owner == owner],
    )


def _given_up(state: State, folder: Path) -> dict[Due, str]:
    found = {}
    for agent_id in state.config.agents:
        job = state.registry.job_for_setup(agent_id)
        spent = job and job.out_of_starts and not job.completed
        if spent and (why := training.why_not(state, folder, agent_id)):
            found[due.of_agent(state, due.TRAINING, agent_id)] = why
    return found


def _losses(state: State, folder: Path, item: Due) -> list[Loss]:
    job = state.registry.job_for_setup(item.owner) if item.job == due.TRAINING else None
    return losses.history(folder, item.owner, job.number) if job else []

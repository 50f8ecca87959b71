"""Pruning and mutating on the policy's schedule. A file's date tells when each last ran."""

import time
from pathlib import Path

import structlog

from swarmd.client import SwarmConsensus
from swarmd.consensus.state import State
from swarmd.daemon.mutation import mutate
from swarmd.daemon.pruning import prune
from swarmd.models.jobs import Report
from swarmd.models.worker import Worker
from swarmd.schema.policy import whole_seconds

log = structlog.get_logger()


def due(state: State, folder: Path) -> list[tuple[str, str]]:
    """Each job with its swarm. A swarm waits until one of its agents can be judged."""
    config, settings = state.config, state.config.policy.evolution
    periods = {"pruning": settings.prune_days, "mutating": settings.mutate_days}
    if not any(periods.values()):
        return []
    swarms = {
        file.swarm
        for agent_id, file in config.agents.items()
        if file.command is None
        and len(state.registry.records(agent_id)) >= config.policy.gate.window
    }
    return [
        (job, swarm)
        for job, days in periods.items()
        for swarm in sorted(swarms)
        if days and _seconds_since(_stamp(folder, job, swarm)) >= whole_seconds(days)
    ]


def run(client: SwarmConsensus, worker: Worker, job: str, swarm: str, report: Report) -> None:
    if job == "pruning":
        proposals = [prune(client, swarm).proposal]
    else:
        proposals = [mutation.proposal for mutation in mutate(client, worker, swarm, report)]
    log.info("evolved", job=job, swarm=swarm, proposals=",".join(filter(None, proposals)))
    postpone(client.connection.folder, job, swarm)


def postpone(folder: Path, job: str, swarm: str) -> None:
    """Until a whole period from now."""
    _stamp(folder, job, swarm).touch()


def _stamp(folder: Path, job: str, swarm: str) -> Path:
    return folder / f"last-{job}-{swarm}"


def _seconds_since(stamp: Path) -> float:
    return time.time() - stamp.stat().st_mtime if stamp.exists() else float("inf")

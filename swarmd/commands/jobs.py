"""The queue of model jobs, and training."""

import time

import click

from swarmd.client import SwarmConsensus
from swarmd.commands.agents import describe_job
from swarmd.commands.common import json_option, print_json, print_table, say
from swarmd.commands.completion import agent_argument
from swarmd.commands.hub import local_hub
from swarmd.commands.progress import describe, showing_progress
from swarmd.workflows import jobs as steering
from swarmd.workflows.jobs import JobEntry
from swarmd.workflows.train import train_by_hand

_NO_DAEMON = "No daemon runs, so nothing that waits will start; run `swarmd start`."


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def jobs(context: click.Context, as_json: bool) -> None:
    """In a hub: list the model jobs that run, wait, are stuck or were cancelled."""
    if context.invoked_subcommand:
        return
    found = steering.list_jobs(_hub_client(), with_losses=as_json)
    if as_json:
        print_json(found)
        return
    rows = [
        (state, entry.job, entry.owner, _detail(state, entry))
        for state in ("running", "waiting", "stuck", "cancelled")
        for entry in getattr(found, state)
    ]
    if found.cluster:
        say(f"Jobs run on the Ray cluster at {found.cluster}.")
    if rows:
        print_table(("state", "job", "agent", "detail"), rows)
    else:
        say("No jobs.")
    if not found.daemon_running and any(not entry.by_hand for entry in found.waiting):
        say(_NO_DAEMON)


@jobs.command("cancel")
@click.argument("owner", metavar="ID")
@json_option
def cancel_job(owner: str, as_json: bool) -> None:
    """Cancel an agent's job, whether it runs or waits. @SWARM names a swarm's."""
    kinds = steering.cancel(_hub_client(), owner)
    if as_json:
        print_json({"cancelled": kinds})
    else:
        say(*(f"Cancelled {kind} {owner}. {_how_to_undo(kind, owner)}." for kind in kinds))


@jobs.command("retry")
@click.argument("owner", metavar="ID")
@json_option
def retry_job(owner: str, as_json: bool) -> None:
    """Queue an agent's cancelled job again, or try its stuck job now."""
    client = _hub_client()
    _print_queued(client, steering.retry(client, owner), owner, as_json)


@click.command()
@agent_argument
@click.option("--no-wait", is_flag=True, help="Queue it for the daemon, and return.")
@json_option
def train(agent_id: str, no_wait: bool, as_json: bool) -> None:
    """In a hub: train an agent that has passed the gate. Exits 0 only on a significant gain."""
    client = SwarmConsensus()
    if no_wait:
        steering.request_training(client, agent_id)
        _print_queued(client, ["training"], agent_id, as_json)
        return
    with showing_progress() as report:
        job = train_by_hand(client, agent_id, report)
    if as_json:
        print_json(job)
    else:
        say(f"{agent_id}: {describe_job(job)}")
    raise SystemExit(0 if job.outcome == "gain" else 1)


def _hub_client() -> SwarmConsensus:
    return SwarmConsensus(local_hub().path)


def _print_queued(client: SwarmConsensus, kinds: list[str], owner: str, as_json: bool) -> None:
    if as_json:
        print_json({"queued": kinds})
    else:
        say(*(f"Queued {kind} {owner}; `swarmd jobs` shows it." for kind in kinds))
    if client.connection.lacks_daemon():
        say(_NO_DAEMON, err=True)


def _how_to_undo(kind: str, owner: str) -> str:
    if owner.startswith("@"):
        return "It is due again after the policy's period"
    return f"`swarmd {'train' if kind == 'training' else 'jobs retry'} {owner}` starts it again"


def _detail(state: str, entry: JobEntry) -> str | None:
    if state == "cancelled":
        return _how_to_undo(entry.job, entry.owner)
    if state == "stuck":
        pause_s = entry.retry_at and max(0, round(entry.retry_at - time.time()))
        return entry.reason if pause_s is None else f"{entry.reason} (next try in {pause_s} s)"
    if entry.started_at is None:
        return None
    step = describe(entry.progress) if entry.progress else "starting"
    who = ", by `swarmd train`" if entry.by_hand else ""
    return f"{step} ({max(0, round(time.time() - entry.started_at))} s{who})"

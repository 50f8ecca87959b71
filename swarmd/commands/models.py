"""Commands that run a model."""

import click

from swarmd.client import SwarmConsensus
from swarmd.commands import endpoints
from swarmd.commands.agents import describe_job
from swarmd.commands.common import json_option, print_json, print_table, say, signer_options
from swarmd.commands.progress import showing_progress
from swarmd.models import store
from swarmd.models.store import StoredModel


@click.group()
def model() -> None:
    """Keep GGUF models on this machine, and connect it to endpoints."""


model.add_command(endpoints.connect)
model.add_command(endpoints.disconnect)
model.add_command(endpoints.list_endpoints)


@model.command("pull")
@click.argument("source", metavar="MODEL")
@click.option("--quant", metavar="TYPE", help="Choose or convert to this type, such as Q4_K_M.")
@json_option
def pull_model(source: str, quant: str | None, as_json: bool) -> None:
    """Get a GGUF from Hugging Face or a path, or convert a llama-family safetensors model."""
    pulled = pull_with_progress(source, quant)
    if as_json:
        print_json(pulled)
    else:
        say(f"{pulled.name}: {pulled.size / 1e6:.0f} MB, SHA-256 {pulled.sha256}")


def pull_with_progress(source: str, quant: str | None) -> StoredModel:
    from swarmd.models.pull import pull

    with showing_progress() as report:
        return pull(source, quant=quant, report=report)


@model.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """List the models on this machine."""
    found = store.stored()
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ("model", "mb", "sha256"), ((m.name, round(m.size / 1e6), m.sha256) for m in found)
        )
    else:
        say("No models. Get one with `swarmd model pull MODEL`.")


@click.command("eval")
@click.argument("agent_id", metavar="ID")
@signer_options
@json_option
def evaluate_agent(agent_id: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """Evaluate an agent on a fresh sample of its suite, and record its fitness."""
    from swarmd.daemon.evaluation import evaluate
    from swarmd.models.worker import Worker

    with Worker() as worker, showing_progress() as report:
        made = evaluate(SwarmConsensus(), worker, agent_id, report, signer, key)
    if as_json:
        print_json(made)
    else:
        say(f"{agent_id}: record {made.record}, {made.tasks} tasks in {made.seconds:.1f} s")
        say(f"fitness: {made.fitness}", f"adapter: {made.adapter}")


@click.command()
@click.argument("agent_id", metavar="ID")
@json_option
def train(agent_id: str, as_json: bool) -> None:
    """In a hub: train an agent that has passed the gate. Exits 0 only on a significant gain."""
    from swarmd.workflows.train import train_by_hand

    with showing_progress() as report:
        job = train_by_hand(SwarmConsensus(), agent_id, report)
    if as_json:
        print_json(job)
    else:
        say(f"{agent_id}: {describe_job(job)}")
    raise SystemExit(0 if job.outcome == "gain" else 1)

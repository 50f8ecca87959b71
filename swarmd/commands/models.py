"""Commands that run a model."""

import click

from swarmd.client import SwarmConsensus
from swarmd.commands.common import json_option, print_json, print_table, say, signer_options
from swarmd.commands.progress import showing_progress
from swarmd.models import store
from swarmd.models.store import StoredModel


@click.group()
def model() -> None:
    """Keep GGUF models on this machine."""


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
    from swarmd.daemon.workers import open_worker

    client = SwarmConsensus()
    with open_worker(client.connection) as worker, showing_progress() as report:
        made = evaluate(client, worker, agent_id, report, signer, key)
    if as_json:
        print_json(made)
    else:
        say(f"{agent_id}: record {made.record}, {made.tasks} tasks in {made.seconds:.1f} s")
        say(f"fitness: {made.fitness}", f"adapter: {made.adapter}")

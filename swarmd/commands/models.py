"""Commands that run a model."""

import click

from swarmd.client import SwarmConsensus
from swarmd.commands import endpoints
from swarmd.commands.common import json_option, print_json, print_table, say, signer_options
from swarmd.commands.completion import agent_argument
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
@agent_argument
@click.option("--recheck", is_flag=True, help="Repeat a recorded evaluation, and sign nothing.")
@click.option("--record", type=click.IntRange(min=1), help="Which to repeat. Default: the last.")
@click.option("--command", metavar="COMMAND", help="Allow running this agent's outside program.")
@signer_options
@json_option
def evaluate_agent(
    agent_id: str,
    recheck: bool,
    record: int | None,
    command: str | None,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Evaluate an agent on a fresh sample of its suite, and record its fitness.

    With --recheck, exits 0 only if the result agrees with the record.
    """
    from swarmd.daemon import evaluation
    from swarmd.daemon.workers import open_worker

    if record is not None and not recheck:
        raise click.UsageError("--record goes with --recheck")
    client = SwarmConsensus()
    with open_worker(client.connection) as worker, showing_progress() as report:
        checked = (
            evaluation.recheck(client, worker, agent_id, report, record, command)
            if recheck
            else None
        )
        made = checked or evaluation.evaluate(
            client, worker, agent_id, report, signer, key, command
        )
    if as_json:
        print_json(made)
    else:
        say(f"{agent_id}: record {made.record}, {made.tasks} tasks in {made.seconds:.1f} s")
        say(*(f"too long for the model, so wrong: {start!r}..." for start in made.overlong))
        say(f"fitness: {made.fitness}", f"adapter: {made.adapter}")
        if checked:
            verb = "agrees" if checked.agrees else "does not agree"
            say(f"This {verb} with the {checked.recorded_fitness} that {checked.signer} signed.")
            if not checked.agrees and checked.recorded_engine != checked.engine:
                say(f"That came from {checked.recorded_engine or '`swarmd record`'}.")
    raise SystemExit(1 if checked and not checked.agrees else 0)

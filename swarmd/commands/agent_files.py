"""Proposing an agent's file."""

from typing import Unpack

import click

from swarmd.client import SwarmConsensus, config_edits
from swarmd.commands.common import proposal_options, say
from swarmd.commands.configuring import ProposalOptions, propose_edit
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.values import require_name


@click.command("add")
@click.argument("agent_id", metavar="ID")
@click.option("--swarm", metavar="S", required=True, help="The swarm that it belongs to.")
@click.option(
    "--model",
    metavar="MODEL",
    help="As for `model pull`, which runs if needed; or the model's name at the endpoint.",
)
@click.option("--endpoint", metavar="URL", help="Run on this OpenAI-compatible API.")
@click.option("--command", metavar="COMMAND", help="Run as this outside program, with no model.")
@click.option(
    "--suite", metavar="SUITE", required=True, help="The suite that evaluates and trains it."
)
@click.option("--prompt", metavar="TEXT", required=True, help="Its system prompt.")
@click.option("--niche", metavar="N", help="One of the policy's diversity.niches.")
@click.option(
    "--training-base-model",
    "base",
    metavar="MODEL",
    help="Train from these weights, not the serving GGUF's. Pulled unquantised.",
)
@proposal_options
def add_agent(
    agent_id: str,
    swarm: str,
    model: str | None,
    endpoint: str | None,
    command: str | None,
    suite: str,
    prompt: str,
    niche: str | None,
    base: str | None,
    **options: Unpack[ProposalOptions],
) -> None:
    """Propose a new agent, or changes to one."""
    from swarmd.models import endpoints

    for what, name in {"agent": agent_id, "swarm": swarm, "suite": suite, "niche": niche}.items():
        if name is not None:
            require_name(name, what)
    if (model is None) == (command is None) or (endpoint and command):
        raise Misuse("give --model, --model with --endpoint, or --command")
    if base and (endpoint or command):
        raise Misuse("only an agent on a local GGUF trains; leave out --training-base-model")
    client = SwarmConsensus()
    config = client.config()
    if not client.knows_suite(suite):
        raise Refused(f"there is no suite {suite}, merged or proposed; see `swarmd suite add`")
    if niche is not None and niche not in config.policy.diversity.niches:
        niches = ",".join((*config.policy.diversity.niches, niche))
        say(
            f"{niche} counts toward Phi after `swarmd policy set diversity.niches={niches}`.",
            err=True,
        )
    values = {"swarm": swarm, "model": model, "model_sha256": None, "endpoint": None}
    if endpoint is not None:
        values["endpoint"] = url = endpoints.base_url(endpoint)
        if not endpoints.is_connected(url):
            say(f"Each machine that runs it first needs `swarmd model connect {url}`.", err=True)
    elif model is not None:
        values |= _pulled(model, base)
    values |= {"command": command, "suite": suite, "prompt": prompt}
    edit = config_edits.set_agent(agent_id, values | ({"niche": niche} if niche else {}))
    verb = "Change" if agent_id in config.agents else "Add"
    propose_edit(client, f"{verb} agent {agent_id}", edit, options)


def _pulled(model: str, base: str | None) -> dict[str, str | None]:
    from swarmd.commands.models import pull_with_progress
    from swarmd.models import store
    from swarmd.models.pull import BEST

    serving = store.find(model) or pull_with_progress(model, None)
    values: dict[str, str | None] = {"model": serving.name, "model_sha256": serving.sha256}
    if base is not None:
        full = pull_with_progress(base.removesuffix(BEST) + BEST, None)
        values |= {"training_base_model": full.name, "training_base_sha256": full.sha256}
    return values

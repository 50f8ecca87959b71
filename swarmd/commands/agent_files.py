"""Proposing an agent's file."""

from typing import Unpack

import click

from swarmd.client import SwarmConsensus
from swarmd.commands.common import proposal_options, say
from swarmd.commands.configuring import ProposalOptions, propose_edit


@click.command("add")
@click.argument("agent_id", metavar="ID")
@click.option("--swarm", metavar="S", required=True, help="The swarm that it belongs to.")
@click.option(
    "--model",
    metavar="MODEL",
    help="As for `model pull`, which runs if needed; or the model's name at the endpoint."
    " The default is the policy's.",
)
@click.option("--endpoint", metavar="URL", help="Run on this OpenAI-compatible API.")
@click.option("--command", metavar="COMMAND", help="Run as this outside program, with no model.")
@click.option(
    "--suite", metavar="SUITE", required=True, help="The suite that evaluates and trains it."
)
@click.option("--prompt", metavar="TEXT", required=True, help="Its system prompt.")
@click.option("--niche", metavar="N", help="One of the policy's diversity.niches, or '' for none.")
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
    from swarmd.commands.models import pull_with_progress
    from swarmd.workflows.agent_files import Wanted, plan_agent

    client = SwarmConsensus()
    wanted = Wanted(agent_id, swarm, suite, prompt, niche, model, endpoint, command, base)
    change, advice = plan_agent(client, wanted, lambda source: pull_with_progress(source, None))
    say(*advice, err=True)
    propose_edit(client, *change, options)

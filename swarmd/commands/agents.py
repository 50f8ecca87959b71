"""The registry: agents, their records, the gate and the swarm's health."""

from typing import Unpack

import click
from msgspec.structs import astuple

from swarmd.client import SwarmConsensus, config_edits
from swarmd.client.agents import JobReport
from swarmd.commands.common import (
    cell,
    json_option,
    print_json,
    print_table,
    proposal_options,
    say,
    signer_options,
)
from swarmd.commands.configuring import ProposalOptions, propose_edit
from swarmd.registry.gate import Verdict
from swarmd.schema.errors import Refused
from swarmd.schema.values import require_name

_NO_AGENTS = "No agents. Propose one with `swarmd agent add`."


@click.group()
def agent() -> None:
    """Add agents by vote, and look at them."""


@agent.command("add")
@click.argument("agent_id", metavar="ID")
@click.option("--swarm", metavar="S", required=True, help="The swarm that it belongs to.")
@click.option(
    "--model", metavar="MODEL", required=True, help="As for `model pull`, which runs if needed."
)
@click.option(
    "--suite", metavar="SUITE", required=True, help="The suite that evaluates and trains it."
)
@click.option("--prompt", metavar="TEXT", required=True, help="Its system prompt.")
@click.option("--niche", metavar="N", help="One of the policy's diversity.niches.")
@proposal_options
def add_agent(
    agent_id: str,
    swarm: str,
    model: str,
    suite: str,
    prompt: str,
    niche: str | None,
    **options: Unpack[ProposalOptions],
) -> None:
    """Propose a new agent, or changes to one."""
    from swarmd.commands.models import pull_with_progress
    from swarmd.models import store

    for what, name in {"agent": agent_id, "swarm": swarm, "suite": suite, "niche": niche}.items():
        if name is not None:
            require_name(name, what)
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
    stored = store.find(model) or pull_with_progress(model, None)
    values = {"swarm": swarm, "model": stored.name, "model_sha256": stored.sha256, "suite": suite}
    edit = config_edits.set_agent(
        agent_id, values | {"prompt": prompt} | ({"niche": niche} if niche else {})
    )
    verb = "Change" if agent_id in config.agents else "Add"
    propose_edit(client, f"{verb} agent {agent_id}", edit, options)


@agent.command("list")
@json_option
def list_agents(as_json: bool) -> None:
    """List the agents."""
    found = SwarmConsensus().agents()
    if as_json:
        print_json(found)
    elif found:
        rows = (
            (a.agent_id, a.swarm_id, a.niche, a.suite, len(a.records), a.gate.mean_fitness,
             _verdict(a.gate), a.adapter and a.adapter[:12])
            for a in found
        )  # fmt: skip
        print_table(
            ("agent", "swarm", "niche", "suite", "records", "mean", "gate", "adapter"), rows
        )
    else:
        say(_NO_AGENTS)


@agent.command("show")
@click.argument("agent_id", metavar="ID")
@json_option
def show_agent(agent_id: str, as_json: bool) -> None:
    """Show an agent, its window, the gate and its training."""
    found = SwarmConsensus().agent(agent_id)
    if as_json:
        print_json(found)
        return
    facts = [
        ("agent", found.agent_id),
        ("swarm", found.swarm_id),
        ("niche", found.niche),
        ("model", found.model and f"{found.model} ({found.model_sha256})"),
        ("suite", found.suite),
        ("prompt", found.prompt),
        ("adapter", found.adapter),
        ("window", " ".join(map(cell, found.gate.window)) or None),
        ("gate", _describe_gate(found.gate)),
        *(("training", describe_job(job)) for job in found.training),
    ]
    if found.gate.passed and found.why_not_training:
        facts.append(("next job", f"none: {found.why_not_training}"))
    say(*(f"{label:<10}{cell(value)}" for label, value in facts))


def describe_job(job: JobReport) -> str:
    text = f"job {job.job}: {job.outcome}"
    if job.before is not None:
        text += (
            f", {job.before:.3f} to {job.after:.3f} on {job.held_out_tasks} held-out tasks"
            f" (p = {job.p_value:.2g})"
        )
    return f"{text}; proposal {job.proposal}" if job.proposal else text


# A negative fitness would otherwise be reported as an unknown option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("agent_id", metavar="ID")
@click.argument("fitness")
@click.option("--swarm", metavar="S", help="Needed for an agent's first record.")
@signer_options
@json_option
def record(
    agent_id: str,
    fitness: str,
    swarm: str | None,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Sign a fitness from 0 to 1 that was measured elsewhere."""
    made = SwarmConsensus().record(agent_id, fitness, swarm, signer, key=key)
    if as_json:
        print_json(made)
    else:
        say(f"{agent_id}: record {made.record} is {made.fitness}, signed by {made.signer}")


@click.command()
@click.argument("agent_id", metavar="ID")
@json_option
def gate(agent_id: str, as_json: bool) -> None:
    """Apply the promotion gate. Exits 0 only on a pass."""
    verdict = SwarmConsensus().gate(agent_id)
    if as_json:
        print_json(verdict)
    else:
        say(f"{agent_id}: {_describe_gate(verdict)}")
    raise SystemExit(0 if verdict.passed else 1)


def _verdict(verdict: Verdict) -> str:
    return "passed" if verdict.passed else "not passed"


def _describe_gate(verdict: Verdict) -> str:
    mean, lowest, phi = map(cell, (verdict.mean_fitness, verdict.min_fitness, verdict.phi))
    return "; ".join(
        (f"{_verdict(verdict)} (mean {mean}, min {lowest}, Phi {phi})", *verdict.reasons)
    )


@click.command()
@json_option
def health(as_json: bool) -> None:
    """Show each swarm's Phi, and its agents ranked by U_SIS."""
    swarms = SwarmConsensus().health()
    if as_json:
        print_json(swarms)
        return
    for swarm in swarms:
        niches = ", ".join(f"{niche} {count}" for niche, count in swarm.niches.items())
        say(f"Swarm {swarm.swarm_id}: Phi {cell(swarm.phi)} ({niches or 'no niches defined'})")
        print_table(
            ("agent", "niche", "u_sis", "mean", "min", "cost", "exploration", "entropy"),
            map(astuple, swarm.ranking),
        )
    if not swarms:
        say(_NO_AGENTS)

"""The registry: agents, their records, the gate and the swarm's health."""

import click

from swarmd.client import SwarmConsensus
from swarmd.client.agents import JobReport
from swarmd.commands.agent_files import add_agent
from swarmd.commands.common import (
    cell,
    json_option,
    print_json,
    print_table,
    say,
    signer_options,
)
from swarmd.commands.completion import agent_argument
from swarmd.commands.evolving import mutate, prune
from swarmd.registry.gate import Verdict
from swarmd.registry.health import Terms

_NO_AGENTS = "No agents. Propose one with `swarmd agent add`."


@click.group()
def agent() -> None:
    """Add, retire and vary agents by vote, and look at them."""


agent.add_command(add_agent)
agent.add_command(prune)
agent.add_command(mutate)


@agent.command("list")
@json_option
def list_agents(as_json: bool) -> None:
    """List the agents. The JSON is the whole registry, with each agent's lineage."""
    found = SwarmConsensus().agents()
    if as_json:
        print_json(found)
    elif found:
        rows = (
            (a.agent_id, a.swarm_id, a.niche, a.suite, len(a.records), a.gate.mean_fitness,
             "retired" if a.retired else _verdict(a.gate), a.adapter and a.adapter[:12])
            for a in found
        )  # fmt: skip
        print_table(
            ("agent", "swarm", "niche", "suite", "records", "mean", "gate", "adapter"), rows
        )
    else:
        say(_NO_AGENTS)


@agent.command("show")
@agent_argument
@json_option
def show_agent(agent_id: str, as_json: bool) -> None:
    """Show an agent, its window, the gate, its training and its lineage."""
    found = SwarmConsensus().agent(agent_id)
    if as_json:
        print_json(found)
        return
    facts: list[tuple[str, object]] = [
        ("agent", found.agent_id),
        ("swarm", found.swarm_id),
        ("niche", found.niche),
        ("model", found.model and f"{found.model} ({found.model_sha256 or found.endpoint})"),
        ("suite", found.suite),
        ("prompt", found.prompt),
        ("adapter", found.adapter),
        ("window", " ".join(map(cell, found.gate.window)) or None),
        ("gate", _describe_gate(found.gate)),
        *(("training", describe_job(job)) for job in found.training),
        *(("proposal", proposal) for proposal in found.adapter_proposals),
    ]
    seldom = {
        "command": found.command,
        "trains on": found.training_base_model,
        "parent": found.parent,
    }
    facts[4:4] = [(label, value) for label, value in seldom.items() if value]
    if found.gate.passed and found.why_not_training:
        facts.append(("next job", f"none: {found.why_not_training}"))
    say(*(f"{label:<10}{cell(value)}" for label, value in facts), "")
    print_table(("time", "what", "lineage"), ((s.time, s.kind, s.text) for s in found.lineage))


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
@agent_argument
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
@agent_argument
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
    """Show U_SIS and its six terms by agent and swarm, and warn of niche collapse."""
    swarms = SwarmConsensus().health()
    if as_json:
        print_json(swarms)
        return
    for swarm in swarms:
        niches = ", ".join(f"{niche} {count}" for niche, count in swarm.niches.items())
        say(f"Swarm {swarm.swarm_id}: Phi {cell(swarm.phi)} ({niches or 'no niches defined'})")
        rows = [(s.agent_id, s.niche, *_terms(s)) for s in swarm.ranking]
        print_table(
            ("agent", "niche", "u_sis", "mean", "min", "phi", "cost", "exploration", "entropy"),
            [*rows, ("(swarm)", None, *_terms(swarm))],
        )
        say(*(f"warning: {warning}" for warning in swarm.warnings))
    if not swarms:
        say(_NO_AGENTS)


def _terms(terms: Terms) -> list[object]:
    return [getattr(terms, key) for key in Terms.__struct_fields__]

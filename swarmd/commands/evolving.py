"""Retiring weak agents and deriving new ones, by vote."""

import click

from swarmd.client import SwarmConsensus
from swarmd.commands.common import cell, json_option, print_json, say, signer_options
from swarmd.schema.limits import MAX_VARIANTS

_swarm_option = click.option("--swarm", metavar="S", help="Needed where there are several.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Propose nothing.")


@click.command()
@_swarm_option
@click.option("--count", type=click.IntRange(min=1), default=1, show_default=True)
@_dry_run_option
@signer_options
@json_option
def prune(
    swarm: str | None, count: int, dry_run: bool, signer: str | None, key: str | None, as_json: bool
) -> None:
    """Propose retiring the agents of lowest U_SIS, without emptying a niche.

    Exits 1 if none can go.
    """
    from swarmd.daemon import pruning

    made = pruning.prune(
        SwarmConsensus(), swarm, count=count, dry_run=dry_run, proposer=signer, key=key
    )
    if as_json:
        print_json(made)
    elif made.retiring:
        say(*(f"Retire {s.agent_id}: U_SIS {cell(s.u_sis)}" for s in made.retiring))
        _say_how_to_vote(made.proposal)
    else:
        say(
            f"No agent of {made.swarm_id} can go. These stay: the strongest, the last of a niche,"
            " members, those without a file or a full window, those in an open proposal, and"
            " enough for evolution.min_agents and gate.phi_threshold."
        )
    raise SystemExit(0 if made.retiring else 1)


@click.command()
@_swarm_option
@click.option(
    "--from", "parents", metavar="ID", multiple=True, help="Default: the two of highest U_SIS."
)
@click.option("--variants", type=click.IntRange(1, MAX_VARIANTS), help="How many for each parent.")
@_dry_run_option
@signer_options
@json_option
def mutate(
    swarm: str | None,
    parents: tuple[str, ...],
    variants: int | None,
    dry_run: bool,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Try variants of strong agents for the thinnest niche, and propose those that are better.

    Exits 1 if none is.
    """
    from swarmd.commands.progress import showing_progress
    from swarmd.daemon import mutation
    from swarmd.daemon.workers import open_worker

    client = SwarmConsensus()
    with open_worker(client.connection) as worker, showing_progress(notes=False) as report:
        made = mutation.mutate(
            client,
            worker,
            swarm,
            report,
            parents=parents,
            count=variants,
            dry_run=dry_run,
            proposer=signer,
            key=key,
        )
    if as_json:
        print_json(made)
    for found in () if as_json else made:
        niche = f" for {found.niche}" if found.niche else ""
        outcome = f"{found.agent_id} is better{niche}" if found.better else "no clear gain"
        say(f"{found.evidence()}: {outcome}.")
        _say_how_to_vote(found.proposal)
    if not (made or as_json):
        say("Every variant that could be derived is already an agent.")
    raise SystemExit(0 if any(found.better for found in made) else 1)


def _say_how_to_vote(proposal: str | None) -> None:
    if proposal:
        say(f"Proposed as {proposal}; see `swarmd show {proposal}`.")

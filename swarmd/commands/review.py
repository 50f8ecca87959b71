"""Running a member whose votes come from a model or an outside program."""

import signal
from contextlib import suppress

import click

from swarmd.client import SwarmConsensus
from swarmd.commands.common import json_option, print_json, say, signer_options
from swarmd.commands.progress import showing_notes
from swarmd.models.worker import Worker
from swarmd.workflows.review import Reviewer


@click.command()
@signer_options
@click.option(
    "--command",
    metavar="COMMAND",
    help="Ask this program: it reads the change, and prints approve or reject and a reason.",
)
@click.option("--once", is_flag=True, help="Exit when no proposal awaits the member.")
@click.option("--dry-run", is_flag=True, help="Print the verdicts and sign nothing.")
@json_option
def review(
    signer: str | None,
    key: str | None,
    command: str | None,
    once: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Vote on each proposal as the agent that has the member's name, until stopped.

    It approves only once that agent has passed the gate on a review suite.
    """
    made = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Worker() as worker:
        reviewer = Reviewer(SwarmConsensus(), worker, showing_notes, signer, key, command)
        if reviewer.barred:
            say(f"{reviewer.name} cannot approve yet: {reviewer.barred}.", err=True)
        for done in reviewer.reviews(once=once, dry_run=dry_run):
            made += [done] if once else []
            if not as_json:
                say(f"{done.proposal}: {done.vote or 'no vote'}. {' '.join(done.reason.split())}")
            elif not once:
                print_json(done, one_line=True)
            if done.error:
                say(f"{done.proposal}: {done.error}", err=True)
    if once and as_json:
        print_json(made)
    elif once and not made:
        say("No proposal awaits this member.")
    raise SystemExit(1 if any(done.error for done in made) else 0)

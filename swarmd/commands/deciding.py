"""What a member does: join, propose, vote, withdraw and wait."""

import click

from swarmd.client import SwarmConsensus
from swarmd.client.voting import CHOICES
from swarmd.commands.common import json_option, print_json, print_proposed, say, signer_options
from swarmd.hooks.admission import NO_DAEMON
from swarmd.schema.statements import Choice


@click.command()
@click.option("--as", "name", metavar="NAME", required=True, help="Your member name.")
@click.option("--key", metavar="KEY", required=True, help="Your ed25519 key file.")
@json_option
def join(name: str, key: str, as_json: bool) -> None:
    """In a clone: sign every commit with this key."""
    from swarmd.workflows.join import join

    joined = join(SwarmConsensus(), name, key)
    if as_json:
        print_json(joined)
        return
    say(f"This clone now signs as {name}. Genesis: {joined.genesis}")
    if not joined.is_member:
        say(
            f"{name} is not a member yet. One who is can propose it with:",
            f"  swarmd member add {name} '{joined.public_key}'",
        )


@click.command()
@click.argument("name")
@click.option("-m", "--message", help="Describe the proposal; else HEAD's message does.")
@signer_options
@json_option
def propose(
    name: str, message: str | None, signer: str | None, key: str | None, as_json: bool
) -> None:
    """Propose what this clone has committed, or revise the proposal NAME to it."""
    print_proposed(SwarmConsensus().propose_head(name, message, signer, key=key), as_json)


@click.command()
@click.argument("name")
@click.argument("choice", type=click.Choice(CHOICES, case_sensitive=False))
@click.option("-m", "--message", "reason", default="", help="Give a reason.")
@click.option("--revision", metavar="R", help="The revision that you reviewed: BASE..TIP or TIP.")
@signer_options
@json_option
def vote(
    name: str,
    choice: Choice,
    reason: str,
    revision: str | None,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Cast or change your vote. Refuses if the proposal has moved since this clone saw it."""
    cast = SwarmConsensus().vote(name, choice, signer, reason=reason, revision=revision, key=key)
    if as_json:
        print_json(cast)
    else:
        say(*cast.notes or ["This vote is already on its way."])


@click.command()
@click.argument("name")
@signer_options
@json_option
def withdraw(name: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """Withdraw your proposal."""
    print_proposed(SwarmConsensus().withdraw(name, signer, key=key), as_json)


@click.command()
@click.argument("name")
@click.option(
    "--timeout", metavar="S", type=click.FloatRange(min=0), help="Give up after this many seconds."
)
@json_option
def wait(name: str, timeout: float | None, as_json: bool) -> None:
    """Wait until a proposal is decided. Exits 0 only if it merged."""
    client = SwarmConsensus()
    if client.connection.lacks_daemon() and client.wait(name, 0).undecided:
        say(f"note: {NO_DAEMON}", err=True)
    found = client.wait(name, timeout)
    if as_json:
        print_json(found)
    elif found.merge_commit:
        tally = f"{found.approve_weight} of {found.total_weight}"
        say(f"{name}: merged with {tally} as {found.merge_commit[:10]}")
    else:
        say(f"{name}: {found.state}: {'; '.join(found.blocked_by)}")
    raise SystemExit(0 if found.merge_commit else 1)

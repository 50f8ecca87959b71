"""What a member does: join, propose, ask, vote, withdraw and wait."""

from collections.abc import Sequence

import click

from swarmd.client import SwarmConsensus
from swarmd.client.proposal_reports import VoteReport
from swarmd.client.voting import CHOICES
from swarmd.commands.common import (
    json_option,
    print_json,
    print_proposed,
    proposal_options,
    reason_option,
    say,
    signer_options,
)
from swarmd.commands.completion import proposal_argument, undecided_argument
from swarmd.hooks.admission import NO_DAEMON
from swarmd.schema.statements import Choice


@click.command()
@click.option("--as", "name", metavar="NAME", required=True, help="Your member name.")
@click.option(
    "--key", metavar="KEY", required=True, help="Your key file, or key::PUBLIC-KEY for ssh-agent."
)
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
@undecided_argument
@click.option("-m", "--message", help="Describe the proposal; else HEAD's message does.")
@click.option(
    "--reverts", metavar="NAME", multiple=True, help="Declare that it undoes this landing."
)
@click.option("--alternative-to", metavar="NAME", help="Compete with this proposal: one lands.")
@signer_options
@json_option
def propose(
    name: str,
    message: str | None,
    reverts: Sequence[str],
    alternative_to: str | None,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Propose what this clone has committed, or revise the proposal NAME to it."""
    proposed = SwarmConsensus().propose_head(
        name, message, signer, reverts=reverts, alternative_to=alternative_to, key=key
    )
    print_proposed(proposed, as_json)


@click.command()
@proposal_argument
@reason_option
@proposal_options
def revert(
    name: str, reason: str, proposal: str | None, signer: str | None, key: str | None, as_json: bool
) -> None:
    """Propose taking back the landed proposal NAME."""
    print_proposed(
        SwarmConsensus().revert(name, signer, reason=reason, name=proposal, key=key), as_json
    )


@click.command()
@click.argument("question")
@click.option("--topic", help="Weigh votes by history on this topic's paths.")
@click.option("-m", "--message", "details", default="", help="Give details.")
@proposal_options
def ask(
    question: str,
    topic: str | None,
    details: str,
    proposal: str | None,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Hold a vote with no code. Its outcome is filed under .swarm/decisions/."""
    asked = SwarmConsensus().ask(
        question, signer, topic=topic, details=details, name=proposal, key=key
    )
    print_proposed(asked, as_json)


@click.command()
@undecided_argument
@click.argument("choice", type=click.Choice(CHOICES, case_sensitive=False))
@reason_option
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
    _print_vote(cast, as_json)


@click.command()
@undecided_argument
@reason_option
@signer_options
@json_option
def veto(name: str, reason: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """Reject a proposal, whatever its votes. Takes the veto role."""
    _print_vote(SwarmConsensus().veto(name, signer, reason=reason, key=key), as_json)


def _print_vote(cast: VoteReport, as_json: bool) -> None:
    if as_json:
        print_json(cast)
    else:
        say(*cast.notes or ["This vote is already on its way."])


@click.command()
@undecided_argument
@signer_options
@json_option
def withdraw(name: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """Withdraw your proposal."""
    print_proposed(SwarmConsensus().withdraw(name, signer, key=key), as_json)


@click.command()
@undecided_argument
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
    if found.decision_file and not as_json:
        say(f"The outcome is filed as {found.decision_file}.")
    raise SystemExit(0 if found.merge_commit else 1)

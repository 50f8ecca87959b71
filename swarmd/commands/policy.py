"""Showing the policy, trying a change to it, and proposing one."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import click
import msgspec

from swarmd.client import SwarmConsensus, config_edits, policy_check
from swarmd.client.proposing import Edit, Files
from swarmd.commands.common import (
    json_option,
    print_json,
    print_table,
    proposal_options,
    say,
)
from swarmd.commands.configuring import ProposalOptions, propose_edit
from swarmd.schema.config import POLICY_PATH
from swarmd.schema.errors import Misuse
from swarmd.schema.values import counted


@click.group()
def policy() -> None:
    """Show the policy, try a change to it, or change it by vote."""


@policy.command("show")
@json_option
def show_policy(as_json: bool) -> None:
    """Show every key with the value in force, defaults included."""
    current = SwarmConsensus().config().policy
    if as_json:
        print_json(current)
    else:
        print_table(("key", "value"), _rows(msgspec.to_builtins(current)))


def _rows(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _rows(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, str):
            yield prefix + key, value
        else:
            yield prefix + key, msgspec.json.encode(value).decode()


@policy.command("set")
@click.argument("assignments", metavar="TABLE.KEY=VALUE...", nargs=-1, required=True)
@proposal_options
def set_policy(assignments: Sequence[str], **options: Unpack[ProposalOptions]) -> None:
    """Propose new values. An empty value restores the default, or removes a named table."""
    tables = dict.fromkeys(assignment.partition(".")[0] for assignment in assignments)
    change = f"Set {' and '.join(tables)} policy\n\n" + "\n".join(assignments)
    propose_edit(SwarmConsensus(), change, config_edits.set_policy(assignments), options)


@policy.command("check")
@click.argument("changes", metavar="[FILE | TABLE.KEY=VALUE...]", nargs=-1)
@click.option("--proposal", metavar="NAME", help="Check what this proposal would make of it.")
@json_option
def check_policy(changes: Sequence[str], proposal: str | None, as_json: bool) -> None:
    """Validate a policy, warn of lock-outs, and show what it would do to open proposals.

    With no argument, it checks this clone's own changes under .swarm/, else the policy in force.
    Exits 0 only if it is valid.
    """
    if changes and proposal:
        raise Misuse("give a file, values or --proposal, but only one of them")
    client = SwarmConsensus()
    what, files = (f"The policy of {proposal}", None) if proposal else _subject(client, changes)
    found = client.check_policy(files, proposal=proposal)
    if as_json:
        print_json(found)
    elif not found.valid:
        say(f"{what} is not valid: {found.error}", err=True)
    else:
        say(f"{what} is valid.", *(f"warning: {warning}" for warning in found.warnings))
        if files or proposal:
            say(f"It would change {counted(len(found.effects), 'open proposal')}.")
        if found.effects:
            rows = (
                (e.name, e.state_now, e.state, ", ".join(e.checks) or None, "; ".join(e.blocked_by))
                for e in found.effects
            )
            print_table(("proposal", "now", "then", "checks", "blocked by"), rows)
    raise SystemExit(0 if found.valid else 1)


def _subject(client: SwarmConsensus, changes: Sequence[str]) -> tuple[str, Files | Edit | None]:
    if len(changes) == 1 and ("=" not in changes[0] or Path(changes[0]).is_file()):
        try:
            return changes[0], {POLICY_PATH: policy_check.read_file(Path(changes[0]))}
        except OSError as error:
            raise Misuse(
                f"cannot read {changes[0]}: {error.strerror}; name a policy file"
            ) from None
    if changes:
        return "The policy with these values", config_edits.set_policy(changes)
    clone = client.connection.clone
    with client.connection.view() as view:
        edited = policy_check.edited_files(clone, view.state) if clone else {}
    return ("The work tree's .swarm/", edited) if edited else ("The policy in force", None)

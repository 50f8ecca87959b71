"""Members and roles. A command that changes them opens a proposal."""

from collections.abc import Sequence
from typing import TypedDict, Unpack, get_args

import click

from swarmd.client import SwarmConsensus, config_edits
from swarmd.client.config_edits import as_edit
from swarmd.client.proposing import Edit, Files
from swarmd.commands.common import (
    json_option,
    print_json,
    print_proposed,
    proposal_options,
    say,
    to_decimal,
)
from swarmd.schema.config import Role


class ProposalOptions(TypedDict):
    proposal: str | None
    signer: str | None
    key: str | None
    as_json: bool


def propose_edit(
    client: SwarmConsensus, change: str, files: Files | Edit, options: ProposalOptions
) -> None:
    signer, name, key = options["signer"], options["proposal"], options["key"]
    proposed = client.propose(change, None, signer, files=as_edit(files), name=name, key=key)
    print_proposed(proposed, options["as_json"])


@click.group()
def member() -> None:
    """Add, change or remove members, by vote."""


@member.command("add")
@click.argument("name")
@click.argument("keys", metavar="KEY.pub...", nargs=-1)
@click.option(
    "--role",
    "roles",
    metavar="ROLE",
    multiple=True,
    help=f"{', '.join(get_args(Role))}, or one that the policy uses. The default is voter.",
)
@click.option("--email", "emails", multiple=True, help="Credit this author's imported commits.")
@click.option("--base", metavar="WEIGHT", help="Below 1.0 for probation.")
@proposal_options
def add_member(
    name: str,
    keys: Sequence[str],
    roles: Sequence[str],
    emails: Sequence[str],
    base: str | None,
    **options: Unpack[ProposalOptions],
) -> None:
    """Propose a new member, or changes to one. NAME=KEY.pub works too, as in `init`."""
    name, _, joined_key = name.partition("=")
    public = [config_edits.read_public_key(key) for key in (joined_key, *keys) if key]
    edit = config_edits.add_member(name, public, roles, emails, to_decimal(base) if base else None)
    client = SwarmConsensus()
    verb = "Change" if name in client.config().members else "Add"
    propose_edit(client, f"{verb} member {name}", edit, options)


@member.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@proposal_options
def remove_members(names: Sequence[str], **options: Unpack[ProposalOptions]) -> None:
    """Propose removing members. For up to f of them, n-f approvals override every other rule."""
    edit = config_edits.remove_members(names)
    propose_edit(SwarmConsensus(), f"Remove member {', '.join(names)}", edit, options)


@member.command("keys")
@json_option
def member_keys(as_json: bool) -> None:
    """Print every member's and node's key, as an allowed-signers file for Git."""
    from swarmd.workflows.join import allowed_signers

    config = SwarmConsensus().config()
    if as_json:
        print_json([{"name": name, "key": key} for key, name in config.owners.items()])
    else:
        say(allowed_signers(config).rstrip())


@click.group()
def role() -> None:
    """Give members a role, or take it away, by vote."""


@role.command("add")
@click.argument("role")
@click.argument("names", metavar="MEMBER...", nargs=-1, required=True)
@proposal_options
def add_role(role: str, names: Sequence[str], **options: Unpack[ProposalOptions]) -> None:
    """Propose a role for members, beside those that they have."""
    edit = config_edits.change_roles(names, role, grant=True)
    propose_edit(SwarmConsensus(), f"Give {', '.join(names)} the role {role}", edit, options)


@role.command("remove")
@click.argument("role")
@click.argument("names", metavar="MEMBER...", nargs=-1, required=True)
@proposal_options
def remove_role(role: str, names: Sequence[str], **options: Unpack[ProposalOptions]) -> None:
    """Propose taking a role from members."""
    edit = config_edits.change_roles(names, role, grant=False)
    propose_edit(SwarmConsensus(), f"Take the role {role} from {', '.join(names)}", edit, options)

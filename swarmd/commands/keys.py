"""Members' keys, and the node's."""

from collections.abc import Sequence
from typing import Unpack

import click

from swarmd.client import SwarmConsensus, config_edits
from swarmd.client.config_edits import read_public_key
from swarmd.commands.common import (
    json_option,
    print_json,
    print_notes,
    proposal_options,
    reason_option,
    say,
    signer_options,
)
from swarmd.commands.configuring import ProposalOptions, propose_edit

_keys_argument = click.argument("keys", metavar="KEY.pub...", nargs=-1, required=True)


@click.group()
def key() -> None:
    """Add, rotate or remove a member's keys by vote, or revoke one at once."""


@key.command("add")
@click.argument("name")
@_keys_argument
@proposal_options
def add_keys(name: str, keys: Sequence[str], **options: Unpack[ProposalOptions]) -> None:
    """Propose more keys for a member, such as a spare."""
    edit = config_edits.change_keys(name, add=list(map(read_public_key, keys)))
    propose_edit(SwarmConsensus(), f"Add a key of {name}", edit, options)


@key.command("rotate")
@click.argument("name")
@click.argument("new", metavar="NEW.pub")
@click.option("--old", metavar="KEY.pub", help="The key that goes, if the member has several.")
@proposal_options
def rotate_key(name: str, new: str, old: str | None, **options: Unpack[ProposalOptions]) -> None:
    """Propose replacing a member's key. They keep their reputation."""
    edit = config_edits.change_keys(
        name, [read_public_key(new)], [read_public_key(old)] if old else None
    )
    propose_edit(SwarmConsensus(), f"Rotate a key of {name}", edit, options)


@key.command("remove")
@click.argument("name")
@_keys_argument
@proposal_options
def remove_keys(name: str, keys: Sequence[str], **options: Unpack[ProposalOptions]) -> None:
    """Propose removing keys of a member, such as a lost one."""
    edit = config_edits.change_keys(name, remove=list(map(read_public_key, keys)))
    propose_edit(SwarmConsensus(), f"Remove a key of {name}", edit, options)


@key.command("revoke")
@click.argument("path", metavar="KEY")
@reason_option
@json_option
def revoke_key(path: str, reason: str, as_json: bool) -> None:
    """Revoke a leaked key at once and for good, by signing with it. Its open votes lapse."""
    print_notes(SwarmConsensus().revoke(path, reason=reason), as_json)


@click.group()
def node() -> None:
    """Replace a node that is lost or hostile."""


@node.command()
@json_option
def rekey(as_json: bool) -> None:
    """In the hub: make a new node key for the members to name. The old one is kept aside."""
    from swarmd.commands.hub import local_hub
    from swarmd.workflows.rekey import rekey

    made = rekey(local_hub())
    if as_json:
        print_json(made)
        return
    say(*([f"Kept the old key as {made.old_key_file}."] if made.old_key_file else []))
    say(
        f"{made.members_needed} of the voters must now run, each in their clone:",
        f"  swarmd node replace '{made.node_key}'",
        "Then run `swarmd start` here.",
    )


@node.command("replace")
@click.argument("node_key", metavar="KEY.pub")
@signer_options
@json_option
def replace_node(node_key: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """Name a new node key. Once n-f voters have, a daemon with that key takes over."""
    print_notes(SwarmConsensus().replace_node(read_public_key(node_key), signer, key=key), as_json)

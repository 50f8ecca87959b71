"""Members, policy and suites. A command that changes them opens a proposal."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, Unpack, get_args

import click
import msgspec

from swarmd.client import SwarmConsensus, config_edits
from swarmd.client.proposing import Edit, Files
from swarmd.commands.common import (
    json_option,
    print_json,
    print_proposed,
    print_table,
    proposal_options,
    say,
    to_decimal,
)
from swarmd.schema.config import Role
from swarmd.schema.suite import Scorer


class ProposalOptions(TypedDict):
    proposal: str | None
    signer: str | None
    key: str | None
    as_json: bool


def propose_edit(
    client: SwarmConsensus, change: str, files: Files | Edit, options: ProposalOptions
) -> None:
    signer, name, key = options["signer"], options["proposal"], options["key"]
    print_proposed(
        client.propose(change, None, signer, files=files, name=name, key=key), options["as_json"]
    )


@click.group()
def member() -> None:
    """Add, change or remove members, by vote."""


@member.command("add")
@click.argument("name")
@click.argument("keys", metavar="KEY.pub...", nargs=-1)
@click.option(
    "--role",
    "roles",
    type=click.Choice(get_args(Role)),
    multiple=True,
    help="The default is voter.",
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
@click.argument("name")
@proposal_options
def remove_member(name: str, **options: Unpack[ProposalOptions]) -> None:
    """Propose removing a member."""
    propose_edit(
        SwarmConsensus(), f"Remove member {name}", config_edits.remove_member(name), options
    )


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
def policy() -> None:
    """Show the policy, or change it by vote."""


@policy.command("show")
@json_option
def show_policy(as_json: bool) -> None:
    """Show every key with the value in force, defaults included."""
    current = SwarmConsensus().config().policy
    if as_json:
        print_json(current)
        return
    rows = (
        (
            f"{table}.{key}",
            msgspec.json.encode(value).decode().strip('"') if value is not None else None,
        )
        for table, values in msgspec.to_builtins(current).items()
        for key, value in values.items()
    )
    print_table(("key", "value"), rows)


@policy.command("set")
@click.argument("assignments", metavar="TABLE.KEY=VALUE...", nargs=-1, required=True)
@proposal_options
def set_policy(assignments: Sequence[str], **options: Unpack[ProposalOptions]) -> None:
    """Propose new values. An empty value restores the default."""
    tables = dict.fromkeys(assignment.partition(".")[0] for assignment in assignments)
    change = f"Set {' and '.join(tables)} policy\n\n" + "\n".join(assignments)
    propose_edit(SwarmConsensus(), change, config_edits.set_policy(assignments), options)


@click.group()
def suite() -> None:
    """Add the tasks on which agents are evaluated and trained."""


@suite.command("add")
@click.argument("name", metavar="SUITE")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--scorer", type=click.Choice(get_args(Scorer)), required=True, help="How an answer is judged."
)
@proposal_options
def add_suite(name: str, file: Path, scorer: Scorer, **options: Unpack[ProposalOptions]) -> None:
    """Propose a suite, from a JSONL or CSV file with `input` and `target`."""
    from swarmd.models.suite_files import read_tasks

    tasks = read_tasks(file, scorer)
    change = f"Add suite {name}\n\n{len(tasks)} tasks, scored by {scorer}."
    propose_edit(SwarmConsensus(), change, config_edits.add_suite(name, tasks, scorer), options)


@suite.command("list")
@json_option
def list_suites(as_json: bool) -> None:
    """List the merged suites."""
    suites = SwarmConsensus().config().suites
    if as_json:
        print_json(suites)
    elif suites:
        rows = ((name, s.scorer, s.tasks, s.sha256[:12]) for name, s in suites.items())
        print_table(("suite", "scorer", "tasks", "sha256"), rows)
    else:
        say("No suites. Propose one with `swarmd suite add`.")

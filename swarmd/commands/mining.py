"""Building a suite from the repository's own history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import click

from swarmd.client import SwarmConsensus, config_edits
from swarmd.commands.common import print_json, proposal_options, say
from swarmd.commands.configuring import ProposalOptions, propose_edit
from swarmd.schema.errors import Misuse
from swarmd.schema.suite import MINED_CHANGE_CHARS, MINED_TASKS, Scoring, encode_tasks
from swarmd.schema.values import require_name


@click.command()
@click.argument("kind", type=click.Choice(["commit-types", "reviews"]))
@click.argument("name", metavar="[SUITE]", required=False)
@click.option("--max-tasks", type=click.IntRange(min=40), default=MINED_TASKS, show_default=True)
@click.option("--type", "types", multiple=True, help="A commit type to keep. Default: the common.")
@click.option(
    "--max-chars",
    type=click.IntRange(min=1),
    default=MINED_CHANGE_CHARS,
    show_default=True,
    help="Leave longer changes out of a review suite.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the tasks to this new JSONL file, and propose nothing.",
)
@proposal_options
def mine(
    kind: str,
    name: str | None,
    max_tasks: int,
    types: Sequence[str],
    max_chars: int,
    output: Path | None,
    **options: Unpack[ProposalOptions],
) -> None:
    """Propose a suite made of this repository's commit types, or of how its changes turned out."""
    from swarmd.workflows import mining

    name, client = require_name(name or kind, "suite"), SwarmConsensus()
    if output is not None and output.exists():
        raise Misuse(f"{output} exists; name a new file")
    wanted = [word.strip() for listed in types for word in listed.split(",")]
    tasks, account = mining.mine(client, kind, max_tasks, max_chars, wanted)
    if not options["as_json"]:
        say(account)
    if output is None:
        change = config_edits.suite_change(name, tasks, Scoring("choice"), account)
        propose_edit(client, *change, options)
        return
    output.write_bytes(encode_tasks(tasks))
    if options["as_json"]:
        print_json({"file": str(output), "tasks": len(tasks), "account": account})

"""Suites. A command that changes one opens a proposal."""

from pathlib import Path
from typing import Any, cast, get_args

import click
import msgspec

from swarmd.client import SwarmConsensus, config_edits
from swarmd.commands.common import (
    json_option,
    print_json,
    print_table,
    proposal_options,
    say,
    to_decimal,
)
from swarmd.commands.configuring import ProposalOptions, propose_edit
from swarmd.commands.mining import mine
from swarmd.schema.errors import Misuse
from swarmd.schema.suite import Scorer, Scoring


@click.group()
def suite() -> None:
    """Add the tasks on which agents are evaluated and trained."""


suite.add_command(mine)


@suite.command("add")
@click.argument("name", metavar="SUITE")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--scorer", type=click.Choice(get_args(Scorer)), required=True, help="How an answer is judged."
)
@click.option("--max-tokens", type=int, metavar="N", help="The most that an answer may take.")
@click.option("--tolerance", type=to_decimal, metavar="X", help="numeric: how far off is right.")
@click.option(
    "--relative-tolerance", type=to_decimal, metavar="X", help="The same, as a share of the target."
)
@click.option(
    "--command", metavar="CMD", help="command: judges the files answer, target and input."
)
@click.option("--timeout-seconds", type=int, metavar="N", help="The command's time for an answer.")
@click.option("--memory-mib", type=int, metavar="N", help="The command's memory.")
@proposal_options
def add_suite(name: str, file: Path, **options: Any) -> None:
    """Propose a suite, from a JSONL or CSV file with `input` and `target`, or chat `messages`."""
    from swarmd.models.suite_files import read_tasks

    try:
        scoring = msgspec.convert(
            {key: options.pop(key) for key in Scoring.__struct_fields__}, Scoring
        )
    except msgspec.ValidationError as error:
        raise Misuse(str(error).replace("`$.", "`--").replace("_", "-")) from None
    tasks = read_tasks(file, scoring.scorer)
    change = config_edits.suite_change(name, tasks, scoring)
    propose_edit(SwarmConsensus(), *change, cast(ProposalOptions, options))


@suite.command("list")
@json_option
def list_suites(as_json: bool) -> None:
    """List the merged suites."""
    suites = SwarmConsensus().config().suites
    if as_json:
        print_json(suites)
    elif suites:
        rows = ((name, s.scoring.scorer, s.tasks, s.sha256[:12]) for name, s in suites.items())
        print_table(("suite", "scorer", "tasks", "sha256"), rows)
    else:
        say("No suites. Propose one with `swarmd suite add`.")

"""Suites. A command that changes one opens a proposal."""

from pathlib import Path
from typing import Unpack, get_args

import click

from swarmd.client import SwarmConsensus, config_edits
from swarmd.commands.common import json_option, print_json, print_table, proposal_options, say
from swarmd.commands.configuring import ProposalOptions, propose_edit
from swarmd.commands.mining import mine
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
@proposal_options
def add_suite(name: str, file: Path, scorer: Scorer, **options: Unpack[ProposalOptions]) -> None:
    """Propose a suite, from a JSONL or CSV file with `input` and `target`."""
    from swarmd.models.suite_files import read_tasks

    tasks = read_tasks(file, scorer)
    change = f"Add suite {name}\n\n{len(tasks)} tasks, scored by {scorer}."
    propose_edit(
        SwarmConsensus(), change, config_edits.add_suite(name, tasks, Scoring(scorer)), options
    )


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

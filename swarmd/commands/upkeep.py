"""Diagnosing a set-up, and restoring a lost hub."""

import shlex
from datetime import UTC, datetime
from pathlib import Path

import click

from swarmd.commands.common import json_option, print_json, say
from swarmd.schema.values import counted, printable

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Diagnose this hub or clone, and the model set-up. Exits 1 on a problem."""
    from swarmd.workflows.doctor import diagnose

    findings = []
    for finding in diagnose(Path.cwd()):
        findings.append(finding)
        if not as_json:
            level = click.style(f"{finding.level:8}", fg=_COLOURS[finding.level])
            click.echo(f"{level} {finding.subject:10} {printable(finding.detail)}")
            if finding.next_step:
                say(f"{'':19} Next: {finding.next_step}")
    if as_json:
        print_json(findings)
    raise SystemExit(1 if any(finding.level == "problem" for finding in findings) else 0)


@click.command()
@click.argument("hub", type=click.Path(path_type=Path))
@click.option(
    "--from", "source", metavar="CLONE", required=True, help="A clone, mirror or bundle of the hub."
)
@click.option(
    "--node-key",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The lost hub's node key. Without it, members must name a new one.",
)
@click.option("--genesis", metavar="ID", help="Refuse any other swarm.")
@click.option("--entry", metavar="ID", help="End the ledger here, if the node went bad after it.")
@json_option
def restore(
    hub: Path,
    source: str,
    node_key: Path | None,
    genesis: str | None,
    entry: str | None,
    as_json: bool,
) -> None:
    """Build a hub out of a copy of one that is lost."""
    from swarmd.workflows.restore import restore_hub

    made = restore_hub(hub, source, node_key=node_key, genesis=genesis, entry=entry)
    if as_json:
        print_json(made)
        return
    written = datetime.fromtimestamp(made.time, UTC)
    say(
        f"Restored {made.hub}, with {made.branch} at {made.head[:10]}.",
        f"Genesis: {made.genesis}",
        f"Verified {counted(made.entries, 'entry')}, up to {made.entry[:10]} of {written}.",
        "A clone that has verified a later entry will refuse this hub; restore from that clone.",
        f"Open proposals: {len(made.proposals)}. Waiting statements: {made.statements}."
        f" Other branches: {len(made.branches)}. Tags: {len(made.tags)}.",
        *(f"Left out {ref}: its name collides with swarmd's." for ref in made.left_out),
        *(f"The source lacks the adapter {id_}; push it again." for id_ in made.missing_adapters),
        "",
    )
    start = f"swarmd -C {shlex.quote(str(hub))} start"
    if made.new_node_key is None:
        say(f"Next: {start}")
    else:
        say(
            "The hub has a new node key. All but f voters must now run, in a clone of this hub:",
            f"    swarmd node replace '{made.new_node_key}'",
            f"Then: {start}",
        )

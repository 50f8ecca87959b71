"""Options and printing that commands share. All that they print passes through here as text."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

import click
import msgspec

from swarmd.client.reports import ProposalReport
from swarmd.schema.values import CONTROL, format_decimal, printable

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_STYLES = {
    "green": ("merged", "queued", "approve", "passed", "gain"),
    "red": ("rejected", "conflicted", "failed", "reject"),
    "dim": ("expired", "withdrawn", "superseded", "abstain", "-"),
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}


def signer_options(command: F) -> F:
    name = click.option("--as", "signer", metavar="NAME", help="Sign as this member.")
    key = click.option("--key", metavar="KEY", help="Sign with this key file.")
    return name(key(command))


def proposal_options(command: F) -> F:
    """For commands that change `.swarm/`, and so open a proposal."""
    name = click.option("--name", "proposal", metavar="NAME", help="Name the proposal.")
    return name(signer_options(json_option(command)))


def to_decimal(text: str) -> Decimal:
    try:
        value = Decimal(text)
    except InvalidOperation:
        value = Decimal("NaN")
    if not value.is_finite():
        raise click.BadParameter(f"{text!r} is not a number such as 0.8")
    return value


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def print_json(report: object) -> None:
    encoded = msgspec.json.Encoder(decimal_format="number").encode(report)
    text = msgspec.json.format(encoded).decode()
    # JSON leaves some characters raw that a terminal would act on.
    click.echo(re.sub(CONTROL, lambda found: f"\\u{ord(found[0]):04x}", text))


def print_proposed(report: ProposalReport, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    say(*report.notes)
    if report.state == "open":
        say(f"Members vote with: swarmd vote {report.name} approve")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun if number == 1 else re.sub('y$', 'ie', noun) + 's'}"


def cell(value: object) -> str:
    if isinstance(value, Decimal):
        return format_decimal(round(value, 4))
    return "-" if value is None else printable(str(value)).replace("\n", " ")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column.upper(), overflow="fold")
    for row in rows:
        table.add_row(*(Text(text, style=_STYLE_OF.get(text, "")) for text in map(cell, row)))
    # A pipe gets one line a row, however long.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))

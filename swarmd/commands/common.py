"""Options and printing that commands share. All that they print passes through here as text."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

import click
import msgspec

from swarmd.client.proposal_reports import ProposalReport
from swarmd.client.reports import to_json
from swarmd.schema.values import CONTROL, format_decimal, printable

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
reason_option = click.option("-m", "--message", "reason", default="", help="Give a reason.")
_COLOURS = {
    "green": ("merged", "queued", "approve", "passed", "gain"),
    "red": ("rejected", "conflicted", "failed", "reject"),
    "bright_black": ("expired", "withdrawn", "superseded", "abstain", "-"),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}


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


def print_json(report: object, *, one_line: bool = False) -> None:
    text = msgspec.json.format(to_json(report), indent=0 if one_line else 2).decode()
    # JSON leaves some characters raw that a terminal would act on.
    click.echo(re.sub(CONTROL, lambda found: f"\\u{ord(found[0]):04x}", text))


def print_notes(notes: Sequence[str], as_json: bool) -> None:
    """What the hub answered to a statement."""
    if as_json:
        print_json({"notes": notes})
    else:
        say(*notes or ["This statement is already on its way."])


def print_proposed(report: ProposalReport, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    say(*report.notes)
    if report.state == "open":
        say(f"Members vote with: swarmd vote {report.name} approve")


def cell(value: object) -> str:
    if isinstance(value, Decimal):
        return format_decimal(round(value, 4))
    return "-" if value is None else printable(str(value)).replace("\n", " ")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row. Free text belongs in the last column, which is never padded."""
    table = [[column.upper() for column in columns], *(list(map(cell, row)) for row in rows)]
    widths = [*(max(map(len, column)) for column in list(zip(*table, strict=True))[:-1]), 0]

    def line(row: list[str]) -> str:
        cells = zip(row, widths, strict=True)
        return "  ".join(click.style(text.ljust(w), fg=_COLOUR_OF.get(text)) for text, w in cells)

    header = "  ".join(map(str.ljust, table[0], widths))
    click.echo("\n".join((click.style(header, bold=True), *map(line, table[1:]))))

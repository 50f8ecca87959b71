"""What `doctor` reports. A check is a generator of findings, and one that fails stops no other."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from swarmd.schema.errors import SwarmError

Level = Literal["ok", "warning", "problem"]


class Finding(Struct, frozen=True):
    level: Level
    subject: str
    detail: str
    next_step: str | None = None


def ok(subject: str, detail: str) -> Finding:
    return Finding("ok", subject, detail)


def warning(subject: str, detail: str, next_step: str) -> Finding:
    return Finding("warning", subject, detail, next_step)


def problem(subject: str, detail: str, next_step: str) -> Finding:
    return Finding("problem", subject, detail, next_step)


def guarded(subject: str, check: Iterable[Finding]) -> Iterator[Finding]:
    try:
        yield from check
    except (SwarmError, OSError) as error:
        yield problem(subject, f"cannot be checked: {error}", "mend that, and run this again")

"""Showing long work on standard error: a bar on a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swarmd.commands.common import say
from swarmd.models.jobs import Note, Progress, Report

_LINE_INTERVAL_S = 3


def describe(progress: Progress) -> str:
    count = f" {progress.done}/{progress.total}" if progress.total > 1 else ""
    loss = "" if progress.loss is None else f", loss {progress.loss:.3f}"
    return f"{progress.stage}{count}{loss}"


def showing_notes(news: Progress | Note) -> None:
    if isinstance(news, Note):
        facts = (f"{key}={value}" for key, value in news.facts.items())
        say(" ".join((f"event={news.event}", *facts)), err=True)


@contextmanager
def showing_progress(*, notes: bool = True) -> Iterator[Report]:
    with _display() as show:

        def report(news: Progress | Note) -> None:
            if isinstance(news, Progress):
                show(news)
            elif notes:
                showing_notes(news)

        yield report


@contextmanager
def _display() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        due = time.monotonic() + _LINE_INTERVAL_S

        def print_line(progress: Progress) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _LINE_INTERVAL_S
                say(f"... {describe(progress)}", err=True)

        yield print_line
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("starting", total=None)
        yield lambda p: display.update(
            task, description=describe(p), completed=p.done, total=p.total or None
        )

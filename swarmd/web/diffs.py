"""A revision's diff as rows to show, file by file."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pygit2

from swarmd.client.proposal_reports import patches_of
from swarmd.ledger.objects import Objects
from swarmd.ledger.trees import show_path
from swarmd.web.limits import MAX_SHOWN_DIFF_LINES

_KINDS = {"+": "added", "-": "removed", " ": "context"}
_MOST_LINE_CHARS = 2000


class Row(NamedTuple):
    kind: str
    old: int | str
    new: int | str
    text: str


class File(NamedTuple):
    path: str
    status: str
    modes: str | None
    is_binary: bool
    added: int
    removed: int
    rows: list[Row]


class Diff(NamedTuple):
    files: list[File]
    changed_files: int
    is_cut: bool


def shown_diff(objects: Objects, revision: str) -> Diff:
    patches = patches_of(objects, revision)
    files: list[File] = []
    room, is_cut = MAX_SHOWN_DIFF_LINES, False
    for patch in filter(None, patches):
        if room <= 0:
            return Diff(files, len(patches), True)
        delta, rows = patch.delta, list(islice(_rows(patch), room + 1))
        is_cut |= len(rows) > room or any(len(row.text) > _MOST_LINE_CHARS for row in rows)
        shown = [row._replace(text=row.text[:_MOST_LINE_CHARS]) for row in rows[:room]]
        modes = [f"{side.mode:o}" for side in (delta.old_file, delta.new_file) if side.mode]
        unusual = " → ".join(dict.fromkeys(modes)) if set(modes) != {"100644"} else None
        path, status = show_path(delta.new_file.raw_path), str(delta.status.name).lower()
        _, added, removed = patch.line_stats
        files.append(File(path, status, unusual, bool(delta.is_binary), added, removed, shown))
        room -= len(rows) + 5
    return Diff(files, len(patches), is_cut)


def _rows(patch: pygit2.Patch) -> Iterator[Row]:
    for hunk in patch.hunks:
        yield Row("hunk", "", "", f"@@ -{hunk.old_start} +{hunk.new_start} @@")
        for line in hunk.lines:
            old, new = (
                number if number > 0 else "" for number in (line.old_lineno, line.new_lineno)
            )
            text = line.raw_content.decode(errors="backslashreplace").strip("\n")
            yield Row(_KINDS.get(line.origin, "hunk"), old, new, text)

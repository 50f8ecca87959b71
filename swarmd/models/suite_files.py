"""Read the JSONL and CSV files that people keep their tasks in."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePath

from swarmd.models import grading
from swarmd.models.answers import Answer
from swarmd.models.suite_rows import TARGET_NAMES, Fields, Row, field_name
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_SUITE_BYTES
from swarmd.schema.suite import Scorer, Scoring, Task, choices

MAX_CHOICES = 64

_IS_JSON = {".jsonl": True, ".ndjson": True, ".csv": False, ".tsv": False}
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20

_Rows = Iterator[tuple[int, Fields]]
"""Each row's line number and its named values."""


def read_tasks(path: Path, scorer: Scorer) -> list[Task]:
    try:
        with path.open("rb") as file:
            return parse_tasks(file.read(MAX_SUITE_BYTES + 1), path, scorer)
    except OSError as error:
        raise Refused(
            f"{path}: cannot read it ({error.strerror}); name a JSONL or CSV file"
        ) from None


def parse_tasks(data: bytes, path: PurePath, scorer: Scorer) -> list[Task]:
    """`path` only names the data, and hints at its format."""
    try:
        text = _text(data)
        is_json = _IS_JSON.get(path.suffix.lower(), text.lstrip()[:1] in ("{", "["))
        rows = _json_rows(text) if is_json else _csv_rows(text)
        numbered = [(line, Row(line, scorer).task(values)) for line, values in rows]
        if not numbered:
            raise Refused("it holds no tasks; give one a line, each with an input and a target")
        if scorer == "choice":
            _check_choices(numbered)
        elif scorer == "regex":
            _check_solutions(numbered)
    except Refused as error:
        raise Refused(f"{path}: {error}") from None
    return [task for _, task in numbered]


def _text(data: bytes) -> str:
    if len(data) > MAX_SUITE_BYTES:
        raise Refused(f"a suite may be at most {MAX_SUITE_BYTES >> 20} MiB; keep fewer tasks")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"line {line} is not UTF-8 text; save it as UTF-8 JSONL or CSV") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _json_rows(text: str) -> _Rows:
    advice = 'write one object a line, like {"input": "...", "target": "..."}'
    if text.lstrip().startswith("["):
        raise Refused(f"it is a JSON array; {advice} (`jq -c '.[]'` does that)")
    for line, source in enumerate(text.split("\n"), 1):
        if not source.strip():
            continue
        try:
            # Numbers stay as they were written: a target of 1.50 is not 1.5.
            row = json.loads(source, parse_int=str, parse_float=str, object_pairs_hook=tuple)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
            raise Refused(f"line {line} is not JSON ({cause}); {advice}") from None
        if not isinstance(row, tuple):
            raise Refused(f"line {line} is not a JSON object; {advice}")
        yield line, row


def _csv_rows(text: str) -> _Rows:
    lines = io.StringIO(text).readlines()
    start, separator = _find_header(lines)
    csv.field_size_limit(MAX_SUITE_BYTES)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        header = next(reader)
        line = start + reader.line_num + 1
        for row in reader:
            if any(cell.strip() for cell in row[len(header) :]):
                raise Refused(
                    f"line {line} has {len(row)} cells but the header has {len(header)}; "
                    f'put text that contains {separator!r} in "double quotes"'
                )
            if any(cell.strip() for cell in row) and row != header:
                yield line, tuple(zip(header, row, strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise Refused(f'line {line} is not CSV ({error}); inside quotes, write " as ""') from None


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The header's index, below any title, and the separator that makes it a header."""
    for index, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        for separator in _SEPARATORS:
            names = {field_name(cell) for cell in line.split(separator)}
            if "input" in names and names.intersection(TARGET_NAMES):
                return index, separator
    raise Refused("no header row names the columns input and target; add one, or give JSONL")


def _check_solutions(numbered: list[tuple[int, Task]]) -> None:
    for line, task in numbered:
        if task.solution and not grading.matches(Scoring("regex"), task, Answer(task.solution)):
            raise Refused(f"line {line}: the solution does not match the target; mend one of them")


def _check_choices(numbered: list[tuple[int, Task]]) -> None:
    answers = choices(task for _, task in numbered)
    if len(answers) < 2:
        raise Refused(
            f"every target is {answers[0]!r}, so the choice scorer has nothing to choose among; "
            "add tasks with other targets"
        )
    if len(answers) > MAX_CHOICES:
        raise Refused(
            f"it has {len(answers)} different targets and the choice scorer takes at most "
            f"{MAX_CHOICES}; use --scorer exact or --scorer contains"
        )
    first_spelling: dict[str, tuple[int, str]] = {}
    for line, task in numbered:
        word = unicodedata.normalize("NFKC", task.target).casefold().removesuffix(".")
        first_line, spelling = first_spelling.setdefault(word, (line, task.target))
        if spelling != task.target:
            raise Refused(
                f"line {line} has the target {task.target!r} but line {first_line} has "
                f"{spelling!r}, which would be two choices; spell them alike"
            )

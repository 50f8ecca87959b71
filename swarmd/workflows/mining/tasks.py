"""What the miners share."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from swarmd.schema.suite import Task

LEAST_OF_EACH = 10

_PULL_REQUESTS = re.compile(r"(\s*\(#\d+\))+$")


class Mined(NamedTuple):
    tasks: list[Task]
    account: str  # where they came from, for those who vote on them


def plain_subject(subject: str) -> str:
    return _PULL_REQUESTS.sub("", subject.strip())


def unambiguous(tasks: Iterable[Task]) -> list[Task]:
    """Each input once, and none that was seen with two targets."""
    targets: dict[str, set[str]] = {}
    for task in tasks:
        targets.setdefault(task.input, set()).add(task.target)
    return [Task(text, min(seen)) for text, seen in targets.items() if len(seen) == 1]

"""Suites: tasks, their stored form, and the split that keeps training away from testing."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

import msgspec

from swarmd.schema.errors import Refused
from swarmd.schema.policy import Settings

Scorer = Literal["choice", "exact", "contains"]


class Scoring(Settings, frozen=True, omit_defaults=True):
    """A suite's `.toml` file."""

    scorer: Scorer


class Task(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    input: str
    target: str


class Parts(NamedTuple):
    train: list[Task]
    evaluation: list[Task]
    held_out: list[Task]


def encode_tasks(tasks: Iterable[Task]) -> bytes:
    return msgspec.json.Encoder().encode_lines(tasks)


def decode_tasks(stored: bytes) -> list[Task]:
    try:
        return msgspec.json.Decoder(Task).decode_lines(stored)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise Refused(f"{error}; write it with `swarmd suite add`") from None


def split(tasks: Iterable[Task]) -> Parts:
    """Split 60/20/20 by the input's hash, so that a task stays in its part as the suite grows."""
    parts = Parts([], [], [])
    by_fifth = (parts.train, parts.train, parts.train, parts.evaluation, parts.held_out)
    for task in dict.fromkeys(tasks):
        by_fifth[int.from_bytes(sha256(task.input.encode()).digest()) % 5].append(task)
    return parts


def choices(tasks: Iterable[Task]) -> list[str]:
    """The answers among which the `choice` scorer picks."""
    return sorted({task.target for task in tasks})


def sample(tasks: Sequence[Task], count: int, seed: str) -> list[Task]:
    """Draw by hash, so that the seed gives the same tasks on every Python."""
    return sorted(tasks, key=lambda task: sha256(f"{seed}\n{task.input}".encode()).digest())[:count]

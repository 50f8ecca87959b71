"""Suites: tasks, their stored form, and the split that keeps training away from testing."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from swarmd.schema.errors import Refused
from swarmd.schema.policy import Command, Settings
from swarmd.schema.values import format_decimal, require_between

Scorer = Literal["choice", "exact", "contains", "regex", "numeric", "command"]
Role = Literal["system", "user", "assistant"]

MINED_TASKS, MINED_CHANGE_CHARS = 2000, 4000  # the most, unless more are asked for
TARGET_IS_A_TEST: tuple[Scorer, ...] = ("regex", "command")
_SCORERS_TAKING = {
    "max_tokens": ("exact", "contains", "regex", "numeric", "command"),
    "tolerance": ("numeric",),
    "relative_tolerance": ("numeric",),
    "command": ("command",),
    "timeout_seconds": ("command",),
    "memory_mib": ("command",),
}


class Scoring(Settings, frozen=True, omit_defaults=True):
    """A suite's `.toml` file."""

    scorer: Scorer
    max_tokens: Annotated[int, Meta(ge=1, le=4096)] | None = None
    tolerance: Decimal | None = None
    relative_tolerance: Decimal | None = None
    command: Command | None = None
    timeout_seconds: Annotated[int, Meta(ge=1, le=600)] | None = None
    memory_mib: Annotated[int, Meta(ge=16, le=16_384)] | None = None

    def __post_init__(self) -> None:
        for name, scorers in _SCORERS_TAKING.items():
            if getattr(self, name) is not None and self.scorer not in scorers:
                raise ValueError(f"the {self.scorer} scorer takes no {name}; leave it out")
        if self.scorer == "command" and self.command is None:
            raise ValueError("the command scorer needs a command that judges the file `answer`")
        if self.tolerance is not None:
            require_between(self.tolerance, 10**12, 20, "tolerance")
        if self.relative_tolerance is not None:
            require_between(self.relative_tolerance, 1, 20, "relative_tolerance")

    def encode(self) -> bytes:
        """The line that stands for these settings in the suite's hash."""
        settings = {
            name: format_decimal(value) if isinstance(value, Decimal) else str(value)
            for name in sorted(_SCORERS_TAKING)
            if (value := getattr(self, name)) is not None
        }
        suffix = b" " + msgspec.json.encode(settings) if settings else b""
        return self.scorer.encode() + suffix + b"\n"


class Turn(Struct, frozen=True, order=True, forbid_unknown_fields=True):
    role: Role
    content: str


class Task(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    input: str
    target: str
    history: tuple[Turn, ...] = ()  # what was said before the input
    alternatives: tuple[str, ...] = ()  # as good as the target
    solution: str = ""  # an answer that passes, where the target is a test

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target, *self.alternatives)

    @property
    def question(self) -> str:
        """All that an agent is shown of the task."""
        return "\n".join((*(turn.content for turn in self.history), self.input))

    def answer_to_teach(self, scoring: Scoring) -> str:
        """Empty if there is none."""
        return self.solution if scoring.scorer in TARGET_IS_A_TEST else self.target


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
    """Split 60/20/20 by the question's hash, so a task stays in its part as the suite grows."""
    parts = Parts([], [], [])
    by_fifth = (parts.train, parts.train, parts.train, parts.evaluation, parts.held_out)
    for task in dict.fromkeys(tasks):
        by_fifth[int.from_bytes(sha256(task.question.encode()).digest()) % 5].append(task)
    return parts


def choices(tasks: Iterable[Task]) -> list[str]:
    """The answers among which the `choice` scorer picks."""
    return sorted({task.target for task in tasks})


def sample(tasks: Sequence[Task], count: int, seed: str) -> list[Task]:
    """Draw by hash, so that the seed gives the same tasks on every Python."""
    return sorted(tasks, key=lambda t: sha256(f"{seed}\n{t.question}".encode()).digest())[:count]

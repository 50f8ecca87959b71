"""What every kind of model is asked, and what it gives back."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Turn

MAX_REASON_CHARS = 1000


class Overlong(ModelError):
    """A task does not fit the model whole."""


class Answer(NamedTuple):
    text: str
    finished: bool = True  # False if it was stopped before the end of its turn
    entropy: float | None = None
    confidence: float | None = None  # of a choice


def conversation(prompt: str, history: Sequence[Turn], text: str) -> list[Turn]:
    """An agent's prompt leads any system message that the task has."""
    system = [Turn("system", prompt)] if prompt.strip() else []
    return merge_turns([*system, *history, Turn("user", text)])


def merge_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Many chat templates refuse two turns running from one role."""
    return [
        Turn(role, "\n\n".join(turn.content for turn in run))
        for role, run in groupby(turns, lambda turn: turn.role)
    ]


def brief(reason: str) -> str:
    reason = reason.strip()
    return reason if len(reason) <= MAX_REASON_CHARS else f"{reason[: MAX_REASON_CHARS - 3]}..."

"""Lay several examples out as one sequence: their shared prefix once, each example behind it.

Every example sees the prefix and itself, at the positions it would have alone, so the result is
that of a padded batch without the padding or the repeated prompt.
"""

from collections.abc import Iterator
from typing import NamedTuple

from swarmd.models.chat import shared_length
from swarmd.models.evaluation import runs

PREFIX = -1

_OWN_TOKENS = 512
_MOST_KEPT_TOKENS = 1536


class Example(NamedTuple):
    question: list[int]
    answer: list[int]
    rivals: list[list[int]] | None = None
    """For each answer token, the only tokens that may be written there."""


class Pack(NamedTuple):
    examples: list[Example]
    tokens: list[int]
    positions: list[int]
    owners: list[int]
    """For each token, its example's index or `PREFIX`."""
    predicting: list[int]
    """The places from which the answer tokens are predicted, in order."""

    @property
    def recomputed(self) -> bool:
        """Keeping every activation of a long pack takes more memory than the model."""
        return len(self.tokens) > _MOST_KEPT_TOKENS


def packs(batch: list[Example]) -> Iterator[Pack]:
    shared = shared_length([example.question for example in batch])
    sizes = [len(question) - shared + len(answer) for question, answer, _ in batch]
    # Attention costs the square of a pack's length, and each further pack repeats the prefix.
    for run in runs(sizes, len(batch), max(_OWN_TOKENS, shared)):
        yield pack(batch[run.start : run.stop])


def pack(examples: list[Example]) -> Pack:
    shared = shared_length([example.question for example in examples])
    tokens = examples[0].question[:shared]
    positions, owners = list(range(shared)), [PREFIX] * shared
    predicting: list[int] = []
    for index, (question, answer, _) in enumerate(examples):
        own = question[shared:] + answer[:-1]
        tokens += own
        positions += range(shared, shared + len(own))
        owners += [index] * len(own)
        predicting += range(len(tokens) - len(answer), len(tokens))
    # Nothing sees what comes after it, so the filling changes no result.
    filling = [0] * (-len(tokens) % _length_step(len(tokens)))
    return Pack(examples, tokens + filling, positions + filling, owners + filling, predicting)


def _length_step(length: int) -> int:
    """A CPU's matrix kernels are compiled and kept for each shape, so there are only eight lengths
    between one power of two and the next."""
    return 1 << max(4, length.bit_length() - 4)

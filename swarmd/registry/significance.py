"""The paired test that decides whether an adapter or a variant really gained."""

from collections.abc import Sequence
from decimal import Decimal, localcontext

from swarmd.schema.values import EXACT


def changed(before: Sequence[bool], after: Sequence[bool]) -> tuple[int, int]:
    """How many tasks are newly right, and how many newly wrong."""
    pairs = list(zip(before, after, strict=True))
    return pairs.count((False, True)), pairs.count((True, False))


def p_value(wins: int, losses: int) -> Decimal:
    """The exact one-sided sign test (McNemar's) over the tasks whose result changed."""
    count = wins + losses
    with localcontext(EXACT):
        tail = term = Decimal(2) ** -count
        for lost in range(losses):
            term = term * (count - lost) / (lost + 1)
            tail += term
        return tail


def is_gain(wins: int, losses: int, significance: Decimal) -> bool:
    return wins > losses and p_value(wins, losses) <= significance

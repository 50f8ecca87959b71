"""The paired test that decides whether an adapter really gained."""

from decimal import Decimal, localcontext

from swarmd.schema.values import EXACT


def p_value(wins: int, losses: int) -> Decimal:
    """The exact one-sided sign test (McNemar's) over the tasks whose result changed."""
    changed = wins + losses
    with localcontext(EXACT):
        tail = term = Decimal(2) ** -changed
        for lost in range(losses):
            term = term * (changed - lost) / (lost + 1)
            tail += term
        return tail


def is_gain(wins: int, losses: int, significance: Decimal) -> bool:
    return wins > losses and p_value(wins, losses) <= significance

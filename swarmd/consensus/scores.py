"""The score by which the better of two rivals wins, in whole millionths."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from swarmd.consensus.checks import Report
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.reputation import MAX_WEIGHT
from swarmd.consensus.state import State
from swarmd.schema.values import EXACT, format_decimal

_ONE = 10**6


class Score(NamedTuple):
    total: int
    coverage: int
    quality: int
    reputation: int

    def texts(self) -> list[str]:
        return [format_decimal(EXACT.divide(part, _ONE)) for part in self]


def score(state: State, proposal: Proposal, reports: Sequence[Report]) -> Score:
    """`reports` are on the tree that it gives by itself. What none reports counts as 0."""
    policy, proposer = state.config.policy.rivals, proposal.proposer
    weight = state.weights([proposer])[proposer] if proposer in state.config.members else 0
    parts = (
        _mean(report.coverage for report in reports),
        _mean(report.quality for report in reports),
        weight * _ONE // MAX_WEIGHT,
    )
    factors = (policy.coverage, policy.quality, policy.reputation)
    return Score(
        sum(int(EXACT.multiply(*pair)) for pair in zip(factors, parts, strict=True)), *parts
    )


def _mean(metrics: Iterable[Decimal | None]) -> int:
    known = [int(EXACT.multiply(metric, _ONE)) for metric in metrics if metric is not None]
    return sum(known) // max(1, len(known))

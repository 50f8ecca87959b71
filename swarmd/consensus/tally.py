"""Counting votes against a threshold, in whole thousandths of weight."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from swarmd.schema.statements import Choice
from swarmd.schema.values import Weight, format_weight


class Bar(NamedTuple):
    """What one rule asks of one revision."""

    rule: str
    electorate: list[str]
    thresholds: tuple[str, ...]  # the highest counts
    min_approvals: int


class Tally(Struct, frozen=True):
    rule: str
    approve: Weight
    reject: Weight
    total: Weight
    needed: Weight
    approvals: int
    rejections: int
    voters: int
    min_approvals: int

    @property
    def passes(self) -> bool:
        return self.approve >= self.needed and self.approvals >= self.min_approvals

    @property
    def can_pass(self) -> bool:
        """Whoever is silent or abstains may yet approve."""
        return (
            self.total - self.reject >= self.needed
            and self.voters - self.rejections >= self.min_approvals
        )

    def __str__(self) -> str:
        approve, total, needed = map(format_weight, (self.approve, self.total, self.needed))
        return f"{approve} of {total}, needs {needed}"

    def in_full(self) -> str:
        """With the count of approvals, where that is what decides."""
        if not self.needed:
            return f"{self.approvals} of {self.voters} members, needs {self.min_approvals}"
        if self.approve >= self.needed and not self.passes:
            return f"{self} and {self.min_approvals} approvals (has {self.approvals})"
        return str(self)


def needed_weight(threshold: str, total: Weight) -> Weight:
    match threshold:
        case "any":
            return 0
        case "majority":
            return min(total // 2 + 1, total)
        case "supermajority" | "67%":
            numerator, denominator = 2, 3
        case "unanimous":
            numerator, denominator = 1, 1
        case percentage:
            numerator, denominator = Decimal(percentage.removesuffix("%")).as_integer_ratio()
            denominator *= 100
    return -(-total * numerator // denominator)


def tally(bar: Bar, weights: Mapping[str, Weight], votes: Mapping[str, Choice]) -> Tally:
    """Against the weight of the whole electorate, so silence never lowers the bar."""
    total = sum(weights[voter] for voter in bar.electorate)
    approving = [weights[voter] for voter in bar.electorate if votes.get(voter) == "approve"]
    rejecting = [weights[voter] for voter in bar.electorate if votes.get(voter) == "reject"]
    return Tally(
        rule=bar.rule,
        approve=sum(approving),
        reject=sum(rejecting),
        total=total,
        needed=max(needed_weight(threshold, total) for threshold in bar.thresholds),
        approvals=len(approving),
        rejections=len(rejecting),
        voters=len(bar.electorate),
        min_approvals=bar.min_approvals,
    )

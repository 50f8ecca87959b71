"""Counting votes against a threshold, in whole thousandths of weight."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct

from swarmd.schema.config import Config
from swarmd.schema.statements import Choice
from swarmd.schema.values import Weight, format_weight


class Tally(Struct, frozen=True):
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


def electorate(config: Config, proposer: str) -> list[str]:
    """The voters less the proposer, who votes only where nobody else could."""
    return [name for name in config.voters if name != proposer] or config.voters


def needed_weight(threshold: str, total: Weight) -> Weight:
    match threshold:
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


def tally(
    config: Config, weights: Mapping[str, Weight], votes: Mapping[str, Choice], changes_config: bool
) -> Tally:
    """`weights` is the whole electorate, so silence never lowers the bar."""
    rule, total = config.policy.consensus, sum(weights.values())
    outnumbers_faulty = (len(config.voters) - 1) // 3 + 1
    needed = needed_weight(rule.threshold, total)
    min_approvals = rule.min_approvals or outnumbers_faulty
    if changes_config:
        needed = max(needed, needed_weight("supermajority", total))
        min_approvals = max(min_approvals, outnumbers_faulty)
    if rule.threshold == "unanimous":  # a member of no weight must agree too
        min_approvals = len(weights)
    approving = [weights[voter] for voter, vote in votes.items() if vote == "approve"]
    rejecting = [weights[voter] for voter, vote in votes.items() if vote == "reject"]
    return Tally(
        approve=sum(approving),
        reject=sum(rejecting),
        total=total,
        needed=needed,
        approvals=len(approving),
        rejections=len(rejecting),
        voters=len(weights),
        min_approvals=min_approvals,
    )

"""Phi: how evenly a swarm's agents spread over the niches that the policy defines."""

from collections import Counter
from collections.abc import Collection
from decimal import Decimal, localcontext

from swarmd.schema.config import Config
from swarmd.schema.values import EXACT

PLACES = Decimal("0.000001")


def niche_counts(config: Config, swarm: str) -> dict[str, int]:
    held = Counter(agent.niche for agent in config.agents.values() if agent.swarm == swarm)
    return {niche: held[niche] for niche in config.policy.diversity.niches}


def phi(counts: Collection[int]) -> Decimal:
    """H / log K, where `counts` has one number for each of the K niches, empty ones too."""
    if len(counts) <= 1:
        return Decimal(1)
    with localcontext(EXACT):
        shares = [Decimal(count) / sum(counts) for count in counts if count]
        entropy = abs(sum((share * share.ln() for share in shares), Decimal(0)))
        return (entropy / Decimal(len(counts)).ln()).quantize(PLACES)


def swarm_phi(config: Config, swarm: str) -> Decimal:
    return phi(niche_counts(config, swarm).values())

"""Choosing by U_SIS which agents to retire, and which to derive variants from."""

from collections import Counter
from collections.abc import Collection

from swarmd.registry.agents import Registry
from swarmd.registry.diversity import phi
from swarmd.registry.health import Standing, SwarmHealth


def proven(registry: Registry, swarm: SwarmHealth) -> list[Standing]:
    """Strongest first, the agents with a file and a full window. Others cannot be judged yet."""
    config = registry.config
    return [
        standing
        for standing in swarm.ranking
        if standing.agent_id in config.agents
        and len(registry.records(standing.agent_id)) >= config.policy.gate.window
    ]


def weakest(
    registry: Registry, swarm: SwarmHealth, count: int, in_question: Collection[str]
) -> list[Standing]:
    """Those `in_question` have a proposal open, so they may leave, and hold no niche here."""
    config, policy = registry.config, registry.config.policy
    staying = [s for s in swarm.ranking if s.agent_id in config.agents.keys() - set(in_question)]
    held = Counter(standing.niche for standing in staying)

    def closes_the_gate(niche: str | None) -> bool:
        before, after = (
            phi([counts[name] for name in policy.diversity.niches])
            for counts in (held, held - Counter([niche]))
        )
        return after < min(before, policy.gate.phi_threshold or 0)

    chosen: list[Standing] = []
    for standing in reversed(proven(registry, swarm)[1:]):
        if len(chosen) == count or held.total() <= policy.evolution.min_agents:
            break
        niche, agent_id = standing.niche, standing.agent_id
        # A member's agent is its reviewer: without it, that member could never approve.
        spared = agent_id in in_question or agent_id in config.members
        if not (spared or (niche and held[niche] == 1) or closes_the_gate(niche)):
            chosen.append(standing)
            held[niche] -= 1
    return chosen

"""U_SIS: one score that ranks a swarm's agents. Nothing that decides may import this module."""

import re
from collections.abc import Iterable
from decimal import Decimal

from msgspec import Struct

from swarmd.registry.agents import Registry
from swarmd.registry.diversity import PLACES, niche_counts, swarm_phi


class Standing(Struct, frozen=True):
    """A term is None where nothing has measured it, and then counts as 0."""

    agent_id: str
    niche: str | None
    u_sis: Decimal
    mean_fitness: Decimal | None
    min_fitness: Decimal | None
    cost: Decimal | None
    exploration: Decimal | None
    output_entropy: Decimal | None


class SwarmHealth(Struct, frozen=True):
    swarm_id: str
    phi: Decimal
    niches: dict[str, int]
    ranking: list[Standing]


def health(registry: Registry) -> list[SwarmHealth]:
    swarms: dict[str, list[str]] = {}
    for agent_id in registry.ids():
        swarms.setdefault(registry.agent(agent_id).swarm, []).append(agent_id)
    return [_swarm_health(registry, swarm, swarms[swarm]) for swarm in sorted(swarms)]


def _swarm_health(registry: Registry, swarm: str, ids: list[str]) -> SwarmHealth:
    config = registry.config
    usis, phi = config.policy.usis, swarm_phi(config, swarm)
    windows = {id_: registry.records(id_)[-config.policy.gate.window :] for id_ in ids}
    latency = {id_: _mean(record.task_microseconds for record in windows[id_]) for id_ in ids}
    slowest = max(filter(None, latency.values()), default=Decimal(1))
    traits = {id_: _traits(registry, id_) for id_ in ids if id_ in config.agents}

    ranking = []
    for id_ in ids:
        verdict, own_latency = registry.verdict(id_), latency[id_]
        cost = None if own_latency is None else (own_latency / slowest).quantize(PLACES)
        entropy = _mean(record.entropy for record in windows[id_])
        novelty = _novelty(id_, traits)
        terms = (
            (usis.alpha, verdict.mean_fitness), (usis.beta, verdict.min_fitness), (usis.gamma, phi),
            (-usis.delta, cost), (usis.epsilon, novelty), (-usis.zeta, entropy),
        )  # fmt: skip
        score = sum((weight * (term or 0) for weight, term in terms), Decimal(0)).quantize(PLACES)
        niche = config.agents[id_].niche if id_ in config.agents else None
        fitness = (verdict.mean_fitness, verdict.min_fitness)
        ranking.append(Standing(id_, niche, score, *fitness, cost, novelty, entropy))
    # An agent with no record has no fitness to rank by, so it comes last.
    ranking.sort(key=lambda standing: (standing.mean_fitness is None, -standing.u_sis))
    return SwarmHealth(swarm, phi, niche_counts(config, swarm), ranking)


def _traits(registry: Registry, agent_id: str) -> set[str]:
    file = registry.config.agents[agent_id]
    words = re.findall(r"\w+", file.prompt.lower())
    return {*words, f"model {file.model_hash}", f"adapter {file.adapter}", f"niche {file.niche}"}


def _novelty(agent_id: str, traits: dict[str, set[str]]) -> Decimal | None:
    """The Jaccard distance to the most similar other agent."""
    own = traits.get(agent_id)
    if own is None:
        return None
    others = (other for id_, other in traits.items() if id_ != agent_id)
    distances = (Decimal(len(own ^ other)) / len(own | other) for other in others)
    return min(distances, default=Decimal(1)).quantize(PLACES)


def _mean(values: Iterable[Decimal | int | None]) -> Decimal | None:
    known = [Decimal(value) for value in values if value is not None]
    return (sum(known, Decimal(0)) / len(known)).quantize(PLACES) if known else None

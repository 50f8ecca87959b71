"""U_SIS: one score that ranks a swarm's agents. Nothing that decides may import this module."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from swarmd.registry.agents import Registry
from swarmd.registry.diversity import PLACES, niche_counts, swarm_phi

_HALF_COST_MICROSECONDS = 1_000_000
_COLLAPSED_PHI = Decimal("0.5")


class Terms(Struct, frozen=True):
    """A term is None where nothing has measured it, and then counts as 0."""

    u_sis: Decimal | None
    mean_fitness: Decimal | None
    min_fitness: Decimal | None
    phi: Decimal | None
    cost: Decimal | None
    exploration: Decimal | None
    output_entropy: Decimal | None


class Standing(Terms, frozen=True):
    agent_id: str
    niche: str | None


class SwarmHealth(Terms, frozen=True):
    """Each term is the mean over the agents that have a record."""

    swarm_id: str
    niches: dict[str, int]
    warnings: list[str]
    ranking: list[Standing]


class _Profile(NamedTuple):
    traits: set[str]
    suite: str
    probe: str  # 1 for each task of the suite's fixed sample that it gets right, else 0


def health(registry: Registry) -> list[SwarmHealth]:
    swarms: dict[str, list[str]] = {}
    for agent_id in registry.ids():
        if not registry.lineage.is_retired(agent_id):
            swarms.setdefault(registry.agent(agent_id).swarm, []).append(agent_id)
    return [_swarm_health(registry, swarm, swarms[swarm]) for swarm in sorted(swarms)]


def _swarm_health(registry: Registry, swarm: str, ids: list[str]) -> SwarmHealth:
    config = registry.config
    profiles = {id_: _profile(registry, id_) for id_ in ids if id_ in config.agents}
    ranking = [_standing(registry, id_, _novelty(id_, profiles)) for id_ in ids]
    # An agent with no record has no fitness to rank by, so it comes last.
    ranking.sort(key=lambda standing: (standing.mean_fitness is None, -(standing.u_sis or 0)))
    scored = [standing for standing in ranking if standing.mean_fitness is not None]
    means = {key: _mean(getattr(s, key) for s in scored) for key in Terms.__struct_fields__}
    phi, niches = swarm_phi(config, swarm), niche_counts(config, swarm)
    least = max(_COLLAPSED_PHI, config.policy.gate.phi_threshold or 0)
    return SwarmHealth(
        **means | {"phi": phi},
        swarm_id=swarm,
        niches=niches,
        warnings=_collapse(niches, phi < least) if profiles else [],
        ranking=ranking,
    )


def _standing(registry: Registry, agent_id: str, novelty: Decimal | None) -> Standing:
    policy, verdict = registry.config.policy, registry.verdict(agent_id)
    window, usis = registry.records(agent_id)[-policy.gate.window :], policy.usis
    time = _mean(record.task_microseconds for record in window)
    cost = None if time is None else (time / (time + _HALF_COST_MICROSECONDS)).quantize(PLACES)
    entropy = _mean(record.entropy for record in window)
    terms = (verdict.mean_fitness, verdict.min_fitness, verdict.phi, cost, novelty, entropy)
    weights = (usis.alpha, usis.beta, usis.gamma, -usis.delta, usis.epsilon, -usis.zeta)
    score = sum((w * (term or 0) for w, term in zip(weights, terms, strict=True)), Decimal(0))
    file = registry.config.agents.get(agent_id)
    return Standing(score.quantize(PLACES), *terms, agent_id, file.niche if file else None)


def _collapse(niches: dict[str, int], lopsided: bool) -> list[str]:
    empty, total = [niche for niche, count in niches.items() if not count], sum(niches.values())
    signs = [f"no agent is in {', '.join(empty)}"] if empty and len(niches) > 1 else []
    if lopsided and total:
        fullest = max(niches, key=lambda niche: niches[niche])
        signs.append(f"{fullest} holds {niches[fullest]} of {total} agents")
    advice = "`swarmd agent mutate` aims at the thinnest niche"
    return [f"niche collapse: {', and '.join(signs)}; {advice}"] if signs else []


def _profile(registry: Registry, agent_id: str) -> _Profile:
    file = registry.config.agents[agent_id]
    words = re.findall(r"\w+", file.prompt.lower())
    traits = {*words, f"model {file.model_hash}", f"adapter {file.adapter}", f"niche {file.niche}"}
    return _Profile(traits, registry.setup(agent_id).suite, registry.probe(agent_id) or "")


def _novelty(agent_id: str, profiles: dict[str, _Profile]) -> Decimal | None:
    """The distance to the most similar other agent."""
    if (own := profiles.get(agent_id)) is None:
        return None
    distances = (_distance(own, other) for id_, other in profiles.items() if id_ != agent_id)
    return min(distances, default=Decimal(1)).quantize(PLACES)


def _distance(one: _Profile, other: _Profile) -> Decimal:
    made_of = Decimal(len(one.traits ^ other.traits)) / len(one.traits | other.traits)
    if one.suite != other.suite or not (one.probe and other.probe):
        return made_of
    differs = [a != b for a, b in zip(one.probe, other.probe, strict=False)]
    return (made_of + Decimal(sum(differs)) / len(differs)) / 2


def _mean(values: Iterable[Decimal | int | None]) -> Decimal | None:
    known = [Decimal(value) for value in values if value is not None]
    return (sum(known, Decimal(0)) / len(known)).quantize(PLACES) if known else None

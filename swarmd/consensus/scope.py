"""Which of the policy's rules, conditions and checks a revision must meet, and who votes on it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from swarmd.consensus.tally import Bar
from swarmd.schema.config import FOLDER, MEMBERS_PATH, POLICY_PATH, Config, tolerated
from swarmd.schema.patterns import Paths
from swarmd.schema.policy import Check, Condition, Rule

DEFAULT_RULE = "consensus"
EVICTION_RULE = "eviction"


class Change(Struct, frozen=True):
    """What a revision does to the tree. It can be large, so it is kept apart from the votes."""

    paths: tuple[str, ...]  # both sides of a move; see `patterns.LINK`
    removed_folders: tuple[str, ...]
    removed_members: tuple[str, ...]  # where it does nothing else
    commits: int
    size_bytes: int
    # The paths of the proposals that its landing would close. It must meet their rules as well.
    contested: tuple[str, ...] = ()


class Scope(Struct, frozen=True):
    by_default: bool = True  # some path falls under no path rule
    rules: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    changes_config: bool = False
    only_governs: bool = False  # it changes the policy or members, and nothing else
    may_evict: bool = False


def governs(path: str) -> bool:
    return path == POLICY_PATH or (path.startswith(MEMBERS_PATH) and path.endswith(".toml"))


def is_config(path: str) -> bool:
    """`.SWARM` counts too: many file systems would check it out as `.swarm`."""
    return path.partition("/")[0].casefold() == FOLDER


def scope_of(config: Config, change: Change) -> Scope:
    policy, paths = config.policy, (*change.paths, *change.contested)
    touched, only_governs = Paths(paths), bool(paths) and all(map(governs, paths))

    def binds(rule: Rule) -> bool:
        # A rule that too few members could meet must not block its own repair.
        waived = only_governs and not can_be_met(config, rule)
        return not waived and touched.any_reached(rule.paths)

    def demanded(tables: Mapping[str, Check | Condition]) -> tuple[str, ...]:
        # Likewise a broken check or condition, unless it names these files itself.
        return tuple(
            name
            for name, table in sorted(tables.items())
            if (touched.any_reached(table.paths) if table.paths else not only_governs)
        )

    rules = {name: rule for name, rule in sorted(policy.rules.items()) if binds(rule)}
    changes_config = any(map(is_config, paths))
    uncovered = set(paths).difference(*(touched.covered(rule.paths) for rule in rules.values()))
    removed = set(change.removed_members)
    return Scope(
        by_default=not rules or changes_config or bool(uncovered),
        rules=tuple(rules),
        conditions=demanded(policy.conditions),
        checks=demanded(policy.checks),
        changes_config=changes_config,
        only_governs=only_governs,
        may_evict=0 < len(removed) <= config.faulty and removed <= config.members.keys(),
    )


def can_be_met(config: Config, rule: Rule) -> bool:
    return len(config.among(rule.voters)) >= (rule.min_approvals or 1)


def bars(config: Config, scope: Scope, proposer: str) -> list[Bar]:
    policy, found = config.policy, []
    if scope.by_default:
        thresholds, outnumbers_faulty = [policy.consensus.threshold], config.faulty + 1
        # An eviction can leave fewer voters than the policy asks for.
        least = min(policy.consensus.min_approvals or outnumbers_faulty, len(config.voters))
        if scope.changes_config:
            thresholds.append("supermajority")
            least = max(least, outnumbers_faulty)
        found.append(_bar(DEFAULT_RULE, config.voters, proposer, thresholds, least))
    for name in scope.rules:
        rule = policy.rules[name]
        voters, threshold = config.among(rule.voters), rule.threshold or policy.consensus.threshold
        least = rule.min_approvals or tolerated(len(voters)) + 1
        found.append(_bar(f"rules.{name}", voters, proposer, [threshold], least))
    return found


def eviction_bar(config: Config) -> Bar:
    return Bar(EVICTION_RULE, config.voters, ("any",), len(config.voters) - config.faulty)


def _bar(rule: str, voters: list[str], proposer: str, thresholds: Sequence[str], least: int) -> Bar:
    """The proposer votes only where the others are too few."""
    others = [name for name in voters if name != proposer]
    electorate = others if len(others) >= least else voters
    if "unanimous" in thresholds:  # a member of no weight must agree too
        least = max(least, len(electorate))
    return Bar(rule, electorate, tuple(thresholds), least)

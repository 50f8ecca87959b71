"""What in a valid configuration could lock a swarm out, or does less than it seems to."""

import re
from collections.abc import Iterator
from typing import get_args

from swarmd.consensus.checks import may_report
from swarmd.consensus.scope import can_be_met
from swarmd.schema import conditions
from swarmd.schema.config import POLICY_PATH, Config, Role, member_path
from swarmd.schema.patterns import reaches


def warnings(config: Config) -> list[str]:
    return [
        *_of_rules(config),
        *_of_checks(config),
        *_of_conditions(config),
        *_of_roles(config),
        *_of_keys(config),
    ]


def spare_key_advice(config: Config) -> str | None:
    single = [name for name in config.deciders if len(config.keys_of(name)) == 1]
    if config.faulty or not single:
        return None
    return (
        "with under four voters, the others cannot replace a lost key. Give"
        f" {', '.join(single)} a spare key to keep offline: `swarmd key add NAME SPARE.pub`"
    )


def _of_rules(config: Config) -> Iterator[str]:
    for name, rule in config.policy.rules.items():
        voters, least = config.among(rule.voters), rule.min_approvals or 1
        yield from _unknown(config, f"rules.{name}", rule.voters)
        if not can_be_met(config, rule):
            yield (
                f"lock-out: rules.{name} needs {least} of its voters and has {len(voters)}, so"
                f" nothing under {', '.join(rule.paths)} can land; add voters or lower it"
            )
        elif len(voters) == least:
            yield (
                f"lock-out if one is away: rules.{name} needs every one of its voters"
                f" ({', '.join(voters)}), so it also takes their approval of their own proposals;"
                " add a voter to it"
            )
    least = config.policy.consensus.min_approvals or 0
    everyone = config.policy.consensus.threshold == "unanimous" or least >= len(config.voters) - 1
    if everyone and len(config.voters) > 3:
        yield "lock-out if one is away: [consensus] needs every voter; only an eviction would pass"


def _of_checks(config: Config) -> Iterator[str]:
    policy = config.policy
    for name, check in policy.checks.items():
        yield from _unknown(config, f"checks.{name}", check.checkers or ())
        if not any(may_report(config, who, name) for who in (*policy.nodes, *config.members)):
            yield (
                f"lock-out: nobody may report on checks.{name}, so the queue would wait for ever;"
                " give it a command, or give a member the checker role"
            )
    governing = (POLICY_PATH, *map(member_path, config.members))
    for kind, tables in (("checks", policy.checks), ("conditions", policy.conditions)):
        for name, table in tables.items():
            if table.paths and any(reaches(table.paths, path) for path in governing):
                yield (
                    f"lock-out if it cannot be met: {kind}.{name} also applies to the policy or"
                    ' members, and so to its own repair; add "!/.swarm/" to its paths'
                )


def _of_conditions(config: Config) -> Iterator[str]:
    everyone = conditions.Facts("", "", "", [], 1, 1, 1, config.deciders, [])
    for name, condition in config.policy.conditions.items():
        source = condition.require
        roles = re.findall(r"""has_role\(\s*\w+\s*,\s*['"]([^'"]+)""", source)
        yield from _unknown(config, f"conditions.{name}", tuple(dict.fromkeys(roles)))
        only_counts = not re.search(r"\b(name|title|proposer|paths)\b", source)
        if only_counts and conditions.why_not(source, everyone, config.members):
            yield f"lock-out: conditions.{name} is false for one file even if everyone approves"


def _of_roles(config: Config) -> Iterator[str]:
    policy = config.policy
    used = set(get_args(Role)).union(
        *(rule.voters for rule in policy.rules.values()),
        *(check.checkers or () for check in policy.checks.values()),
        *(condition.names() for condition in policy.conditions.values()),
    )
    for role in sorted(
        {role for member in config.members.values() for role in member.roles} - used
    ):
        holders = ", ".join(config.among([role]))
        yield f"the role {role} of {holders} has no effect: the policy never names it"


def _of_keys(config: Config) -> Iterator[str]:
    if keyless := [name for name in config.members if not config.keys_of(name)]:
        yield f"every key of {', '.join(keyless)} is revoked; propose `swarmd key add NAME KEY.pub`"
    if advice := spare_key_advice(config):
        yield f"lock-out if a key is lost: {advice}"


def _unknown(config: Config, table: str, who: tuple[str, ...]) -> Iterator[str]:
    for name in who:
        if not config.among([name]):
            hint = f"; for the member, write @{name}" if name in config.members else ""
            missing = "is not a member" if name[0] == "@" else "is a role that nobody has"
            yield f"{table} names {name}, which {missing}{hint}"

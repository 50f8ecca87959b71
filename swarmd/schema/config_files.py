"""Reading `.swarm/` into a configuration, and refusing one that could not govern a swarm."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
import tomli  # not tomllib, whose idea of valid TOML changes with the Python that runs it

from swarmd.schema import conditions, suite
from swarmd.schema.config import (
    FOLDER,
    POLICY_PATH,
    AgentFile,
    Config,
    Member,
    Suite,
    agent_path,
    member_path,
    suite_path,
    tasks_path,
)
from swarmd.schema.errors import Refused
from swarmd.schema.policy import NAMED_TABLES, Policy, Settings
from swarmd.schema.values import NAME_RULE, is_name, parse_key

S = TypeVar("S", bound=Settings)
Files = Mapping[str, bytes]


def parse_config(files: Files, *, evicting: bool = False) -> Config:
    """`files` holds the content of `.swarm/` by path from the repository's root.

    An eviction cannot lower `min_approvals` as it goes, so that must not stand in its way.
    """
    config = Config(
        policy=_read(files, POLICY_PATH, Policy),
        members={name: _member(files, name) for name in _names(files, "members")},
        agents={
            name: _read(files, agent_path(name), AgentFile) for name in _names(files, "agents")
        },
        suites={name: _suite(files, name) for name in _names(files, "suites")},
    )
    if not config.voters:
        raise Refused("no member would have the voter role; keep at least one")
    for name, condition in config.policy.conditions.items():
        try:
            conditions.compiled(condition.require)
        except ValueError as error:
            raise Refused(f"{POLICY_PATH}: conditions.{name}: {error}") from None
    if not evicting:
        _require_reachable_approvals(config)
    members, nodes = config.members.items(), config.policy.nodes.items()
    _require_unshared(
        "name", [(name, f"node {name}") for name, _ in nodes] + [(n, n) for n, _ in members]
    )
    _require_unshared(
        "key", [(k, n) for n, k in nodes] + [(k, n) for n, m in members for k in m.keys]
    )
    _require_unshared("email", [(e.lower(), n) for n, m in members for e in m.emails])
    return config


def _read(files: Files, path: str, shape: type[S]) -> S:
    if path not in files:
        raise Refused(f"{path} is missing")
    try:
        table = tomli.loads(files[path].decode("utf-8-sig"), parse_float=Decimal)
        if shape is Policy:
            _require_named_tables(table)
        settings = msgspec.convert(table, shape)
        _require_unquoted_numbers(table, settings)
        return settings
    except (ValueError, ArithmeticError, RecursionError, msgspec.ValidationError) as error:
        raise Refused(f"{path}: {str(error).replace('`$.', '`')}") from None


def _require_named_tables(policy: dict[str, Any]) -> None:
    """One by one, since an error in the whole would not say in which."""
    for kind, shape in NAMED_TABLES.items():
        tables = policy.get(kind, {})
        if not (isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
            raise ValueError(f"write each of {kind} as a table with a name: [{kind}.NAME]")
        for name, table in tables.items():
            try:
                msgspec.convert(table, shape)
            except msgspec.ValidationError as error:
                raise ValueError(f"{kind}.{name}: {error}") from None


def _require_unquoted_numbers(table: dict[str, Any], settings: Settings) -> None:
    for key, written in table.items():
        value = getattr(settings, key)
        if isinstance(value, Settings):
            _require_unquoted_numbers(written, value)
        elif isinstance(value, Decimal) and isinstance(written, str):
            raise ValueError(f"{key} must be a plain number such as 0.5, not {written!r}")


def _names(files: Files, kind: str) -> Iterator[str]:
    folder = f"{FOLDER}/{kind}/"
    for path in sorted(files):
        if path.startswith(folder) and path.lower().endswith(".toml"):
            name = path.removeprefix(folder).removesuffix(".toml")
            if not is_name(name):
                raise Refused(f"{path}: rename this file to NAME.toml; {NAME_RULE}")
            yield name


def _member(files: Files, name: str) -> Member:
    member = _read(files, member_path(name), Member)
    try:
        return msgspec.structs.replace(member, keys=tuple(map(parse_key, member.keys)))
    except ValueError as error:
        raise Refused(f"{member_path(name)}: {error}") from None


def _suite(files: Files, name: str) -> Suite:
    scoring = _read(files, suite_path(name), suite.Scoring)
    try:
        tasks = suite.decode_tasks(files.get(tasks_path(name), b""))
    except Refused as error:
        raise Refused(f"{tasks_path(name)}: {error}") from None
    parts = suite.split(tasks)
    if not all(parts):
        raise Refused(
            f"{tasks_path(name)}: {len(tasks)} tasks are too few to fill the train, evaluation"
            " and held-out parts; add more"
        )
    held_out = sorted(parts.held_out, key=msgspec.structs.astuple)
    return Suite(
        scoring=scoring,
        sha256=sha256(scoring.encode() + suite.encode_tasks(tasks)).hexdigest(),
        held_out_sha256=sha256(suite.encode_tasks(held_out)).hexdigest(),
        tasks=len(tasks),
        teachable=any(task.answer_to_teach(scoring) for task in parts.train),
    )


def _require_reachable_approvals(config: Config) -> None:
    reachable = max(1, len(config.voters) - 1)
    wanted = config.policy.consensus.min_approvals
    if wanted is not None and wanted > reachable:
        raise Refused(
            f"{POLICY_PATH}: min_approvals is {wanted}, but a member's proposal can get only"
            f" {reachable}; lower it or add members"
        )


def _require_unshared(what: str, claims: Iterable[tuple[str, str]]) -> None:
    owners: dict[str, str] = {}
    for claimed, owner in claims:
        if owners.setdefault(claimed, owner) != owner:
            raise Refused(
                f"{owners[claimed]} and {owner} share the {what} {claimed}; give each their own"
            )

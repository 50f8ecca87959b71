"""Changes to `.swarm/`, as edits that keep the comments and order of what members wrote."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from swarmd.client.proposing import Edit, Files
from swarmd.consensus.state import State
from swarmd.schema import config
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.policy import NAMED_TABLES
from swarmd.schema.suite import Scoring, Task, encode_tasks
from swarmd.schema.values import parse_key, require_name

Read = Callable[[str], bytes | None]

_LISTS = ("niches", "paths", "voters", "checkers")
_TEXTS = ("command", "require", "message")
_OF_ONE_MODEL = ("adapter", "training_base_model", "training_base_sha256")


class Change(NamedTuple):
    description: str
    edit: Edit


def as_edit(files: Files | Edit) -> Edit:
    """As an edit, a proposal declares whatever it takes back."""
    return files if callable(files) else lambda _read, _state: files


def read_public_key(source: str) -> str:
    """From a `.pub` file, the private key beside one, or the key's own text."""
    try:
        if re.match(r"(sk-)?ssh-\S+\s+AAAA", source):
            return parse_key(source)
        path = Path(source).expanduser()
        public = Path(f"{path}.pub")
        with (public if public.is_file() else path).open(encoding="utf-8-sig") as file:
            return parse_key(file.read(4096))
    except OSError as error:
        raise Misuse(f"cannot read the key {source}: {error.strerror}") from None
    except ValueError as error:
        raise Misuse(f"{source}: {error}") from None


def updated(text: bytes | None, values: Mapping[str, Any]) -> str:
    """A TOML file with these keys set, or removed where the value is None. Dots name tables."""
    document = tomlkit.parse((text or b"").decode("utf-8-sig"))
    for dotted, value in values.items():
        *sections, key = _key_path(dotted)
        table: Any = document
        for section in sections:
            table = table.setdefault(
                section, tomlkit.table(is_super_table=section in NAMED_TABLES and table is document)
            )
        if value is None:
            table.pop(key, None)
        else:
            table[key] = tomlkit.value(str(value)) if isinstance(value, Decimal) else value
    return tomlkit.dumps(document)


def _key_path(dotted: str) -> list[str]:
    """A name may hold dots itself, as in `topics.python3.12.paths`."""
    table, dot, rest = dotted.partition(".")
    name, _, key = rest.rpartition(".")
    if name and key in getattr(NAMED_TABLES.get(table), "__struct_fields__", ()):
        return [table, name, key]
    return [table, rest] if dot else [table]


def member_file(
    keys: Sequence[str], roles: Sequence[str], emails: Sequence[str], base: Decimal | None
) -> str:
    values = {"keys": list(keys), "roles": list(roles) or ["voter"], "emails": list(emails)}
    return updated(None, values | {"base": base})


def add_member(
    name: str,
    keys: Sequence[str],
    roles: Sequence[str],
    emails: Sequence[str],
    base: Decimal | None,
) -> Edit:
    """For a present member, replaces only what is given."""
    path = config.member_path(require_name(name, "member"))

    def edit(read: Read, _state: State) -> Files:
        if (present := read(path)) is None:
            if not keys:
                raise Misuse(f"{name} is new, so give a key: swarmd member add {name} KEY.pub")
            return {path: member_file(keys, roles, emails, base)}
        given = {"keys": list(keys), "roles": list(roles), "emails": list(emails), "base": base}
        return {path: updated(present, {k: v for k, v in given.items() if v not in (None, [])})}

    return edit


def remove_members(names: Sequence[str]) -> Edit:
    def edit(_read: Read, state: State) -> Files:
        return {config.member_path(name): None for name in names if _member(state, name)}

    return edit


def change_keys(name: str, add: Sequence[str] = (), remove: Sequence[str] | None = ()) -> Edit:
    """None removes the member's only key. Revoked keys leave the file either way."""

    def edit(read: Read, state: State) -> Files:
        listed, usable = _member(state, name).keys, state.config.keys_of(name)
        if remove is None and len(usable) > 1:
            raise Misuse(f"{name} has {len(usable)} keys; say which one goes, with --old")
        if strange := [key for key in remove or () if key not in listed]:
            raise Refused(f"{strange[0]} is not a key of {name}; see `swarmd member keys`")
        if dead := [key for key in add if key in state.config.revoked]:
            raise Refused(f"{dead[0]} was revoked for good; make a new key")
        kept = [] if remove is None else [key for key in usable if key not in remove]
        if not (keys := list(dict.fromkeys([*kept, *add]))):
            raise Refused(f"{name} would have no key; use `swarmd key rotate` or `member remove`")
        return {config.member_path(name): updated(read(config.member_path(name)), {"keys": keys})}

    return edit


def change_roles(names: Sequence[str], role: str, grant: bool) -> Edit:
    require_name(role, "role")

    def edit(read: Read, state: State) -> Files:
        files = {}
        for name in names:
            held, path = _member(state, name).roles, config.member_path(name)
            roles = dict.fromkeys((*held, role)) if grant else (r for r in held if r != role)
            files[path] = updated(read(path), {"roles": list(roles)})
        return files

    return edit


def _member(state: State, name: str) -> config.Member:
    if name not in state.config.members:
        raise Refused(f"{name} is not a member; see `swarmd weights`")
    return state.config.members[name]


def set_policy(assignments: Sequence[str]) -> Edit:
    """Each is TABLE.KEY=VALUE. A value is TOML or bare text; none restores the default."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        dotted, equals, text = (part.strip() for part in assignment.partition("="))
        table, *rest = _key_path(dotted)
        if not (equals and table and rest and all(rest)):
            raise Misuse(f"{assignment!r} is not TABLE.KEY=VALUE; see `swarmd policy show`")
        value = values[dotted] = _value(rest[-1], text) if text else None
        if table in NAMED_TABLES and len(rest) == 1 and not isinstance(value, dict | None):
            keys = ", ".join(NAMED_TABLES[table].__struct_fields__)
            raise Misuse(f"{assignment!r} is not {table}.NAME.KEY=VALUE; the keys are {keys}")
    return set_policy_values(values)


def set_policy_values(values: Mapping[str, Any]) -> Edit:
    def edit(read: Read, state: State) -> Files:
        for dotted in (dotted for dotted, value in values.items() if value is None):
            table, name, *_ = _key_path(dotted)
            if table in NAMED_TABLES and name not in getattr(state.config.policy, table):
                raise Refused(f"the policy has no {table}.{name}; see `swarmd policy show`")
        return {config.POLICY_PATH: updated(read(config.POLICY_PATH), values)}

    return edit


def _value(key: str, text: str) -> Any:
    try:
        value: Any = tomlkit.value(text)
    except TOMLKitError:
        value = text
    if key in _TEXTS and not isinstance(value, str):  # such as the command `true`
        return text
    if key in _LISTS and not isinstance(value, list):
        return [item.strip() for item in (value if isinstance(value, str) else text).split(",")]
    return value


def add_suite(name: str, tasks: Sequence[Task], scoring: Scoring) -> Files:
    settings = msgspec.to_builtins(scoring, builtin_types=[Decimal])
    return {
        config.suite_path(require_name(name, "suite")): updated(None, settings),
        config.tasks_path(name): encode_tasks(tasks),
    }


def suite_change(name: str, tasks: Sequence[Task], scoring: Scoring, account: str = "") -> Change:
    account = account or f"{len(tasks)} tasks, scored by {scoring.scorer}."
    return Change(f"Add suite {name}\n\n{account}", as_edit(add_suite(name, tasks, scoring)))


def set_agent(agent_id: str, values: Mapping[str, str | None]) -> Edit:
    """An adapter and a training base fit one model, so a change of model drops them."""
    path = config.agent_path(require_name(agent_id, "agent"))

    def edit(read: Read, state: State) -> Files:
        present = state.config.agents.get(agent_id)
        kept = (
            not present or values.get("model_sha256", present.model_sha256) == present.model_sha256
        )
        dropped = dict.fromkeys(() if kept else _OF_ONE_MODEL)
        return {path: updated(read(path), {**dropped, **values})}

    return edit

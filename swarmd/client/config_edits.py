"""Changes to `.swarm/`, as edits that keep the comments and order of what members wrote."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from swarmd.client.proposing import Edit, Files
from swarmd.consensus.state import State
from swarmd.schema import config
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.suite import Scorer, Task, encode_tasks
from swarmd.schema.values import parse_key, require_name

Read = Callable[[str], bytes | None]


def read_public_key(source: str) -> str:
    """From a `.pub` file, the private key beside one, or the key's own text."""
    try:
        if re.match(r"ssh-\S+\s+AAAA", source):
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
        section, dot, key = dotted.partition(".")
        table = document.setdefault(section, tomlkit.table()) if dot else document
        if value is None:
            table.pop(key or section, None)
        else:
            table[key or section] = (
                tomlkit.value(str(value)) if isinstance(value, Decimal) else value
            )
    return tomlkit.dumps(document)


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


def remove_member(name: str) -> Edit:
    def edit(_read: Read, state: State) -> Files:
        if name not in state.config.members:
            raise Refused(f"{name} is not a member; see `swarmd weights`")
        return {config.member_path(name): None}

    return edit


def set_policy(assignments: Sequence[str]) -> Edit:
    """Each is TABLE.KEY=VALUE. A value is TOML or a bare word; none restores the default."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        dotted, equals, text = (part.strip() for part in assignment.partition("="))
        table, _, key = dotted.partition(".")
        if not (equals and table and key):
            raise Misuse(f"{assignment!r} is not TABLE.KEY=VALUE; see `swarmd policy show`")
        try:
            values[dotted] = tomlkit.value(text) if text else None
        except TOMLKitError:
            values[dotted] = text
        if dotted == "diversity.niches" and isinstance(values[dotted], str):
            values[dotted] = [niche.strip() for niche in text.split(",")]
    return lambda read, _state: {config.POLICY_PATH: updated(read(config.POLICY_PATH), values)}


def add_suite(name: str, tasks: Sequence[Task], scorer: Scorer) -> Files:
    return {
        config.suite_path(require_name(name, "suite")): updated(None, {"scorer": scorer}),
        config.tasks_path(name): encode_tasks(tasks),
    }


def set_agent(agent_id: str, values: Mapping[str, str | None]) -> Edit:
    """An adapter fits one model, so a change of model detaches it."""
    path = config.agent_path(require_name(agent_id, "agent"))

    def edit(read: Read, state: State) -> Files:
        present = state.config.agents.get(agent_id)
        same_model = not present or values.get("model_sha256") in (None, present.model_sha256)
        return {path: updated(read(path), values if same_model else {**values, "adapter": None})}

    return edit

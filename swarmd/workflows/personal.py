"""The one-member hub in the user's data folder, for a start with no hub."""

import getpass
from contextlib import suppress
from pathlib import Path

from swarmd.client.clone import Clone
from swarmd.ledger import refs
from swarmd.ledger.hub import is_hub
from swarmd.ledger.locks import locked
from swarmd.ledger.signatures import SigningKey
from swarmd.models.store import data_folder
from swarmd.schema.errors import SwarmError
from swarmd.schema.values import is_name


def hub_path() -> Path:
    return data_folder() / "hub"


def key_path() -> Path:
    return data_folder() / "member.key"


def is_in_a_swarm(folder: Path) -> bool:
    if is_hub(folder):
        return True
    with suppress(SwarmError):
        clone = Clone(folder)
        hub = Path((clone.url() or "").removeprefix("file://"))
        return is_hub(hub) or bool(clone.refs(refs.LEDGER, clone.tracking(refs.LEDGER)))
    return False


def create() -> bool:
    """Returns whether the hub is new."""
    if is_hub(hub_path()):
        return False
    from swarmd.workflows.init import Founder, create_hub

    data_folder().mkdir(parents=True, exist_ok=True)
    with locked(data_folder() / "hub.lock"):
        if is_hub(hub_path()):
            return False
        name, path = _member_name(), key_path()
        key = SigningKey(path) if path.exists() else SigningKey.generate(path, name)
        founder = Founder([key.public], roles=["voter", "veto", "evaluator"])
        create_hub(hub_path(), {name: founder})
        return True


def _member_name() -> str:
    from swarmd.workflows.scaffold import NODE

    with suppress(KeyError, OSError):
        if is_name(name := getpass.getuser().lower()) and name != NODE:
            return name
    return "owner"

"""The endpoints that this machine's user has agreed to contact, and their keys.

An agent's URL comes from a file that others vote on, so it is never enough by itself. Each
connection is one private file in the user's configuration folder.
"""

import os
import re
from contextlib import suppress
from hashlib import sha256
from ipaddress import ip_address
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

import msgspec

from swarmd.schema.errors import Misuse, ModelError
from swarmd.schema.values import require_endpoint

MAX_KEY_CHARS = 8192


class _Connection(msgspec.Struct, frozen=True):
    url: str
    key: str | None


def folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "swarmd/endpoints")


def base_url(written: str) -> str:
    """The form in which an agent's file names it."""
    url = written.strip().rstrip("/").removesuffix("/chat/completions")
    try:
        require_endpoint(url)
        urlsplit(url).port  # noqa: B018 (raises for a bad one)
    except ValueError as error:
        raise Misuse(f"that URL cannot be used: {error}") from None
    return url


def is_on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def connect(url: str, key: str | None) -> None:
    url = base_url(url)
    if key and not re.fullmatch(f"[!-~]{{1,{MAX_KEY_CHARS}}}", key):
        raise Misuse("a key is one word of ASCII characters; give it alone, without `Bearer`")
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=folder(), delete=False) as draft:  # made with mode 0600
            draft.write(msgspec.json.encode(_Connection(url, key or None)))
        Path(draft.name).replace(_path(url))
    except OSError as error:
        raise ModelError(
            f"cannot write to {folder()} ({error.strerror}); mend that or set XDG_CONFIG_HOME"
        ) from None


def disconnect(url: str) -> None:
    try:
        _path(base_url(url)).unlink()
    except FileNotFoundError:
        raise ModelError(f"{url} is not connected; see `swarmd model endpoints`") from None


def is_connected(url: str) -> bool:
    return _read(_path(url)) is not None


def connected() -> dict[str, bool]:
    """Each URL, and whether it has a key."""
    found = filter(None, map(_read, folder().glob("*.json")))
    return dict(sorted((connection.url, bool(connection.key)) for connection in found))


def key_for(url: str) -> str | None:
    connection = _read(_path(url))
    if connection is None:
        raise ModelError(
            f"this machine is not connected to {url}; if you trust it with the swarm's tasks, "
            f"run `swarmd model connect {url}`"
        )
    return connection.key


def _path(url: str) -> Path:
    return folder() / f"{sha256(url.encode()).hexdigest()[:32]}.json"


def _read(path: Path) -> _Connection | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Connection)
    except (OSError, ValueError):
        return None  # Connecting again mends a damaged file.

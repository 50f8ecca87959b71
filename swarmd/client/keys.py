"""Finding the key with which a member or node signs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from swarmd.ledger.signatures import SigningKey, is_literal_key
from swarmd.schema.config import Config
from swarmd.schema.errors import Refused, SwarmError

KeyPath = str | os.PathLike[str]
Keys = Mapping[str, KeyPath] | KeyPath
Signing = tuple[str, SigningKey]  # who signs, and with what


def load_key(path: KeyPath) -> SigningKey:
    """A `.pub` file stands for the private key beside it, as it does for Git."""
    if is_literal_key(path):
        return SigningKey(path)
    # Unlike Path's, these functions take an unknown `~user` or an overlong name in their stride.
    private = os.path.expanduser(os.fspath(path).removesuffix(".pub"))  # noqa: PTH111
    return SigningKey(private if os.path.isfile(private) else path)  # noqa: PTH113


class Keyring:
    def __init__(self, given: Keys | None, own: KeyPath | None) -> None:
        """`own` is the key that the clone joined with, or a hub's node key."""
        self._given, self._own = given, own

    def signer(self, config: Config, name: str | None, path: KeyPath | None) -> Signing:
        if name is not None and name not in config.owners.values():
            raise Refused(f"{name} is not a member; the members are {', '.join(config.members)}")
        if path is None and name is not None and isinstance(self._given, Mapping):
            path = self._given.get(name)
        if path is None and name is not None:
            return name, self._search(config, name)
        path = path or self._own
        if path is None:
            raise SwarmError("no key to sign with; run `swarmd join --as NAME --key KEY` first")
        key = load_key(path)
        owner = config.owners.get(key.public)
        if owner is None:
            raise Refused(
                f"{path} is no member's key; if it was rotated, `swarmd join` with the new one,"
                " else a member can run `swarmd member add`"
            )
        if name not in (None, owner):
            raise Refused(f"{path} is the key of {owner}, not of {name}")
        return owner, key

    def _search(self, config: Config, name: str) -> SigningKey:
        """The first of their keys that can sign; else the first, which will say why it cannot."""
        locked: list[SigningKey] = []
        for path in self._candidates(name):
            with suppress(SwarmError):
                key = load_key(path)
                if config.owners.get(key.public) == name:
                    if key.can_sign():
                        return key
                    locked.append(key)
        if locked:
            return locked[0]
        raise SwarmError(
            f"found no key of {name}; pass it in, or keep it in ~/.ssh or as $SWARMD_KEYS/{name}"
        )

    def _candidates(self, name: str) -> Iterator[KeyPath]:
        given = None if isinstance(self._given, Mapping) else self._given
        for folder in filter(None, (given, os.environ.get("SWARMD_KEYS"))):
            yield Path(folder, name)
        if self._own is not None:
            yield self._own
        ssh = Path.home() / ".ssh"
        yield ssh / name
        yield from sorted(ssh.glob("*.pub"))

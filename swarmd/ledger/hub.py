"""A hub on this machine: its files, and refs that move only from their expected value."""

import time
from contextlib import suppress
from pathlib import Path

import pygit2
from pygit2.enums import RepositoryOpenFlag

from swarmd.ledger import refs
from swarmd.ledger.locks import is_held
from swarmd.ledger.objects import Objects
from swarmd.ledger.refs import Update, Waiting
from swarmd.ledger.signatures import SigningKey
from swarmd.schema.errors import BadLedger, SwarmError

# Inside a hub, and inside a clone's `.git`.
FOLDER = "swarmd"
NODE_KEY = "node.key"
DAEMON_LOCK = "daemon.lock"


class RefBusy(SwarmError):
    """A ref is locked, or has moved since it was read."""


def is_hub(path: Path) -> bool:
    return (path / FOLDER / f"{NODE_KEY}.pub").is_file()


class Hub:
    """For one thread at a time."""

    def __init__(self, path: Path, *also_read: Path) -> None:
        if not is_hub(path):
            raise SwarmError(
                f"{path} is not a hub; name one with -C, or make one with `swarmd init`"
            )
        self.path = path.resolve()
        self.folder = self.path / FOLDER
        self.objects = Objects(self.path / "objects", *also_read)
        try:
            flags = RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE
            self._repository = pygit2.Repository(str(self.path), flags)
        except pygit2.GitError as error:
            raise SwarmError(f"cannot open the hub {path}: {error}") from None

    def node_key(self) -> SigningKey:
        return SigningKey(self.folder / NODE_KEY)

    def has_daemon(self) -> bool:
        return is_held(self.folder / DAEMON_LOCK)

    def ref(self, name: str) -> str | None:
        found = self._repository.references.get(name)
        return None if found is None else str(found.target)

    def ledger(self) -> str:
        tip = self.ref(refs.LEDGER)
        if tip is None:
            raise BadLedger(f"{self.path} has lost {refs.LEDGER}; fetch it back from any clone")
        return tip

    def waiting(self) -> Waiting:
        return Waiting.among(self._under(refs.PROPOSALS, refs.INBOX))

    def branches(self) -> dict[str, str]:
        return {name.removeprefix(refs.HEADS): id_ for name, id_ in self._under(refs.HEADS)}

    def _under(self, *prefixes: str) -> list[tuple[str, str]]:
        found = self._repository.references.iterator()
        return [(ref.name, str(ref.target)) for ref in found if ref.name.startswith(prefixes)]

    def break_lock(self, ref: str, older_than_s: float | None = None) -> None:
        lock = self.path / f"{ref}.lock"
        with suppress(FileNotFoundError):
            if older_than_s is None or time.time() - lock.stat().st_mtime > older_than_s:
                lock.unlink()

    def move(self, update: Update) -> None:
        name, old, new = update
        try:
            if old is None:
                if new is not None:
                    self._repository.references.create(name, new)
                return
            # libgit2 checks under the ref's lock that it still has the value looked up here.
            found = self._repository.references[name]
            if str(found.target) != old:
                raise ValueError("it has moved")
            if new is None:
                found.delete()
            else:
                found.set_target(new)
        except (KeyError, ValueError, OSError, pygit2.GitError) as error:
            raise RefBusy(f"cannot update {name}: {error}") from None

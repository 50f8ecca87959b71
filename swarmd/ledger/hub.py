"""A hub on this machine: its files, and refs that move only from their expected value."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import pygit2

from swarmd.ledger import leftovers, refs
from swarmd.ledger.disk import CannotWrite
from swarmd.ledger.locks import is_held
from swarmd.ledger.objects import Objects
from swarmd.ledger.ref_files import RefBusy as RefBusy
from swarmd.ledger.ref_files import RefFiles
from swarmd.ledger.refs import Update, Waiting
from swarmd.ledger.signatures import SigningKey
from swarmd.schema.errors import BadLedger, SwarmError

# Inside a hub, and inside a clone's `.git`.
FOLDER = "swarmd"
NODE_KEY = "node.key"
DAEMON_LOCK = "daemon.lock"

_LOCK_WAIT_S = leftovers.LOCK_GRACE_S + 1
_LOCK_POLL_S = 0.01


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
        self.ref_files = RefFiles(self.path)

    def node_key(self) -> SigningKey:
        return SigningKey(self.folder / NODE_KEY)

    def has_daemon(self) -> bool:
        return is_held(self.folder / DAEMON_LOCK)

    def ref(self, name: str) -> str | None:
        return self.ref_files.read(name)

    def ledger(self) -> str:
        tip = self.ref(refs.LEDGER)
        if tip is None:
            raise BadLedger(f"{self.path} has lost {refs.LEDGER}; fetch it back from any clone")
        return tip

    def waiting(self) -> Waiting:
        return Waiting.among(self.ref_files.under(refs.PROPOSALS, refs.INBOX).items())

    def statements(self) -> dict[str, str]:
        return Waiting.among(self.ref_files.under(refs.INBOX).items()).statements

    def branches(self) -> dict[str, str]:
        found = self.ref_files.under(refs.HEADS)
        return {name.removeprefix(refs.HEADS): id_ for name, id_ in found.items()}

    def protected_ref(self) -> str:
        return (self.path / "HEAD").read_text().strip().removeprefix("ref: ")

    def outwait_locks(self, names: Sequence[str], grace_s: float = leftovers.LOCK_GRACE_S) -> None:
        """Wait a few seconds at most for these refs to be free, breaking locks that are stale."""
        give_up = time.monotonic() + _LOCK_WAIT_S
        for lock in (self.path / f"{name}.lock" for name in names if _is_ref_name(name)):
            while os.path.lexists(lock) and time.monotonic() < give_up:
                if leftovers.is_stale(self.path, lock, grace_s):
                    lock.unlink(missing_ok=True)
                else:
                    time.sleep(_LOCK_POLL_S)

    def move(self, update: Update) -> None:
        """On disk once it returns. A deletion may be undone by a power loss."""
        name, old, new = update
        if not _is_ref_name(name):
            raise SwarmError(f"{name!r} is not a valid name for a ref")
        try:
            if new is not None:
                self.ref_files.write(name, old, new)
            elif old is not None:
                self.ref_files.repack(delete=[update])
                if self.ref(name) is not None:
                    raise RefBusy(f"cannot delete {name}: it is locked or has moved")
        except OSError as error:
            raise CannotWrite(self.path, error) from None


def _is_ref_name(name: str) -> bool:
    return name.startswith("refs/") and pygit2.reference_is_valid_name(name)

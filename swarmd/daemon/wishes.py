"""What the hub's owner has asked for or cancelled: all of the queue that is not on the ledger."""

import time
from pathlib import Path

import msgspec

from swarmd.ledger import disk
from swarmd.ledger.locks import locked
from swarmd.schema.errors import SwarmError

_FILE = "job-wishes.json"


class Wish(msgspec.Struct, frozen=True):
    setup: str
    wanted: bool
    at: float


class Wishes:
    """The last word on each kind of job of each owner, as read at one moment."""

    def __init__(self, folder: Path) -> None:
        try:
            self.all = msgspec.json.decode((folder / _FILE).read_bytes(), type=dict[str, Wish])
        except FileNotFoundError:
            self.all = {}
        except msgspec.DecodeError:
            raise SwarmError(
                f"{folder / _FILE} is damaged; delete it, then ask for or cancel jobs again"
            ) from None

    def about(self, owner: str, job: str, setup: str) -> Wish | None:
        wish = self.all.get(f"{owner} {job}")
        return wish if wish and wish.setup == setup else None

    def cancel(self, owner: str, job: str, setup: str) -> bool:
        wish = self.about(owner, job, setup)
        return wish is not None and not wish.wanted


def stamp(folder: Path) -> tuple[int, int] | None:
    """Changes whenever a wish does."""
    try:
        stat = (folder / _FILE).stat()
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_mtime_ns


def make(folder: Path, owner: str, job: str, setup: str, *, wanted: bool | None) -> None:
    """None takes back what was wished before."""
    with locked(folder / "job-wishes.lock"):
        wishes = Wishes(folder).all
        wishes.pop(f"{owner} {job}", None)
        if wanted is not None:
            wishes[f"{owner} {job}"] = Wish(setup, wanted, time.time())
        disk.replace(folder / _FILE, msgspec.json.encode(wishes))

"""Answering the pre-receive hook, inside the daemon or in a process of its own."""

import errno
import os
import sys
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

from swarmd.hooks.admission import admit
from swarmd.hooks.pre_receive import ACCEPTED, REFUSED
from swarmd.ledger import disk, refs
from swarmd.ledger.hub import Hub
from swarmd.ledger.index import Index, IndexReset
from swarmd.ledger.refs import Update
from swarmd.ledger.view import open_view
from swarmd.schema.errors import Refused, SwarmError
from swarmd.schema.values import printable


def answer(hub_path: Path, request: bytes) -> bytes:
    """The reply opens with a verdict. `request` is as `pre_receive` makes it."""
    quarantine, signed_only, commands = request.split(b"\0", 2)
    try:
        # Opened afresh, so that objects that never leave quarantine are never cached.
        hub = Hub(hub_path, *([hub_path / os.fsdecode(quarantine)] if quarantine else []))
        updates = list(map(_update, commands.splitlines()))
        if signed_only:
            _require_signed(updates)
        # Git would fail on the ref without saying why, and the daemon needs the last of the room.
        if any(update.new for update in updates) and disk.is_full(hub.path):
            raise disk.CannotWrite(hub.path, OSError(errno.ENOSPC))
        hub.outwait_locks([update.ref for update in updates])
        try:
            verdict, lines = ACCEPTED, _judge(hub, updates)
        except IndexReset:
            verdict, lines = ACCEPTED, _judge(hub, updates)
        if quarantine:
            _keep_objects(hub.path / os.fsdecode(quarantine), hub.path / "objects")
    except (SwarmError, OSError) as error:
        verdict, lines = REFUSED, [f"refused: {line}" for line in str(error).split("\n")]
    return verdict + "".join(f"{printable(line)}\n" for line in lines).encode()


def _require_signed(updates: list[Update]) -> None:
    for ref, _, _ in updates:
        if not ref.startswith((refs.PROPOSALS, refs.INBOX)):
            raise Refused(
                f"{ref}: with no token, HTTP takes only proposals/NAME and statements; get one from"
                " `swarmd token --member`, and give it to Git:"
                " git config http.extraHeader 'Authorization: Bearer TOKEN'"
            )


def _judge(hub: Hub, updates: list[Update]) -> list[str]:
    with closing(Index(hub.folder)) as index, open_view(hub, index) as view:
        return admit(hub, view, updates)


def _keep_objects(quarantine: Path, objects: Path) -> None:
    """Link the objects in as Git is about to, and sync their folders, which Git does not.

    They must be on disk before their ref appears, since the daemon may record it at once.
    """
    packs = (quarantine.glob(f"pack/pack-*.{kind}") for kind in ("pack", "idx"))  # in this order
    folders = set()
    for file in chain(quarantine.glob("??/*"), *packs):
        kept = objects / file.relative_to(quarantine)
        disk.make_folders(kept.parent)
        try:
            kept.hardlink_to(file)
        except OSError as error:
            # It is there already, or was just packed, or this file system has no hard links.
            if error.errno not in (errno.EEXIST, errno.ENOENT, errno.EPERM, errno.ENOTSUP):
                raise disk.CannotWrite(objects, error) from None
        folders.add(kept.parent)
    for folder in folders:
        with suppress(FileNotFoundError):
            disk.sync(folder)


def _update(command: bytes) -> Update:
    try:
        old, new, ref = command.decode().split(" ")
    except ValueError:
        raise Refused("a ref's name is not UTF-8; rename it") from None
    return Update(ref, *(id_ if id_.strip("0") else None for id_ in (old, new)))


if __name__ == "__main__":
    sys.stdout.buffer.write(answer(Path.cwd(), sys.stdin.buffer.read()))

"""Answering the pre-receive hook, inside the daemon or in a process of its own."""

import os
import sys
from contextlib import closing
from pathlib import Path

from swarmd.hooks.admission import admit
from swarmd.hooks.pre_receive import ACCEPTED, REFUSED
from swarmd.ledger.hub import Hub
from swarmd.ledger.index import Index
from swarmd.ledger.refs import Update
from swarmd.ledger.view import open_view
from swarmd.schema.errors import Refused, SwarmError
from swarmd.schema.values import printable


def answer(hub_path: Path, request: bytes) -> bytes:
    """`request` is the quarantine folder, a NUL and Git's lines. The reply opens with a verdict."""
    quarantine, _, commands = request.partition(b"\0")
    try:
        # Opened afresh, so that objects that never leave quarantine are never cached.
        hub = Hub(hub_path, *([hub_path / os.fsdecode(quarantine)] if quarantine else []))
        with closing(Index(hub.folder)) as index, open_view(hub, index) as view:
            verdict, lines = ACCEPTED, admit(hub, view, list(map(_update, commands.splitlines())))
    except SwarmError as error:
        verdict, lines = REFUSED, [f"refused: {line}" for line in str(error).split("\n")]
    return verdict + "".join(f"{printable(line)}\n" for line in lines).encode()


def _update(command: bytes) -> Update:
    try:
        old, new, ref = command.decode().split(" ")
    except ValueError:
        raise Refused("a ref's name is not UTF-8; rename it") from None
    return Update(ref, *(id_ if id_.strip("0") else None for id_ in (old, new)))


if __name__ == "__main__":
    sys.stdout.buffer.write(answer(Path.cwd(), sys.stdin.buffer.read()))

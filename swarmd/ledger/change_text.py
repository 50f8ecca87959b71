"""A change as a reviewer reads it, the same in a live review and in a mined task."""

import json
import re

from pygit2 import Patch

from swarmd.ledger import trees
from swarmd.ledger.objects import BLOB, Objects
from swarmd.schema.errors import Refused
from swarmd.schema.statements import paragraphs

_MAX_FILE_BYTES = 16 * 1024 * 1024
_TRAILERS = re.compile(r"([\w-]+: .*\n?)+")
_LFS_POINTER = b"version https://git-lfs."


class Unreadable(Refused):
    """Part of a change cannot be shown as text. Nothing is ever left out."""


def change_text(
    objects: Objects, message: str, differences: list[trees.Difference], max_chars: int
) -> str:
    subject, *body = paragraphs(message)
    if body and _TRAILERS.fullmatch(body[-1]):
        body.pop()
    pieces = ["\n\n".join((subject, *body)), "\n\n"]
    room = max_chars - len(pieces[0])
    for difference in differences:
        pieces.append(_file_diff(objects, *difference))
        room -= len(pieces[-1])
        if room < 0:
            raise Unreadable(f"it is over {max_chars:,} characters long")
    return "".join(pieces).removesuffix("\n")


def _file_diff(
    objects: Objects, path: str, old: trees.Entry | None, new: trees.Entry | None
) -> str:
    name = path if path.isprintable() else json.dumps(path)
    patch = Patch.create_from(_content(objects, name, old), _content(objects, name, new))
    if patch.delta.is_binary:
        raise Unreadable(f"{name} is binary")
    try:
        _, marker, hunks = patch.data.decode().partition("\n@@ ")
    except UnicodeDecodeError:
        raise Unreadable(f"{name} is not UTF-8 text") from None
    sides = (("old", old), ("new", new))
    modes = [f"{side} mode {entry[0].decode()}" for side, entry in sides if entry]
    plain = all(entry[0] == trees.FILE_MODE for _, entry in sides if entry)
    names = f"--- {f'a/{name}' if old else '/dev/null'}\n+++ {f'b/{name}' if new else '/dev/null'}"
    return "\n".join((*([] if plain else modes), names)) + (marker + hunks or "\n")


def _content(objects: Objects, name: str, entry: trees.Entry | None) -> bytes:
    if entry is None:
        return b""
    if entry[0] == trees.SUBMODULE_MODE:
        raise Unreadable(f"{name} is a submodule")
    if objects.header(entry[1].hex())[1] > _MAX_FILE_BYTES:
        raise Unreadable(f"{name} is over {_MAX_FILE_BYTES >> 20} MiB")
    content = objects.read(entry[1].hex(), BLOB)
    if content.startswith(_LFS_POINTER):
        raise Unreadable(f"{name} is kept in Git LFS")
    return content

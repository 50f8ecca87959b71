"""Writing a tree into a folder exactly as it is stored, for a check to run on."""

import errno
import os
from pathlib import Path
from typing import NamedTuple

from swarmd.ledger import trees
from swarmd.ledger.objects import BLOB, TREE, Objects
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_TREE_DEPTH

MAX_CHECKOUT_BYTES = 4 * 1024**3
MAX_CHECKOUT_FILES = 1_000_000
# Leaves room below Linux's 4,096 for the folder that holds the tree.
MAX_PATH_BYTES = 3072

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL  # O_EXCL follows no link
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CANNOT_HOLD = {
    errno.ENAMETOOLONG: "its name or target is too long",
    errno.EEXIST: "this file system takes it for another name in its folder",
    errno.EILSEQ: "this file system does not allow its name",
}


class _Extent(NamedTuple):
    files: int
    size_bytes: int
    depth: int
    path_bytes: int


def write_tree(objects: Objects, tree: str, folder: Path) -> None:
    """`folder` must be empty. A fault of the tree is `Refused`; one of the host is `OSError`."""
    checkout, root = _Checkout(objects), bytes.fromhex(tree)
    checkout.measure(root, 0)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        checkout.write(root, fd, b"")
    finally:
        os.close(fd)


class _Checkout:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._trees: dict[bytes, trees.Tree] = {}
        self._extents: dict[bytes, _Extent] = {}

    def measure(self, id_: bytes, level: int) -> _Extent:
        """Visits each tree once, since a few that repeat each other can stand for billions."""
        _require_at_most(level, MAX_TREE_DEPTH, "levels of folders")
        if known := self._extents.get(id_):
            return known
        tree = self._trees[id_] = trees.parse_tree(self._objects.read(id_.hex(), TREE))
        files, size, depth, longest = len(tree), 0, 0, 0
        for name, (mode, child) in tree.items():
            trees.require_safe_name(name, mode)
            longest = max(longest, len(name))
            if mode == trees.FOLDER_MODE:
                inside = self.measure(child, level + 1)
                files, size = files + inside.files, size + inside.size_bytes
                depth = max(depth, inside.depth + 1)
                longest = max(longest, len(name) + 1 + inside.path_bytes)
            elif mode != trees.SUBMODULE_MODE:
                size += self._objects.header(child.hex())[1]
            _require_at_most(files, MAX_CHECKOUT_FILES, "files and folders")
        _require_at_most(size, MAX_CHECKOUT_BYTES, "bytes")
        _require_at_most(depth, MAX_TREE_DEPTH, "levels of folders")
        _require_at_most(longest, MAX_PATH_BYTES, "bytes in one path")
        self._extents[id_] = _Extent(files, size, depth, longest)
        return self._extents[id_]

    def write(self, id_: bytes, folder_fd: int, path: bytes) -> None:
        for name, entry in self._trees[id_].items():
            try:
                self._write_entry(name, entry, folder_fd, path + name)
            except OSError as error:
                if error.errno not in _CANNOT_HOLD:
                    raise
                raise _unwritable(path + name, _CANNOT_HOLD[error.errno]) from None

    def _write_entry(self, name: bytes, entry: trees.Entry, folder_fd: int, path: bytes) -> None:
        mode, id_ = entry
        if mode in trees.FILE_MODES:
            content = memoryview(self._objects.read(id_.hex(), BLOB))
            permissions = 0o755 if mode == trees.EXECUTABLE_MODE else 0o644
            fd = os.open(name, _NEW_FILE, permissions, dir_fd=folder_fd)
            try:
                while content:
                    content = content[os.write(fd, content) :]
            finally:
                os.close(fd)
        elif mode == trees.FOLDER_MODE:
            os.mkdir(name, 0o755, dir_fd=folder_fd)
            fd = os.open(name, _OPEN_FOLDER, dir_fd=folder_fd)
            try:
                self.write(id_, fd, path + b"/")
            finally:
                os.close(fd)
        elif mode == trees.SUBMODULE_MODE:
            os.mkdir(name, 0o755, dir_fd=folder_fd)
        else:
            target = self._objects.read(id_.hex(), BLOB)
            if not target or b"\0" in target:
                raise _unwritable(path, "a link's target cannot be empty or hold a NUL")
            os.symlink(target, name, dir_fd=folder_fd)


def _require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise Refused(f"the tree has over {most:,} {what}, too many to check out; make it smaller")


def _unwritable(path: bytes, cause: str) -> Refused:
    return Refused(f"cannot check out {trees.show_path(path)[:200]!r}: {cause}; change it")

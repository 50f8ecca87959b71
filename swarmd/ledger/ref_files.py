"""A hub's refs, in the files of gitrepository-layout(5) and under the locks that Git takes.

libgit2 is not safe beside other writers. It checks that a new ref is new before it locks it,
rewrites `packed-refs` from a copy that it read before locking that, and ends a listing early and
silently when a folder vanishes. Each of these can lose an acknowledged push.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from swarmd.ledger import disk
from swarmd.ledger.refs import Update
from swarmd.schema.errors import SwarmError

_PACKED = "packed-refs"
_LOOSE_REF = re.compile(rb"[0-9a-f]{40}")
# An annotated tag's line is followed by one for its target.
_PACKED_REF = re.compile(rb"^([0-9a-f]{40}) (.+)\n(?:\^.+\n)?", re.MULTILINE)
_NO_SUCH_FILE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class RefBusy(SwarmError):
    """A ref is locked, or has moved since it was read."""


class RefFiles:
    """Loose files are read before `packed-refs`, as Git packs a ref before it removes its file."""

    def __init__(self, hub: Path) -> None:
        self._hub = hub
        self._packed_text = b""
        self._packed_refs: dict[str, str] = {}

    def read(self, name: str) -> str | None:
        return self._loose(name) or self._packed().get(name)

    def under(self, *prefixes: str) -> dict[str, str]:
        loose = {name: self._loose(name) for prefix in prefixes for name in self._files(prefix)}
        packed = {name: id_ for name, id_ in self._packed().items() if name.startswith(prefixes)}
        return packed | {name: id_ for name, id_ in loose.items() if id_}

    def is_loose(self, name: str) -> bool:
        return self._loose(name) is not None

    def write(self, name: str, old: str | None, new: str) -> None:
        path = self._hub / name
        with self._locked(name) as lock:
            # One that has the new value is written again: its writer may have died before syncing.
            if self.read(name) not in (old, new):
                raise RefBusy(f"cannot update {name}: it has moved")
            lock.write(f"{new}\n".encode())
            lock.flush()
            os.fsync(lock)
            if path.is_dir():  # left by refs that were below it
                for folder, _, _ in os.walk(path, topdown=False):
                    Path(folder).rmdir()
            Path(lock.name).replace(path)
            lock.close()
        with suppress(FileNotFoundError):  # packed already
            disk.sync(path.parent)

    def repack(self, *, delete: Sequence[Update] = (), pack: Sequence[Update] = ()) -> None:
        """Delete some refs and move others into `packed-refs`, but none that is busy."""
        with self._locked(_PACKED):
            due: dict[str, str | None] = {ref: None for ref, _, _ in delete}
            due |= {ref: old for ref, old, _ in pack}
            unmoved = [(ref, old) for ref, old, _ in (*delete, *pack) if self.read(ref) == old]
            packed = self._packed()
            if changes := {ref: due[ref] for ref, _ in unmoved if packed.get(ref) != due[ref]}:
                self._edit_packed(changes)
            for ref, old in unmoved:
                with suppress(RefBusy), self._locked(ref):
                    if self._loose(ref) == old:
                        (self._hub / ref).unlink(missing_ok=True)

    @contextmanager
    def _locked(self, name: str) -> Iterator[BinaryIO]:
        """The file stays open, which shows that its holder lives. Close it once it is renamed."""
        path = self._hub / f"{name}.lock"
        try:
            disk.make_folders(path.parent)
            lock = path.open("xb")
        except (FileExistsError, FileNotFoundError):  # Git also removes folders that are empty
            raise RefBusy(f"cannot update {name}: another process holds {path}") from None
        with lock:
            try:
                yield lock
            finally:
                if not lock.closed:
                    path.unlink(missing_ok=True)

    def _files(self, prefix: str) -> Iterator[str]:
        with suppress(*_NO_SUCH_FILE), os.scandir(f"{self._hub}/{prefix}") as entries:
            for entry in entries:
                if entry.is_dir():
                    yield from self._files(f"{prefix}{entry.name}/")
                elif not entry.name.endswith(".lock"):
                    yield prefix + entry.name

    def _loose(self, name: str) -> str | None:
        try:
            # Every view reads every waiting ref, and file objects would take most of that time.
            descriptor = os.open(f"{self._hub}/{name}", os.O_RDONLY)
            try:
                found = _LOOSE_REF.match(os.read(descriptor, 64))
            finally:
                os.close(descriptor)
        except _NO_SUCH_FILE:
            return None
        return found[0].decode() if found else None

    def _packed(self) -> Mapping[str, str]:
        # Compared by content: a rewritten file may have the same inode, size and time.
        if (text := self._read_packed()) != self._packed_text:
            lines = _PACKED_REF.findall(text)
            self._packed_refs = {os.fsdecode(name): id_.decode() for id_, name in lines}
            self._packed_text = text
        return self._packed_refs

    def _read_packed(self) -> bytes:
        try:
            return (self._hub / _PACKED).read_bytes()
        except FileNotFoundError:
            return b""

    def _edit_packed(self, changes: Mapping[str, str | None]) -> None:
        text = self._read_packed()
        header = text[: text.find(b"\n") + 1] if text.startswith(b"#") else b""
        lines = {found[2]: found[0] for found in _PACKED_REF.finditer(text)}
        for name, id_ in changes.items():
            lines[os.fsencode(name)] = os.fsencode(f"{id_} {name}\n") if id_ else b""
        disk.replace(self._hub / _PACKED, header + b"".join(lines[name] for name in sorted(lines)))

"""Moving a file between machines: in bounded chunks, and checked before anything can use it."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

CHUNK_BYTES = 16 * 1024 * 1024


def chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


class Arrival:
    """Its maker sees to it that nobody else writes `path` meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path, self._draft = path, path.with_name(f"{path.name}.part")
        self._draft.write_bytes(b"")
        self._hash = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        with self._draft.open("ab") as file:
            file.write(chunk)
        self._hash.update(chunk)

    def keep_if(self, sha256: str) -> bool:
        intact = self._hash.hexdigest() == sha256
        if intact:
            self._draft.replace(self.path)
        else:
            self._draft.unlink()
        return intact

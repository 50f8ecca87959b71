"""The index: state saved in SQLite, so that no command replays what was verified before.

It is only a cache of the ledger, but for the pin: the last entry verified here, which any later
ledger must extend. A copy of the pin is kept beside it, so a damaged index is simply thrown away.
"""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from swarmd.consensus.state import State
from swarmd.ledger.locks import locked
from swarmd.schema.errors import SwarmError

# Raise this whenever a row's shape changes: the tables are then rebuilt from the ledger.
_LAYOUT = 4
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS pin (one INTEGER PRIMARY KEY, entry TEXT, layout INTEGER);
    CREATE TABLE IF NOT EXISTS rows (name TEXT, key TEXT, row BLOB, PRIMARY KEY (name, key))
        WITHOUT ROWID;
    PRAGMA synchronous = NORMAL;
"""


@cache
def _decoder(shape: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(shape)


class _StoredRows:
    def __init__(self, database: sqlite3.Connection, name: str, shape: Any) -> None:
        self._database, self._name, self._shape = database, name, shape
        self._read: dict[str, Any] = {}
        self._all: list[tuple[str, Any]] | None = None

    def get(self, key: str, /) -> Any:
        if key not in self._read:
            query = "SELECT row FROM rows WHERE name = ? AND key = ?"
            found = self._database.execute(query, (self._name, key)).fetchone()
            self._read[key] = found and _decoder(self._shape).decode(found[0])
        return self._read[key]

    def items(self) -> list[tuple[str, Any]]:
        if self._all is None:
            rows = self._database.execute("SELECT key, row FROM rows WHERE name = ?", (self._name,))
            decode = _decoder(self._shape).decode
            self._all = [(key, decode(row)) for key, row in rows]
        return self._all


class IndexReset(SwarmError):
    """Damage came to light in the middle of a read. The next one rebuilds the index."""


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    try:
        database.executescript(_SCHEMA)
    except sqlite3.Error:
        database.close()
        raise
    return database


def _is_damage(error: Exception) -> bool:
    """As against a disk that is full or read-only, or a mistake of ours."""
    return type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError)


class Index:
    """Any number of processes may share one."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "index.sqlite"
        self.pinned: str | None = None
        self._pin_copy, self._lock = folder / "pin", folder / "index.lock"
        self._inode: int | None = None
        # Until the file opens. A read-only repository or a full disk can still be read.
        self._database = self._memory = _connect(":memory:")
        self._open()

    def close(self) -> None:
        self._database.close()
        self._memory.close()

    @contextmanager
    def state(self) -> Iterator[State]:
        """A consistent snapshot, saved on exit. Read refs inside it, or it may be ahead of them."""
        try:
            try:
                usable = self._begin()
            except sqlite3.DatabaseError as error:
                self._drop(error)
                usable = self._begin()
            database = self._database
            state = State(lambda *table: _StoredRows(database, *table)) if usable else State()
            try:
                yield state
            finally:
                # If another process saved first, the next snapshot catches up from there.
                with suppress(sqlite3.OperationalError):
                    self._save(state, replace_all=not usable)
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            self._drop(error)
            if _is_damage(error):
                raise IndexReset(
                    f"{self.path} was damaged ({error}) and will be rebuilt; try again"
                ) from None
            raise SwarmError(f"cannot read {self.path}: {error}; run `swarmd doctor`") from None
        finally:
            self._database.rollback()

    def _begin(self) -> bool:
        """Returns whether the stored rows have today's shape."""
        if self._inode is None or self._inode != self._inode_on_disk():
            self._open()
        self._database.execute("BEGIN")
        pin = self._database.execute("SELECT entry, layout FROM pin").fetchone()
        self.pinned, layout = pin or (self._copied_pin(), _LAYOUT)
        return bool(layout == _LAYOUT)

    def _open(self) -> None:
        self._leave_file()
        with suppress(OSError, sqlite3.OperationalError):
            self.path.parent.mkdir(exist_ok=True)
            # SQLite fails at once, with no wait, where two processes turn on WAL together.
            with locked(self._lock):
                try:
                    self._database = _connect(self.path)
                except sqlite3.DatabaseError as error:
                    if not _is_damage(error):
                        raise
                    self._delete_files()
                    self._database = _connect(self.path)
                self._inode = self._inode_on_disk()

    def _drop(self, error: Exception) -> None:
        if _is_damage(error):
            with suppress(OSError), locked(self._lock):
                if self._inode == self._inode_on_disk():  # or another process has replaced it
                    self._delete_files()
        self._leave_file()

    def _leave_file(self) -> None:
        if self._database is not self._memory:
            self._database.close()
        self._database, self._inode = self._memory, None

    def _delete_files(self) -> None:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _inode_on_disk(self) -> int | None:
        with suppress(OSError):
            return self.path.stat().st_ino
        return None

    def _copied_pin(self) -> str | None:
        with suppress(OSError):
            if re.fullmatch(rb"[0-9a-f]{40}", copied := self._pin_copy.read_bytes()):
                return copied.decode()
        return None

    def _copy_pin(self, entry: str) -> None:
        """In place, which needs no new block. Not synced: an older pin is still a true one."""
        with (
            suppress(OSError),
            os.fdopen(os.open(self._pin_copy, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file,
        ):
            file.write(entry.encode())

    def _save(self, state: State, replace_all: bool) -> None:
        changes = [
            (n, *change) for n, table in state.tables.items() for change in table.changes.items()
        ]
        if not changes:
            return
        database, encode = self._database, msgspec.msgpack.encode
        database.execute("REPLACE INTO pin VALUES (1, ?, ?)", (state.position.entry, _LAYOUT))
        if replace_all:
            database.execute("DELETE FROM rows")
        written = ((name, key, encode(row)) for name, key, row in changes if row is not None)
        database.executemany("REPLACE INTO rows VALUES (?, ?, ?)", written)
        deleted = ((name, key) for name, key, row in changes if row is None)
        database.executemany("DELETE FROM rows WHERE name = ? AND key = ?", deleted)
        database.commit()
        self._copy_pin(state.position.entry)

"""The index: state saved in SQLite, so that no command replays what was verified before.

It is only a cache of the ledger, but for the pin: the last entry verified here, which any later
ledger must extend.
"""

import os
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
_LAYOUT = 2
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

    def get(self, key: str, /) -> Any:
        if key not in self._read:
            query = "SELECT row FROM rows WHERE name = ? AND key = ?"
            found = self._database.execute(query, (self._name, key)).fetchone()
            self._read[key] = found and _decoder(self._shape).decode(found[0])
        return self._read[key]

    def items(self) -> list[tuple[str, Any]]:
        rows = self._database.execute("SELECT key, row FROM rows WHERE name = ?", (self._name,))
        return [(key, _decoder(self._shape).decode(row)) for key, row in rows]


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    database.executescript(_SCHEMA)
    return database


class Index:
    """Any number of processes may share one."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "index.sqlite"
        self.pinned: str | None = None
        try:
            folder.mkdir(exist_ok=True)
            # SQLite fails at once, with no wait, where two processes turn on WAL together.
            with locked(folder / "index.lock"):
                self._database = _connect(self.path)
        except (OSError, sqlite3.OperationalError) as error:
            if os.access(self.path if self.path.exists() else folder.parent, os.W_OK):
                raise SwarmError(f"cannot open {self.path}: {error}") from None
            self._database = _connect(":memory:")  # a read-only repository can still be verified
        except sqlite3.DatabaseError:
            self.path.unlink()
            self._database = _connect(self.path)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def state(self) -> Iterator[State]:
        """A consistent snapshot, saved on exit. Read refs inside it, or it may be ahead of them."""
        database = self._database
        try:
            database.execute("BEGIN")
            pin = database.execute("SELECT entry, layout FROM pin").fetchone()
            self.pinned, layout = pin or (None, _LAYOUT)
            usable = layout == _LAYOUT
            state = State(lambda *table: _StoredRows(database, *table)) if usable else State()
            try:
                yield state
            finally:
                # If another process saved first, the next snapshot catches up from there.
                with suppress(sqlite3.OperationalError):
                    self._save(state, replace_all=not usable)
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise SwarmError(f"{self.path} is damaged ({error}); delete it to rebuild it") from None
        finally:
            database.rollback()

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

"""Tables: how state is held, so that a step reads and writes only the rows that it needs."""

from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

Row = TypeVar("Row")
Row_co = TypeVar("Row_co", covariant=True)


class Rows(Protocol[Row_co]):
    def get(self, key: str, /) -> Row_co | None: ...
    def items(self) -> Iterable[tuple[str, Row_co]]: ...


class Table(Generic[Row]):
    """Changes laid over rows that stay untouched. Rows are immutable: replace, never edit."""

    def __init__(self, below: Rows[Row]) -> None:
        self._below = below
        self.changes: dict[str, Row | None] = {}

    def get(self, key: str, /) -> Row | None:
        return self.changes[key] if key in self.changes else self._below.get(key)

    def items(self) -> list[tuple[str, Row]]:
        """In key order, whatever holds the rows."""
        merged = dict(self._below.items()) | self.changes
        return [(key, row) for key in sorted(merged) if (row := merged[key]) is not None]

    def __getitem__(self, key: str) -> Row:
        row = self.get(key)
        if row is None:
            raise KeyError(key)
        return row

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __setitem__(self, key: str, row: Row) -> None:
        self.changes[key] = row

    def __delitem__(self, key: str) -> None:
        self.changes[key] = None

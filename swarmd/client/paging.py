"""Long lists in parts. A cursor names a place, so rows that come or go shift no other row."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from msgspec import Struct

PAGE_ITEMS = 50

Row = TypeVar("Row")
Item = TypeVar("Item")


class Page(Struct, Generic[Item], frozen=True):
    items: list[Item]
    next_cursor: str | None
    total: int | None = None


def paged(
    rows: Mapping[str, Row], report: Callable[[Row], Item], cursor: str | None, limit: int
) -> Page[Item]:
    """In the order of the rows' keys."""
    keys = sorted(rows)
    start = bisect_right(keys, cursor or "")
    shown = keys[start : start + limit]
    more = start + limit < len(keys)
    return Page([report(rows[key]) for key in shown], shown[-1] if more else None, len(keys))

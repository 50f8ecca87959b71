"""Line charts, laid out as shares of a box that the page may stretch."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import ceil
from typing import NamedTuple

Number = Decimal | float

_MOST_POINTS, _MOST_DOTS = 400, 60


class Line(NamedTuple):
    label: str
    points: str  # as SVG's polyline takes them
    dots: list[tuple[float, float, Number]]


class Chart(NamedTuple):
    lines: list[Line]
    rules: list[tuple[str, Number, float]]  # a label, its value, and how far down it is
    ticks: list[tuple[str, float]]
    first: str
    last: str


def chart(
    series: Mapping[str, Sequence[Number]],
    first: str,
    last: str,
    *,
    top: Number | None = 1,
    rules: Mapping[str, Number | None] | None = None,
    steps: bool = False,
) -> Chart:
    """Values stand evenly from left to right. With no `top`, the highest value sets it."""
    highest = max((float(value) for values in series.values() for value in values), default=0)
    ceiling = float(top or (2 * ceil(highest / 2) if steps else ceil(highest * 5) / 5) or 1)

    def down(value: Number) -> float:
        return round(100 - 100 * float(value) / ceiling, 2)

    def line(label: str, values: Sequence[Number]) -> Line:
        gaps = max(1, len(values) - (not steps))
        stride = ceil(len(values) / _MOST_POINTS) or 1
        shown = list(enumerate(values))[::-stride][::-1]
        dots = [(round(100 * at / gaps, 2), down(value), value) for at, value in shown]
        corners = [(x, y) for x, y, _ in dots]
        if steps:
            ends = [*(x for x, _ in corners[1:]), 100]
            corners = [
                (at, y) for (x, y), end in zip(corners, ends, strict=True) for at in (x, end)
            ]
        points = " ".join(f"{x},{y}" for x, y in corners)
        return Line(label, points, dots if len(dots) <= _MOST_DOTS and not steps else [])

    return Chart(
        [line(label, values) for label, values in series.items() if values],
        [(label, v, down(v)) for label, v in (rules or {}).items() if v is not None],
        [(f"{ceiling * share:g}", 100 - 100 * share) for share in (0, 0.5, 1)],
        first,
        last,
    )

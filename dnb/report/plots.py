"""Line charts, laid out as the coordinates that the templates draw in SVG. They hold numbers, never users' text."""

from collections.abc import Iterable, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

WIDTH, HEIGHT = 340, 210
LEFT, RIGHT, TOP, BOTTOM = 42, 326, 8, 172

Point = tuple[float, float]
Tick = tuple[float, str]


class Axis(NamedTuple):
    """An axis from `low` to `high`."""

    title: str
    low: float
    high: float
    ticks: Sequence[Tick]

    @classmethod
    def of_shares(cls, title: str) -> "Axis":
        """An axis from 0% to 100%."""
        return cls(title, 0, 1, [(quarter / 4, f"{quarter / 4:.0%}") for quarter in range(5)])

    @classmethod
    def covering(cls, title: str, values: Sequence[float]) -> "Axis":
        """An axis that ends at round numbers beyond all of some values, which must not all be equal."""
        span = max(values) - min(values)
        unit = 10.0 ** floor(log10(span / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if span <= 5 * unit * factor)
        ticks = [at * step for at in range(floor(min(values) / step), ceil(max(values) / step) + 1)]
        return cls(title, ticks[0], ticks[-1], [(tick, f"{tick:g}".replace("-", "−")) for tick in ticks])

    def place(self, value: float, start: float, end: float) -> float:
        """Where a value lies between the coordinates of the two ends."""
        return round(start + (value - self.low) / (self.high - self.low) * (end - start), 1)


class Line(NamedTuple):
    """A line through some points. Its `style` is a class of the style sheet, and its `name` goes in the legend."""

    name: str
    style: str
    points: Sequence[Point]


class Plot(NamedTuple):
    """Some lines on two axes."""

    x: Axis
    y: Axis
    lines: Sequence[Line]

    def across(self, value: float) -> float:
        """The horizontal coordinate of a value."""
        return self.x.place(value, LEFT, RIGHT)

    def up(self, value: float) -> float:
        """The vertical coordinate of a value."""
        return self.y.place(value, BOTTOM, TOP)

    def coordinates(self, points: Iterable[Point]) -> str:
        """Some points as a polyline lists them."""
        return " ".join(f"{self.across(x):g},{self.up(y):g}" for x, y in points)

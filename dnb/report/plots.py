"""Line charts, laid out as the coordinates that the templates draw in SVG. They hold numbers, never users' text."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, floor, log10
from typing import NamedTuple

WIDTH, HEIGHT = 340, 210
LEFT, RIGHT, TOP, BOTTOM = 52, 320, 8, 172

Point = tuple[float, float]
Tick = tuple[float, str]


class Axis(NamedTuple):
    """An axis from `low` to `high`."""

    title: str
    low: float
    high: float
    ticks: Sequence[Tick]

    @classmethod
    def of_shares(cls, title: str, largest: float = 1.0) -> "Axis":
        """An axis from 0% to 100%, or to less if the `largest` share would be lost on that, as a rare class's is."""
        high = next(end for end in (0.004, 0.02, 0.04, 0.1, 0.2, 0.4, 1.0) if end >= min(largest, 1))
        return cls(title, 0, high, [(high * quarter / 4, f"{25 * high * quarter:g}%") for quarter in range(5)])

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

    def path(self, line: Line) -> str:
        """A line as SVG's path data. Level and upright moves have a short form, which halves the size of a shape."""
        points = [(self.across(x), self.up(y)) for x, y in line.points]
        moves = (
            f"H{x:g}" if y == last_y else f"V{y:g}" if x == last_x else f"L{x:g} {y:g}"
            for (last_x, last_y), (x, y) in pairwise(points)
        )
        return "".join([*(f"M{x:g} {y:g}" for x, y in points[:1]), *moves])

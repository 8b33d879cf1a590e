"""Segments of the rows by one column: its values, broad ranges of its numbers, or periods of its times.

A pass cannot know beforehand how many values will come. So numbers and times are kept in the cells of a grid, at the
finest level that leaves few enough of them occupied. Each level's cells are made of whole cells of the one before, and
more rows can only raise the level. So the segments do not depend on how the rows were split.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_FLOOR, Context, Decimal
from functools import partial
from itertools import groupby, pairwise
from math import floor
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.arrays import epoch_seconds
from dnb.dataset.batch import Batch, Cells
from dnb.dataset.inputs import PART_VALUES, Input, date_parts
from dnb.dataset.periods import DAY, HOUR
from dnb.dataset.source import Source
from dnb.dataset.spellings import indexed_values
from dnb.dataset.types import Kind, kind_of
from dnb.errors import DnbError, option
from dnb.evaluation.ranking import ranker
from dnb.jit import Integers
from dnb.learn.cuts import even_cuts
from dnb.learn.inputs import find_input
from dnb.model.explanations.naming import calendar_of
from dnb.names import folded, text_of

Named = tuple[dict[str, Any], list[Any]]
"""A segment's `value` and any ends, as JSON holds them; and the cells that make it up."""

_MOST_VALUES, _MOST_CELLS, _LEAST_CELLS = 200, 100, 12
_MOST_BUCKETS = 1 << 23  # in the rankings of all the segments, at 32 bytes each
_MOST_APART = 36  # numbers or periods that each get a segment. It covers the days of a month.
_RANGES = 8
_DIGITS, _EXPONENTS = 15, range(-323, 309)  # of a double
_ROUNDING_DOWN = Context(prec=40, rounding=ROUND_FLOOR)
_Sums = TypeVar("_Sums")


@dataclass(frozen=True)
class Segmenter(ABC):
    """Puts rows into at most `most` cells by one input, and one more, None, for those that lack a value."""

    input: Input
    most: int
    levels: ClassVar[int] = 1

    @abstractmethod
    def cell_of(self, value: Any, level: int) -> Any:
        """The least value that shares a cell with this one."""

    @abstractmethod
    def named(self, rows: Mapping[Any, int], level: int) -> list[Named]:
        """The segments to show, given the number of rows in each cell, in ascending order."""

    def read(self, cells: Cells) -> pa.Array:
        """The values of some rows."""
        return self.input.read(cells)

    def cells_of(self, batch: Batch, least_level: int) -> tuple[int, list[Any], Integers]:
        """A level at which the selected rows fill few enough cells; those cells; and each row's place among them."""
        positions, values = indexed_values(self.read(batch.columns))
        counts = np.bincount(positions if batch.selected is None else positions[batch.selected], None, len(values) + 1)
        present = np.flatnonzero(counts[:-1])
        distinct = values.take(present).to_numpy(zero_copy_only=False)
        # NumPy is the quicker at sorting numbers, and Arrow at what NumPy holds as objects.
        order = pc.sort_indices(values.take(present)).to_numpy() if distinct.dtype == object else np.argsort(distinct)
        present, ascending = present[order], distinct[order]
        level = self.level_for(ascending, least_level)
        firsts = self._firsts(ascending, level)
        places = np.full(len(values) + 1, len(firsts), np.uint8)
        places[present] = np.repeat(np.arange(len(firsts)), np.diff([*firsts, len(present)]).astype(np.int64))
        return level, [*(self.cell_of(ascending[first], level) for first in firsts), None], places[positions]

    def checked(self, batch: Batch) -> Batch:
        """The batch, unless it alone has too many values."""
        self.cells_of(batch, 0)
        return batch

    def level_for(self, ascending: Any, least: int) -> int:
        """The finest level, from `least` on, at which some values fill few enough cells."""

        def fits(level: int) -> bool:
            return len(self._firsts(ascending, level)) <= self.most

        level = least if fits(least) else bisect_left(range(self.levels), True, least + 1, key=fits)
        if level == self.levels:
            raise DnbError(
                f"Column {self.input.name!r} has over {self.most} values, which is too many segments for "
                f"{option('by')}. Name a column of fewer values, of numbers or of dates."
            )
        return level

    def _firsts(self, ascending: Any, level: int) -> list[int]:
        """Where each cell's values begin. It stops once there are too many."""
        cell_of, firsts, at = partial(self.cell_of, level=level), list[int](), 0
        while at < len(ascending) and len(firsts) <= self.most:
            firsts.append(at)
            at = bisect_right(ascending, cell_of(ascending[at]), at + 1, key=cell_of)
        return firsts


class _Values(Segmenter):
    """A segment for each value."""

    def cell_of(self, value: Any, level: int) -> Any:
        return value.item() if isinstance(value, np.generic) else value

    def named(self, rows: Mapping[Any, int], level: int) -> list[Named]:
        ordered = [value for value in calendar_of(self.input.part) if value in rows] or list(rows)
        return [({"value": text_of(value) if isinstance(value, bytes) else value}, [value]) for value in ordered]


class _Numbers(Segmenter):
    """The levels are the numbers themselves, then ever fewer significant digits, then ever larger least steps."""

    levels = 1 + _DIGITS + len(_EXPONENTS)

    def cell_of(self, value: Any, level: int) -> Any:
        number = Decimal(str(value))  # As it is written, 0.3 is not just below 0.3.
        if level and number.is_finite():
            exponent = number.adjusted() + 1 - max(_DIGITS + 1 - level, 1)
            step = Decimal(1).scaleb(max(exponent, _EXPONENTS[0] + level - _DIGITS - 1))
            number = number.quantize(step, context=_ROUNDING_DOWN) if number else number
        return number

    def named(self, rows: Mapping[Any, int], level: int) -> list[Named]:
        cells = list(rows)
        if not level and len(cells) <= _MOST_APART:
            return [({"value": _plain(cell)}, [cell]) for cell in cells]
        cuts = even_cuts(np.array(list(rows.values()), float), _RANGES)
        ends = pairwise([None, *(_plain(self._between(cells[cut - 1], cells[cut])) for cut in cuts), None])
        return [
            ({"value": _range_name(low, high), "from": low, "to": high}, cells[first:last])
            for (low, high), (first, last) in zip(ends, pairwise([0, *cuts, len(cells)]), strict=True)
        ]

    def _between(self, cell: Decimal, next_cell: Decimal) -> Decimal:
        """The number of the fewest digits that parts two cells."""
        shorter = (self.cell_of(next_cell, level) for level in range(_DIGITS, 0, -1))
        return next((number for number in shorter if number > cell), next_cell)


def _plain(number: Decimal) -> int | float | str:
    """A number as JSON holds it."""
    if not number.is_finite():
        return str(float(number))
    return int(number) if number == number.to_integral_value() and abs(number) < 1 << 64 else float(number)


def _range_name(low: object, high: object) -> str:
    if low is None:
        return "any number" if high is None else f"< {high}"
    return f"≥ {low}" if high is None else f"{low} to < {high}"


@dataclass(frozen=True)
class _Period:
    """A period of `length` of NumPy's `unit`. One of them begins `origin` units after the start of 1970."""

    unit: str
    length: int
    name: str  # from the start's `date`, `hour` and so on
    origin: int = 0

    def ends(self, seconds: float) -> tuple[int, int]:
        """The start of the period that holds a time, and of the next."""
        units = int(np.datetime64(floor(seconds), "s").astype(f"M8[{self.unit}]").astype(np.int64))
        first = units - (units - self.origin) % self.length
        start, end = np.array([first, first + self.length], f"M8[{self.unit}]").astype("M8[s]").astype(np.int64)
        return int(start), int(end)

    def described(self, start: int, end: int) -> dict[str, str]:
        """The name and the ends of one such period."""
        low, high = (str(np.datetime64(one, "s").astype("M8[m]" if self is _HOUR else "M8[D]")) for one in (start, end))
        year, month, _ = low.rsplit("-", 2)
        name = self.name.format(start=low, year=year, month=month, quarter=(int(month) + 2) // 3)
        return {"value": name, "from": low, "to": high}


_HOUR, _DAY, _WEEK = _Period("h", 1, "{start}"), _Period("D", 1, "{start}"), _Period("D", 7, "week of {start}", 4)
_MONTH, _QUARTER = _Period("M", 1, "{year}-{month}"), _Period("M", 3, "{year}-Q{quarter}")
_LONG = _Period("Y", 1, "{year}"), _Period("Y", 10, "{year}s"), _Period("Y", 1000, "from {year}", 30)
_NESTED = _HOUR, _DAY, _MONTH, *_LONG
_SHOWN = _HOUR, _DAY, _WEEK, _MONTH, _QUARTER, *_LONG


class _Times(Segmenter):
    """The levels are hours, days, months and so on, in UTC. Weeks and quarters are put together at the end."""

    levels = len(_NESTED)

    def read(self, cells: Cells) -> pa.Array:
        return pa.array(epoch_seconds(cells[self.input.column], self.input.column) // HOUR * HOUR)

    def cell_of(self, value: Any, level: int) -> Any:
        return _NESTED[level].ends(value)[0]

    def named(self, rows: Mapping[Any, int], level: int) -> list[Named]:
        finest = _DAY if not level and not any(cell % DAY for cell in rows) else _NESTED[level]
        for period in _SHOWN[_SHOWN.index(finest) :]:
            segments = [(period.described(*ends), list(cells)) for ends, cells in groupby(rows, period.ends)]
            if len(segments) <= _MOST_APART:
                break
        return segments


def segmenter_for(source: Source, column: str, time: str | None, codes: Collection[str], classes: int) -> Segmenter:
    """How to segment by a column, or by a part of its dates. The numbers in the columns `codes` are categories."""
    input_ = find_input(source, column, "by")
    type_ = source.type_of(input_.column)
    if input_.part is None and (pa.types.is_time(type_) or pa.types.is_duration(type_)):
        (input_,) = date_parts(input_.column, type_, source.columns)
    kind = kind_of(type_)
    if input_.part is not None:
        kind = Kind.TEXT if input_.part in PART_VALUES else Kind.NUMBER
    if kind in (Kind.NESTED, Kind.STRING_LIST):
        raise DnbError(f"Column {column!r} holds {kind.value}. {option('by')} needs one plain value in each row.")
    room = max(_MOST_BUCKETS // (classes * ranker(classes).cap), _LEAST_CELLS)
    if kind is Kind.TIME or (kind is Kind.TEXT and folded(input_.name) == folded(time or "")):
        return _Times(input_, min(room, _MOST_CELLS))
    if kind is Kind.NUMBER and folded(input_.name) not in map(folded, [*codes, *source.categoricals]):
        return _Numbers(input_, min(room, _MOST_CELLS))
    return _Values(input_, min(room, _MOST_VALUES))


@dataclass(frozen=True, eq=False)
class Segments(Generic[_Sums]):
    """Some sums for each occupied cell of one level. `merge` adds up those of several cells."""

    by: Segmenter
    merge: Callable[[Sequence[_Sums]], _Sums]
    level: int = 0
    cells: Mapping[Any, _Sums] = field(default_factory=dict)

    @classmethod
    def merged(cls, parts: Sequence["Segments[_Sums]"]) -> "Segments[_Sums]":
        """The segments of all the parts' rows."""
        by, least = parts[0].by, max(part.level for part in parts)
        level = by.level_for(sorted({cell for part in parts for cell in part.cells} - {None}), least)
        return parts[0]._of(level, (item for part in parts for item in part.cells.items()))

    def with_room_for(self, level: int, cells: Iterable[Any]) -> "Segments[_Sums]":
        """These segments, at a level that also holds some more cells of another."""
        level = self.by.level_for(sorted({*self.cells, *cells} - {None}), max(level, self.level))
        return self if level == self.level else self._of(level, self.cells.items())

    def home_of(self, cell: Any) -> Any:
        """The cell of this level that holds one of a finer level."""
        return None if cell is None else self.by.cell_of(cell, self.level)

    def shown(self, rows_in: Callable[[_Sums], int]) -> list[tuple[dict[str, Any], _Sums]]:
        """The name and the sums of each segment that has rows. That of the missing values comes last."""
        rows = {cell: rows_in(self.cells[cell]) for cell in sorted(self.cells.keys() - {None})}
        named = self.by.named(rows, self.level)
        if None in self.cells:
            named.append(({"value": None}, [None]))
        merged = ((name, self.merge([self.cells[cell] for cell in cells])) for name, cells in named if cells)
        return [(name, sums) for name, sums in merged if rows_in(sums)]

    def _of(self, level: int, items: Iterable[tuple[Any, _Sums]]) -> "Segments[_Sums]":
        coarser, groups = replace(self, level=level), dict[Any, list[_Sums]]()
        for cell, sums in items:
            groups.setdefault(coarser.home_of(cell), []).append(sums)
        return replace(coarser, cells={cell: self.merge(some) for cell, some in groups.items()})

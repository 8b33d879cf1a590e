"""Encoders turn raw cells into the small integer codes that terms look up: for a batch, or for a single record.

A coding of size K gives the codes 0 to K - 1, K for a missing cell and K + 1 for a value it has never seen.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.labels import translate
from dnb.counting.views import Codes, View, code_type
from dnb.counting.words import Bag, words_of
from dnb.dataset.arrays import as_written, indexed, numbers, positions_in, same_kind
from dnb.dataset.batch import Cells
from dnb.dataset.inputs import Input
from dnb.dataset.spellings import codes_of, normalised, normalised_values
from dnb.dataset.types import plain
from dnb.jit import Floats, Integers
from dnb.model.binning import BinIndex

_NUMBERS = (int, float, np.integer, np.floating)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A code for each of some sorted values and, if `pooled`, one more for all the others."""

    values: pa.Array
    pooled: bool

    @property
    def size(self) -> int:
        """How many codes stand for values."""
        return len(self.values) + self.pooled

    def locate(self, cells: pa.Array) -> tuple[Integers, Integers]:
        """Positions and a table, such that `table[positions]` are the cells' codes."""
        positions, values = indexed(cells)
        unlisted = len(self.values) if self.pooled else self.size + 1
        return positions, np.append(codes_of(self.values, values, unlisted, self.size), np.uint32(self.size))


@dataclass(frozen=True, eq=False)
class Bins:
    """A code for each interval between ascending cuts. A value equal to a cut lies above it."""

    cuts: Floats

    @property
    def size(self) -> int:
        """How many codes stand for values."""
        return len(self.cuts) + 1

    @cached_property
    def single_cuts(self) -> Floats:
        """The cuts for floats of single precision, whose 0.7 lies just below the cut 0.7 that it stands for."""
        with np.errstate(over="ignore"):
            singles = self.cuts.astype(np.float32)
        return np.where(
            as_written(pa.array(singles)).to_numpy() == self.cuts, np.minimum(singles, self.cuts), self.cuts
        )

    def locate(self, cells: pa.Array) -> tuple[Integers, Integers]:
        """Positions and a table, such that `table[positions]` are the cells' codes."""
        index = self._single_index if plain(cells.type) == pa.float32() else self._index
        return index.codes(numbers(cells)), np.arange(self.size + 1, dtype=np.uint32)

    @cached_property
    def _index(self) -> BinIndex:
        return BinIndex.of(self.cuts)

    @cached_property
    def _single_index(self) -> BinIndex:
        return BinIndex.of(self.single_cuts)


@dataclass(frozen=True, eq=False)
class WordVocabulary:
    """A code for each of some sorted words. A cell is a bag of those, and has no code of its own."""

    values: pa.Array
    pairs: bool = False  # whether two neighbouring words count as one more

    @property
    def size(self) -> int:
        """How many codes stand for words."""
        return len(self.values)

    def locate(self, cells: pa.Array) -> tuple[Integers, Integers]:
        """Positions and a table that make every cell missing, since `bag` has its words."""
        return indexed(pa.nulls(len(cells))).positions, np.array([self.size], np.uint32)

    def bag(self, cells: pa.Array) -> Bag:
        """The codes of the cells' words. One that is not known gets the code `size`."""
        starts, words = words_of(cells, self.pairs)
        positions, found = indexed(words)
        return Bag(starts, np.append(positions_in(self.values, found, self.size), np.uint32(self.size))[positions])


Coding = Vocabulary | Bins | WordVocabulary


@dataclass(frozen=True, eq=False)
class Encoder:
    """How one feature is read and turned into codes."""

    input: Input
    coding: Coding
    unseen_rate: float = 0.0  # the share of new rows expected to have a new value: Good and Turing's estimate

    @property
    def name(self) -> str:
        """The feature's name."""
        return self.input.name

    @property
    def is_numeric(self) -> bool:
        """Whether the codes are bins."""
        return isinstance(self.coding, Bins)

    @property
    def is_text(self) -> bool:
        """Whether a cell is a bag of words."""
        return isinstance(self.coding, WordVocabulary)

    @property
    def column_type(self) -> pa.DataType:
        """The type in which to read the column from a source that has none, such as a text file."""
        if self.input.part is not None:
            return pa.timestamp("us")
        return pa.float64() if isinstance(self.coding, Bins) else self.coding.values.type

    def bag(self, cells: Cells) -> Bag:
        """The codes of a text's words in some rows."""
        assert isinstance(self.coding, WordVocabulary)
        with same_kind(self.input.column):
            return self.coding.bag(self.input.read(cells))


def with_vocabularies(encoders: Sequence[Encoder], vocabularies: Mapping[int, pa.Array]) -> tuple[Encoder, ...]:
    """The encoders, with other values for those at some positions."""
    return tuple(
        replace(one, coding=Vocabulary(vocabularies[at], False)) if at in vocabularies else one
        for at, one in enumerate(encoders)
    )


class ViewEncoder:
    """Gives rows the codes of some views. Each feature is read once, however many views it has."""

    def __init__(self, encoders: Sequence[Encoder], views: Sequence[View]) -> None:
        self._height, self._dtype = len(views), code_type(views)
        self._views: dict[Encoder, list[tuple[int, Integers]]] = {}
        for index, view in enumerate(views):
            self._views.setdefault(encoders[view.column], []).append((index, view.codes.astype(self._dtype)))

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        return [encoder.input.column for encoder in self._views]

    def encode(self, cells: Cells, rows: int, unseen: dict[str, int] | None = None) -> Integers:
        """The codes (view, row). Cells with a value that training never saw are added up in `unseen`, by feature."""
        codes = np.empty((self._height, rows), self._dtype)
        for encoder, views in self._views.items():
            with same_kind(encoder.input.column):
                positions, table = encoder.coding.locate(encoder.input.read(cells))
            for index, view in views:
                translate(positions, view[table], codes[index])
            if unseen is not None and (is_new := table > encoder.coding.size).any():
                unseen[encoder.name] = unseen.get(encoder.name, 0) + int(np.count_nonzero(is_new[positions]))
        return codes


class RowEncoder:
    """Gives rows the codes of every feature, which is all that scoring needs of them."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        self._whole = ViewEncoder(encoders, whole_views(encoders))
        self._texts = {at: encoder for at, encoder in enumerate(encoders) if encoder.is_text}
        self._names, self._missing = [one.name for one in encoders], np.array([one.coding.size for one in encoders])

    def __call__(self, cells: Cells, rows: int, unseen: dict[Any, int] | None = None) -> Codes:
        """The codes, and the words of any texts.

        `unseen` is as for `ViewEncoder.encode`. Rows in which a feature is all missing are added under (name, None).
        """
        bags, matrix = {at: one.bag(cells) for at, one in self._texts.items()}, self._whole.encode(cells, rows, unseen)
        if rows and unseen is not None:
            for at in np.flatnonzero(matrix[:, 0] == self._missing).tolist():
                if not len(bags[at].codes) if at in bags else (matrix[at] == self._missing[at]).all():
                    unseen[self._names[at], None] = unseen.get((self._names[at], None), 0) + rows
        return Codes(matrix, bags)


def whole_views(encoders: Sequence[Encoder]) -> list[View]:
    """For each encoder, the view that keeps all of its codes apart."""
    return [View.whole(at, encoder.coding.size) for at, encoder in enumerate(encoders)]


def open_vocabularies(encoders: Sequence[Encoder]) -> dict[int, pa.Array]:
    """By position, the values of each encoder in which a new one gets a new code. Bins, words and pools are closed."""
    codings = enumerate(encoder.coding for encoder in encoders)
    return {at: coding.values for at, coding in codings if isinstance(coding, Vocabulary) and not coding.pooled}


class RecordEncoder:
    """Codes a dict of plain values without Arrow, whose overhead would be most of the work."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        self._columns: list[tuple[str, Any, int, int]] = []  # name; cuts or codes by value; missing; unlisted
        for encoder in encoders:
            coding, table = encoder.coding, None
            unlisted = coding.size - 1 if isinstance(coding, Vocabulary) and coding.pooled else coding.size + 1
            if isinstance(coding, Vocabulary):
                spellings = normalised_values(coding.values).to_pylist()
                table = {value: code for code, value in reversed(list(enumerate(spellings))) if value is not None}
                table |= {value: code for code, value in enumerate(coding.values.to_pylist())}
            codes = coding.cuts.tolist() if isinstance(coding, Bins) else table
            self._columns.append((encoder.name, codes, coding.size, unlisted))
        self._needs_arrow = any(encoder.is_text or encoder.input.part for encoder in encoders)
        self._dtype = code_type(whole_views(encoders))

    def encode(self, record: Mapping[str, Any]) -> Codes | None:
        """The record's codes; None if it needs `RowEncoder`, as a text, a date or a mistake does."""
        if self._needs_arrow:
            return None
        codes = []
        for name, table, missing, unlisted in self._columns:
            value = record.get(name, self)
            if value is None or (isinstance(value, float) and value != value):
                codes.append(missing)
            elif type(value) is np.float32:
                return None
            elif type(table) is list and isinstance(value, _NUMBERS) and value == value:
                codes.append(bisect_right(table, float(value)))
            elif type(table) is dict and isinstance(value, (str, *_NUMBERS)) and value in table:
                codes.append(table[value])
            elif type(table) is dict and type(value) is type(next(iter(table), None)) is int:
                codes.append(unlisted)
            elif type(table) is dict and type(value) is type(next(iter(table), None)) is str:
                codes.append(table.get(text, unlisted) if (text := normalised(value)) else missing)
            else:
                return None
        return Codes(np.array(codes, self._dtype).reshape(-1, 1), {})

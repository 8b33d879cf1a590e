"""The class and the weight of each row, which every count is taken by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.hashing import row_hashes
from dnb.dataset.arrays import cast_like, numbers, positions_in, same_kind, union
from dnb.dataset.batch import Batch
from dnb.dataset.spellings import codes_of, indexed_values
from dnb.errors import DnbError, option
from dnb.jit import Floats, Integers, kernel

MAX_CLASSES = 1_000
_COPIES, _CACHED_COUNTS = 4, 1 << 12
_HEAVIEST = 1e100  # Sums of weights, and their squares, must stay finite.


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The class of each of some rows, as a code below `class_count`, and its weight. None means all weigh 1."""

    labels: Integers
    weights: Floats | None
    class_count: int

    def __getitem__(self, rows: slice | Integers) -> "Outcomes":
        return Outcomes(self.labels[rows], None if self.weights is None else self.weights[rows], self.class_count)

    def count(self, codes: Integers, size: int) -> Floats:
        """The table (code, class) of these rows, given each one's code below `size`."""
        # Real columns repeat a value, and an addition must wait for the last one to its cell. So rows take turns at
        # several copies of the table, if those fit the cache.
        is_small = size * self.class_count * _COPIES <= min(_CACHED_COUNTS, len(codes) // 8)
        copies, labels = (_COPIES, self._labels_in_turn) if is_small else (1, self.labels)
        counts = np.zeros((size, self.class_count * copies), np.int64 if self.weights is None else np.float64)
        add_counts(codes, labels, self.weights, counts)
        totals = counts.astype(np.float64, copy=False)
        return over_classes(totals.reshape(size, self.class_count, copies)) if is_small else totals

    @cached_property
    def _labels_in_turn(self) -> Integers:
        turns = np.tile(np.arange(256, dtype=np.uint16) % _COPIES, len(self.labels) // 256 + 1)
        return np.asarray(self.labels * _COPIES + turns[: len(self.labels)])

    def totals(self) -> Floats:
        """The weight of each class."""
        return self.count(self.labels, self.class_count).diagonal().copy()

    def without_classes(self) -> "Outcomes":
        """The same rows, all in one class."""
        return Outcomes(np.zeros_like(self.labels), self.weights, 1)


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """The sorted classes of some rows, the weight of each, and how many rows were counted or left out."""

    labels: pa.Array
    weights: Floats
    rows: int = 0
    unlabelled: int = 0
    weightless: int = 0

    @classmethod
    def empty(cls, labels: pa.Array) -> "ClassCounts":
        """The counts of no rows."""
        return cls(labels, np.zeros(len(labels)))

    @classmethod
    def merged(cls, parts: Sequence["ClassCounts"], labels: pa.Array) -> "ClassCounts":
        """Add up counts, over classes that include all of theirs."""
        weights = np.sum([relabelled(part.weights, part.labels, labels) for part in parts], axis=0)
        totals = np.sum([(part.rows, part.unlabelled, part.weightless) for part in parts], axis=0)
        return cls(labels, weights, *totals.tolist())

    @property
    def shares(self) -> Floats:
        """Each class's share of the weight."""
        return self.shares_in(1.0)

    def shares_in(self, units: Floats | float) -> Floats:
        """Each class's share of the observations, if one of those weighs `units`."""
        return np.asarray((observations := self.weights / units) / observations.sum())

    @property
    def row_weight(self) -> float:
        """The mean weight of a row."""
        return float(self.weights.sum() / max(self.rows, 1))

    def plus(self, rows: "LabelledRows") -> "ClassCounts":
        """These counts with more rows added."""
        counted = len(rows.outcomes.labels)
        more = ClassCounts(rows.classes, rows.outcomes.totals(), counted, rows.unlabelled, rows.weightless)
        return self.merged([self, more], rows.classes)


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The rows of a batch that count: those with a label and some weight."""

    columns: Mapping[str, pa.Array]
    outcomes: Outcomes
    classes: pa.Array
    unlabelled: int
    weightless: int
    kept: Integers | None  # which rows of the batch these are; None for all

    def draws(self, batch: Batch, purpose: str) -> Floats:
        """For each row a number in [0, 1) that looks random, but depends only on where the row stands."""
        hashes = row_hashes(batch, purpose)[slice(None) if self.kept is None else self.kept]
        return np.asarray((hashes >> np.uint64(11)) * 2.0**-53)


@dataclass(frozen=True)
class Target:
    """The names of the label column and, if there is one, the weight column."""

    name: str
    weight: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that must be read to label a batch."""
        return [self.name] if self.weight is None else [self.name, self.weight]

    def label(self, batch: Batch, classes: pa.Array, *, learn: bool = False) -> LabelledRows:
        """Code a batch's labels by the sorted `classes`.

        With `learn`, a new label joins them. Without, it gets the code `len(classes)`, beyond `class_count`.
        """
        positions, values = indexed_values(batch.columns[self.name])
        counted = positions != len(values)
        offered = batch.rows
        if batch.selected is not None:
            counted, offered = counted & batch.selected, int(np.count_nonzero(batch.selected))
        labelled = int(np.count_nonzero(counted))
        weights = None if self.weight is None else self._weights(batch, self.weight, counted)
        if weights is not None:
            counted &= weights > 0

        columns, kept = batch.columns, None
        if not counted.all():
            kept = np.flatnonzero(counted)
            columns = {name: pc.take(cells, kept, boundscheck=False) for name, cells in columns.items()}
            positions = positions[kept]
            positions.flags.writeable = False
            weights = None if weights is None else weights[kept]

        with same_kind(self.name):
            codes = codes_of(classes, values, len(classes), len(classes))
            if learn and (codes == len(classes)).any():
                present = pc.unique(positions).to_numpy()
                met = values.take(present[codes[present] == len(classes)])
                classes = self.joined([classes, cast_like(classes, met) if len(classes) else met])
                codes = codes_of(classes, values, len(classes), len(classes))
                if (codes[positions] == len(classes)).any():
                    raise pa.ArrowTypeError(f"it is {values.type}, and was {classes.type}")
        labels = np.empty(len(positions), np.uint16)
        translate(positions, codes.astype(np.uint16), labels)
        outcomes = Outcomes(labels, weights, len(classes))
        return LabelledRows(columns, outcomes, classes, offered - labelled, labelled - len(labels), kept)

    def label_again(self, batch: Batch, classes: pa.Array) -> LabelledRows:
        """Label a batch in a later pass, when the first has already found every class."""
        rows = self.label(batch, classes)
        if rows.outcomes.labels.max(initial=0) >= len(classes):
            raise DnbError(f"The labels in {batch.origin} changed during training. Run the job again.")
        return rows

    def joined(self, class_lists: list[pa.Array]) -> pa.Array:
        """The sorted union of some classes. Too many are refused as soon as any part of the data shows them."""
        classes, _ = union(class_lists)
        if len(classes) > MAX_CLASSES:
            raise DnbError(
                f"The target {self.name!r} has over {MAX_CLASSES:,} distinct values, so it looks continuous "
                f"or like an ID. dnb predicts classes: group the values, or choose another {option('target')}."
            )
        return classes.sort()

    @staticmethod
    def _weights(batch: Batch, name: str, labelled: np.ndarray) -> Floats:
        weights = numbers(batch.columns[name]).copy()
        bad = labelled & ~((weights >= 0) & (weights <= _HEAVIEST))
        if bad.any():
            row = int(bad.argmax())
            value = "missing" if np.isnan(weights[row]) else weights[row]
            raise DnbError(
                f"The weight {name!r} is {value} in {batch.place_of(row)}. "
                f"Every labelled row needs a finite weight of 0 or more, up to {_HEAVIEST:g}."
            )
        return weights


def over_classes(counts: Floats) -> Floats:
    """The sum along the last axis. Where that is short, `sum` takes ten times as long."""
    is_short = 1 < counts.shape[-1] <= 8
    return np.asarray(reduce(np.add, counts.T).T if is_short else counts.sum(axis=-1))


def relabelled(counts: Floats, labels: pa.Array, wanted: pa.Array) -> Floats:
    """Counts (..., class) of the classes `labels`, laid out for the classes `wanted`. A new class gets zeros."""
    if labels is wanted or labels.equals(wanted):
        return counts
    places, moved = positions_in(wanted, labels, len(wanted)), np.zeros((*counts.shape[:-1], len(wanted)))
    moved[..., places[places < len(wanted)]] = counts[..., places < len(wanted)]
    return moved


@kernel
def add_counts(codes: Integers, labels: Integers, weights: np.ndarray | None, counts: np.ndarray) -> None:
    """Add each row to `counts[code, label]`. A block's places are worked out first, since that vectorises."""
    flat, width, places = counts.reshape(-1), np.uint32(counts.shape[1]), np.empty(1024, np.uint32)
    for start in range(0, len(codes), 1024):
        block, own = codes[start : start + 1024], labels[start : start + 1024]
        for row in range(len(block)):
            places[row] = block[row] * width + own[row]
        for row in range(len(block)):
            flat[places[row]] += 1 if weights is None else weights[start + row]


@kernel
def add_rows(rows: Floats, places: Integers, counts: Floats) -> None:
    """Add each of `rows` to `counts[place]`."""
    for row in range(len(rows)):
        for label in range(rows.shape[1]):
            counts[places[row], label] += rows[row, label]


@kernel
def translate(codes: Integers, table: Integers, out: Integers) -> None:
    """Set `out` to `table[codes]`, without the index conversion that makes NumPy several times slower."""
    for row in range(len(codes)):
        out[row] = table[codes[row]]

"""The first pass of training: the classes, and class counts for every column on its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import ClassCounts, LabelledRows, Outcomes, Target, relabelled
from dnb.counting.values import Candidates, ValueCounter, ValueCounts
from dnb.dataset.arrays import indexed
from dnb.dataset.batch import Batch
from dnb.dataset.inputs import Input
from dnb.dataset.reduction import Reduction, unchanged
from dnb.errors import DnbError, option
from dnb.jit import Floats

Summary = ValueCounts | Candidates | Histogram

_MOST_COUNTS = 1 << 28  # 2 GiB


class ColumnCounter(Protocol):
    """Summarises one column."""

    def add(self, parts: Sequence[Any], column: pa.Array, outcomes: Outcomes) -> Sequence[Summary]:
        """Summaries, still to be merged, of what `parts` hold and of one more batch."""

    def merge(self, parts: Sequence[Any]) -> Summary:
        """Add summaries that share one class axis."""


Counters = Mapping[Input, ColumnCounter]


@dataclass(frozen=True, eq=False)
class ColumnStats:
    """The classes of some rows, and a summary of each input. The classes are the last axis of every count."""

    classes: ClassCounts
    class_rows: Floats  # unweighted
    columns: Mapping[Input, Summary]

    def with_classes(self, labels: pa.Array, counters: Counters) -> "ColumnStats":
        """The same statistics, with zeros for further classes."""
        widen = partial(relabelled, labels=self.classes.labels, wanted=labels)

        def widened(summary: Any, counter: ColumnCounter) -> Any:
            if isinstance(counter, HistogramCounter) and len(summary.low) > counter.cap_for(len(labels)):
                summary = counter.merge([summary], len(labels))
            by_class = (name for name in ("counts", "missing", "pooled") if hasattr(summary, name))
            return replace(summary, **{name: widen(getattr(summary, name)) for name in by_class})

        columns = {input_: widened(summary, counters[input_]) for input_, summary in self.columns.items()}
        return ColumnStats(ClassCounts.merged([self.classes], labels), widen(self.class_rows), columns)


def count_columns(target: Target, counters: Counters) -> Reduction[ColumnStats, ColumnStats]:
    """The pass that counts each input with its counter."""

    def fold(batches: Iterable[Batch]) -> ColumnStats:
        counter = ColumnStatsCounter(target, counters)
        for batch in batches:
            counter.add(batch)
        return counter.result()

    return Reduction(fold, partial(_combined, target, counters), unchanged)


class ColumnStatsCounter:
    """Keeps column statistics up to date, batch after batch."""

    def __init__(self, target: Target, counters: Counters) -> None:
        self._target, self._counters = target, counters
        self._classes, self._class_rows = ClassCounts.empty(pa.array([], pa.string())), np.zeros(0)
        self._unmerged: dict[Input, Sequence[Summary]] = {}

    def add(self, batch: Batch) -> None:
        """Count more rows."""
        rows = self._target.label(batch, self._classes.labels, learn=True)
        self._check_room(rows)
        if len(rows.classes) > len(self._class_rows):
            wider = self.result().with_classes(rows.classes, self._counters)
            self._class_rows, self._unmerged = wider.class_rows, {at: [one] for at, one in wider.columns.items()}
        for input_, counter in self._counters.items():
            with only_numbers(input_.column, f" of {batch.origin}"):
                parts = counter.add(self._unmerged.get(input_, []), input_.read(rows.columns), rows.outcomes)
            self._unmerged[input_] = parts
        self._classes = self._classes.plus(rows)
        if self._target.weight is None:
            self._class_rows = self._classes.weights
        else:
            self._class_rows = self._class_rows + replace(rows.outcomes, weights=None).totals()

    def _check_room(self, rows: LabelledRows) -> None:
        """Raise if the counts so far, or those of the next rows alone, would be too many."""
        parts = (part for some in self._unmerged.values() for part in some)
        held, classes = sum(len(part.counts) for part in parts if isinstance(part, ValueCounts)), len(rows.classes)
        if len(rows.outcomes.labels) * len(self._counters) * classes > _MOST_COUNTS:
            held = max(held, sum(_most_values(input_, counter, rows) for input_, counter in self._counters.items()))
        if held * classes > _MOST_COUNTS:
            raise DnbError(
                f"With {classes:,} classes, the columns would take over {_MOST_COUNTS:,} counts. Lower "
                f"{option('max_values')}, or name IDs and other columns to leave out in {option('ignore')}."
            )

    def result(self) -> ColumnStats:
        """The statistics of the rows so far."""
        columns = {input_: self._counters[input_].merge(parts) for input_, parts in self._unmerged.items()}
        return ColumnStats(self._classes, self._class_rows, columns)


def _most_values(input_: Input, counter: ColumnCounter, rows: LabelledRows) -> int:
    """How many values or buckets a counter may need counts of, for some rows."""
    count = len(rows.outcomes.labels)
    if isinstance(counter, HistogramCounter):  # It may hold twice its cap, and is copied when it is merged.
        return 4 * min(counter.cap_for(len(rows.classes)), count)
    if type(counter) is ValueCounter and (values := len(indexed(input_.read(rows.columns)).values)) <= counter.cap:
        return min(values, count)
    return 0


@contextmanager
def only_numbers(column: str, where: str = "") -> Iterator[None]:
    """Name the column that was to be read as numbers, and holds other text."""
    try:
        yield
    except pa.ArrowInvalid as error:
        raise DnbError(
            f"Column {column!r}{where} does not hold only numbers ({error}). "
            f"Correct the value, or train without {option('numeric')}."
        ) from error


def _combined(target: Target, counters: Counters, parts: Sequence[ColumnStats]) -> ColumnStats:
    labels = target.joined([part.classes.labels for part in parts])
    classes = ClassCounts.merged([part.classes for part in parts], labels)
    filled = [part.with_classes(labels, counters) for part in parts if part.classes.rows]
    if len(filled) < 2:
        return replace((filled or parts)[0], classes=classes)
    columns = {at: counter.merge([part.columns[at] for part in filled]) for at, counter in counters.items()}
    return ColumnStats(classes, np.sum([part.class_rows for part in filled], axis=0), columns)

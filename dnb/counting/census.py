"""The first pass: the classes, and class counts for every column on its own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.arrays import positions_in
from dnb.counting.histogram import Histogram
from dnb.counting.jit import Floats, Integers
from dnb.counting.labels import Outcomes, Target
from dnb.counting.reduction import Batch, Reduction, unchanged
from dnb.counting.values import Candidates, ValueCounts
from dnb.errors import DnbError

Summary = ValueCounts | Candidates | Histogram

_BATCHES_PER_MERGE = 8


class Counter(Protocol):
    """Summarises one column."""

    def count(self, column: pa.Array, outcomes: Outcomes) -> Summary:
        """Summarise one batch."""

    def merge(self, parts: Sequence[Any]) -> Summary:
        """Add summaries that share one class axis."""


@dataclass(frozen=True, eq=False)
class Census:
    """What some rows hold. The classes are sorted, and are the last axis of every count."""

    classes: pa.Array
    class_counts: Floats
    columns: Mapping[str, Summary]
    rows: int  # with a label and some weight
    unlabelled: int


def take_census(target: Target, counters: Mapping[str, Counter]) -> Reduction[Census, Census]:
    """The pass that counts each named column with its counter."""
    taker = _CensusTaker(target, counters)
    return Reduction(taker.fold, taker.combine, unchanged)


@dataclass(frozen=True)
class _CensusTaker:
    target: Target
    counters: Mapping[str, Counter]

    def fold(self, batches: Iterable[Batch]) -> Census:
        parts = []
        for batch in batches:
            parts.append(self._count(batch))
            if len(parts) > _BATCHES_PER_MERGE:
                parts = [self.combine(parts)]
        return self.combine(parts)

    def combine(self, parts: Sequence[Census]) -> Census:
        unlabelled = sum(part.unlabelled for part in parts)
        parts = [part for part in parts if part.rows]
        if not parts:
            return Census(pa.nulls(0), np.zeros(0), {}, 0, unlabelled)
        classes = pc.unique(pa.concat_arrays([part.classes for part in parts])).sort()
        self.target.check_class_count(classes)
        parts = [_with_classes(part, classes) for part in parts]
        return Census(
            classes,
            np.sum([part.class_counts for part in parts], axis=0),
            {name: counter.merge([part.columns[name] for part in parts]) for name, counter in self.counters.items()},
            sum(part.rows for part in parts),
            unlabelled,
        )

    def _count(self, batch: Batch) -> Census:
        rows = self.target.label(batch)
        columns = {}
        for name, counter in self.counters.items():
            try:
                columns[name] = counter.count(rows.columns[name], rows.outcomes)
            except pa.ArrowInvalid as error:
                raise DnbError(
                    f"Column {name!r} of {batch.file or 'the table'} does not hold only numbers ({error}). "
                    "Correct the value, or train without --numeric."
                ) from error
        return Census(rows.classes, rows.outcomes.totals(), columns, len(rows.outcomes.labels), rows.unlabelled)


def _with_classes(census: Census, classes: pa.Array) -> Census:
    """Give every count a zero for each class that the census has not met."""
    if len(census.classes) == len(classes):
        return census
    places: Integers = positions_in(classes, census.classes, 0)

    def widen(counts: Floats) -> Floats:
        wide = np.zeros((*counts.shape[:-1], len(classes)))
        wide[..., places] = counts
        return wide

    def widen_summary(summary: Summary) -> Summary:
        if isinstance(summary, Candidates):
            return summary
        if isinstance(summary, ValueCounts):
            summary = replace(summary, pooled=widen(summary.pooled))
        return replace(summary, counts=widen(summary.counts), missing=widen(summary.missing))

    columns = {name: widen_summary(summary) for name, summary in census.columns.items()}
    return replace(census, classes=classes, class_counts=widen(census.class_counts), columns=columns)

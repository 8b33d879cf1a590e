"""Class counts per value of a categorical column, in bounded memory.

Up to `cap` distinct values the counts are exact. Past it only candidates for the frequent values are
kept, as a Misra–Gries summary, to be recounted in a further pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import indexed, positions_in, union
from dnb.counting.jit import Floats
from dnb.counting.labels import Outcomes, add_rows

_WAITING_PARTS = 16
_WAITING_VALUES = 1 << 12


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """Counts (value, class) of the values that occur, and class counts of the rows that show none."""

    values: pa.Array
    counts: Floats
    missing: Floats
    pooled: Floats  # rows whose value was not asked for


@dataclass(frozen=True, eq=False)
class Candidates:
    """At most `cap` values, among them every one that holds over 1/cap of the weight."""

    values: pa.Array
    credit: Floats  # a lower bound on each value's weight
    missing: float
    examples: pa.Array  # a few of all the values, frequent or not


Part = ValueCounts | Candidates


@dataclass(frozen=True)
class ValueCounter:
    """Counts a column's values, or only those in `listed`."""

    cap: int
    listed: pa.Array | None = None

    def add(self, parts: Sequence[Part], column: pa.Array, outcomes: Outcomes) -> list[Part]:
        """Count one more batch. Small summaries wait, since merging many costs little more than merging two."""
        parts = [*parts, self._count(column, outcomes)]
        large = sum(len(part.values) for part in parts[1:]) > _WAITING_VALUES
        return [self.merge(parts)] if large or len(parts) > _WAITING_PARTS else parts

    def merge(self, parts: Sequence[Part]) -> Part:
        """Add summaries by value. They must share one class axis."""
        values, places = union([part.values for part in parts])
        exact = [part for part in parts if isinstance(part, ValueCounts)]
        if len(exact) < len(parts) or len(values) > self.cap:
            credits = [part.counts.sum(1) if isinstance(part, ValueCounts) else part.credit for part in parts]
            totals = np.bincount(np.concatenate(places), np.concatenate(credits))
            merged = self._frequent(values, np.asarray(totals, np.float64), sum(np.sum(part.missing) for part in parts))
            examples = (part.examples for part in parts if isinstance(part, Candidates))
            return replace(merged, examples=next(examples, merged.examples))
        counts = np.zeros((len(values), len(exact[0].missing)))
        for part, place in zip(exact, places, strict=True):
            add_rows(part.counts, place, counts)
        missing, pooled = (
            reduce(np.add, (part.missing for part in exact)),
            reduce(np.add, (part.pooled for part in exact)),
        )
        return ValueCounts(values, counts, missing, pooled)

    def _count(self, column: pa.Array, outcomes: Outcomes) -> Part:
        positions, values = indexed(column)
        if self.listed is not None:
            pool = len(self.listed)
            codes = np.append(positions_in(self.listed, values, pool), np.uint32(pool + 1))
            counts = outcomes.count(codes[positions], pool + 2)
            return _occurring(self.listed, counts[:pool], counts[-1], counts[pool])
        if len(values) > self.cap:  # Look before making a table that is this long and a class wide.
            totals = outcomes.without_classes().count(positions, len(values) + 1)[:, 0]
            if np.count_nonzero(totals[:-1]) > self.cap:
                return self._frequent(values, totals[:-1], totals[-1])
        counts = outcomes.count(positions, len(values) + 1)
        return _occurring(values, counts[:-1], counts[-1], np.zeros(outcomes.class_count))

    def _frequent(self, values: pa.Array, totals: Floats, missing: float) -> Candidates:
        if len(values) > self.cap:
            totals = totals - np.sort(totals)[-self.cap - 1]
        keep = totals > 0
        return Candidates(
            values.filter(pa.array(keep, pa.bool_())),
            totals[keep],
            missing,
            values.take(np.arange(min(len(values), 200))),
        )


def _occurring(values: pa.Array, counts: Floats, missing: Floats, pooled: Floats) -> ValueCounts:
    keep = counts.any(axis=1)
    if not keep.all():
        values, counts = values.filter(pa.array(keep)), counts[keep]
    return ValueCounts(values, counts, missing, pooled)

"""Class counts per value of a categorical column, in bounded memory.

Up to `cap` distinct values the counts are exact. Past it only candidates for the frequent values are
kept, as a Misra–Gries summary, to be recounted in a further pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from dnb.counting.labels import Outcomes, add_rows, over_classes
from dnb.dataset.arrays import positions_in, union
from dnb.dataset.spellings import indexed_values
from dnb.jit import Floats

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
    slack: float  # the most by which any value's weight exceeds its credit, which is 0 if it is not listed
    missing: Floats
    pooled: Floats  # by class, all the rows that have a value
    examples: pa.Array  # a few of all the values, frequent or not

    def suspects(self, cap: int) -> pa.Array:
        """The values that may yet turn out to hold over 1/cap of the weight."""
        may_be_frequent = (self.credit + self.slack) * (1 + 1e-9) > self.pooled.sum() / cap
        return self.values.filter(pa.array(may_be_frequent, pa.bool_()))

    def all_pooled(self) -> ValueCounts:
        """The counts, if there are no suspects."""
        return ValueCounts(self.values[:0], np.zeros((0, len(self.pooled))), self.missing, self.pooled)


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
        missing, pooled = reduce(np.add, (one.missing for one in parts)), reduce(np.add, (one.pooled for one in parts))
        exact = [part for part in parts if isinstance(part, ValueCounts)]
        if len(exact) < len(parts) or len(values) > self.cap:
            credits = [over_classes(part.counts) if isinstance(part, ValueCounts) else part.credit for part in parts]
            totals = np.asarray(np.bincount(np.concatenate(places), np.concatenate(credits)), np.float64)
            merged = self._frequent(values, totals, missing, sum((part.counts.sum(0) for part in exact), pooled))
            earlier = [part for part in parts if isinstance(part, Candidates)]
            slack = merged.slack + sum(part.slack for part in earlier)
            return replace(merged, slack=slack, examples=[*earlier, merged][0].examples)
        counts = np.zeros((len(values), len(missing)))
        for part, place in zip(exact, places, strict=True):
            add_rows(part.counts, place, counts)
        return ValueCounts(values, counts, missing, pooled)

    def _count(self, column: pa.Array, outcomes: Outcomes) -> Part:
        positions, values = indexed_values(column)
        if self.listed is not None:
            pool = len(self.listed)
            codes = np.append(positions_in(self.listed, values, pool), np.uint32(pool + 1))
            counts = outcomes.count(codes[positions], pool + 2)
            return _occurring(self.listed, counts[:pool], counts[-1], counts[pool])
        if len(values) > self.cap:  # Look before making a table that is this long and a class wide.
            totals = outcomes.without_classes().count(positions, len(values) + 1)[:, 0]
            if np.count_nonzero(totals[:-1]) > self.cap:
                pooled, missing = outcomes.count((positions == len(values)).astype(np.uint16), 2)
                return self._frequent(values, totals[:-1], missing, pooled)
        counts = outcomes.count(positions, len(values) + 1)
        return _occurring(values, counts[:-1], counts[-1], np.zeros(outcomes.class_count))

    def _frequent(self, values: pa.Array, totals: Floats, missing: Floats, pooled: Floats) -> Candidates:
        slack = float(np.sort(totals)[-self.cap - 1]) if len(values) > self.cap else 0.0
        kept, examples = np.flatnonzero(totals > slack), values.take(np.arange(min(len(values), 200)))
        return Candidates(values.take(kept), totals[kept] - slack, slack, missing, pooled, examples)


def _occurring(values: pa.Array, counts: Floats, missing: Floats, pooled: Floats) -> ValueCounts:
    keep = over_classes(counts) > 0
    if not keep.all():
        values, counts = values.filter(pa.array(keep)), counts[keep]
    return ValueCounts(values, counts, missing, pooled)

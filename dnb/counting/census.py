"""The first pass: the classes, and class counts for every column on its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dnb.counting.batch import Batch
from dnb.counting.histogram import Histogram
from dnb.counting.jit import Floats
from dnb.counting.labels import Outcomes, Target, widener
from dnb.counting.reduction import Reduction, accumulating
from dnb.counting.values import Candidates, ValueCounts
from dnb.errors import DnbError

Summary = ValueCounts | Candidates | Histogram

_MOST_COUNTS = 1 << 28  # 2 GiB


class Counter(Protocol):
    """Summarises one column."""

    def add(self, parts: Sequence[Any], column: pa.Array, outcomes: Outcomes) -> Sequence[Summary]:
        """Summaries, still to be merged, of what `parts` hold and of one more batch."""

    def merge(self, parts: Sequence[Any]) -> Summary:
        """Add summaries that share one class axis."""


@dataclass(frozen=True, eq=False)
class Census:
    """What some rows hold. The classes are sorted, and are the last axis of every count."""

    classes: pa.Array
    class_counts: Floats
    class_rows: Floats  # the same, unweighted
    columns: Mapping[str, Summary]
    unlabelled: int
    weightless: int

    @property
    def rows(self) -> int:
        """How many have a label and some weight."""
        return int(self.class_rows.sum())


_NOTHING = Census(pa.array([], pa.string()), np.zeros(0), np.zeros(0), {}, 0, 0)


def take_census(target: Target, counters: Mapping[str, Counter]) -> Reduction[Census, Census]:
    """The pass that counts each named column with its counter."""
    return accumulating(partial(RunningCensus, target, counters), partial(_combined, target, counters))


class RunningCensus:
    """The census of one batch after another."""

    def __init__(self, target: Target, counters: Mapping[str, Counter]) -> None:
        self._target, self._counters = target, counters
        self._census, self._waiting = _NOTHING, dict[str, Sequence[Summary]]()

    def add(self, batch: Batch) -> None:
        """Count more rows."""
        rows = self._target.label(batch, self._census.classes, learn=True)
        if len(rows.classes) > len(self._census.classes):
            self._census = _with_classes(self.result(), rows.classes)
            self._waiting = {name: [summary] for name, summary in self._census.columns.items()}
        for name, counter in self._counters.items():
            try:
                self._waiting[name] = counter.add(self._waiting.get(name, []), rows.columns[name], rows.outcomes)
            except pa.ArrowInvalid as error:
                raise DnbError(
                    f"Column {name!r} of {batch.origin} does not hold only numbers ({error}). "
                    "Correct the value, or train without --numeric."
                ) from error
        held = (part.counts.size for parts in self._waiting.values() for part in parts if isinstance(part, ValueCounts))
        if sum(held) > _MOST_COUNTS:
            raise DnbError(
                f"The columns would take over {_MOST_COUNTS:,} counts. Lower --max-values, or --ignore the IDs."
            )
        census, totals = self._census, rows.outcomes.totals()
        unweighted = totals if self._target.weight is None else replace(rows.outcomes, weights=None).totals()
        self._census = replace(
            census,
            class_counts=census.class_counts + totals,
            class_rows=census.class_rows + unweighted,
            unlabelled=census.unlabelled + rows.unlabelled,
            weightless=census.weightless + rows.weightless,
        )

    def result(self) -> Census:
        """The census so far."""
        columns = {name: self._counters[name].merge(parts) for name, parts in self._waiting.items()}
        return replace(self._census, columns=columns)


def _combined(target: Target, counters: Mapping[str, Counter], parts: Sequence[Census]) -> Census:
    unlabelled, weightless = sum(part.unlabelled for part in parts), sum(part.weightless for part in parts)
    parts = [part for part in parts if part.rows]
    if len(parts) < 2:
        return replace(parts[0] if parts else _NOTHING, unlabelled=unlabelled, weightless=weightless)
    classes = target.joined([part.classes for part in parts])
    parts = [_with_classes(part, classes) for part in parts]
    return Census(
        classes,
        np.sum([part.class_counts for part in parts], axis=0),
        np.sum([part.class_rows for part in parts], axis=0),
        {name: counter.merge([part.columns[name] for part in parts]) for name, counter in counters.items()},
        unlabelled,
        weightless,
    )


def _with_classes(census: Census, classes: pa.Array) -> Census:
    if len(census.classes) == len(classes):
        return census
    widen = widener(census.classes, classes)

    def widen_summary(summary: Summary) -> Summary:
        by_class = {name: getattr(summary, name) for name in ("counts", "missing", "pooled") if hasattr(summary, name)}
        widened: dict[str, Any] = {name: widen(counts) for name, counts in by_class.items()}
        return replace(summary, **widened)

    columns = {name: widen_summary(summary) for name, summary in census.columns.items()}
    return Census(
        classes, widen(census.class_counts), widen(census.class_rows), columns, census.unlabelled, census.weightless
    )

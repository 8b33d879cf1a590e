"""A few figures for each partition: enough to plan a night, and to see that a delivery is wrong."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.column_stats import ColumnCounter, ColumnStats, Summary, count_columns
from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Outcomes, Target
from dnb.counting.values import ValueCounter, ValueCounts
from dnb.counting.words import WordCounter
from dnb.dataset.arrays import epoch_seconds
from dnb.dataset.batch import Batch
from dnb.dataset.inputs import Input
from dnb.dataset.periods import DAY
from dnb.dataset.reduction import Engine, Reduction, by_partition
from dnb.dataset.types import Kind, kind_of
from dnb.io.parquet.source import FileSource
from dnb.io.storage.folder import to_json
from dnb.io.storage.listing import PinnedFile, digest
from dnb.learn.inputs import choose_counters
from dnb.names import text_of
from dnb.options import TrainOptions

DECILES = np.linspace(0, 1, 11)

ColumnProfile = dict[str, Any]
"""`null`; and `top` for its commonest values, or `deciles` and `scale` for numbers and texts' lengths."""

_Partial = tuple[ColumnStats, Histogram]  # The histogram is of times, by (labelled, not).

_TOP_VALUES = 24
_TIMES = HistogramCounter(1 << 14)
_TIMES_KEPT = 4096


@dataclass
class Profile:
    """A partition's rows. Classes and columns are those of its labelled rows, and values are given by a hash."""

    rows: int = 0
    labelled: int = 0
    classes: dict[str, float] = field(default_factory=dict)
    columns: dict[str, ColumnProfile] = field(default_factory=dict)
    content: str | None = None  # a hash of its values and counts, if they are too many to match another's by chance
    copies: int = 1  # how many times over every count is
    periods: list[float] = field(default_factory=list)  # that have labelled rows: days, or a numeric time's values
    span: list[float] = field(default_factory=list)  # its first and last time, if it has any
    untimed: bool = False  # whether any row lacks a time
    checked: bool = False  # whether it has been found like those before it
    drift: dict[str, float] = field(default_factory=dict)  # of its columns from theirs, where there is any

    @property
    def days(self) -> list[float]:
        """The times that the partition is known to have rows of."""
        return [*self.span, *self.periods]

    @property
    def coverage(self) -> float | None:
        """The share of its rows that have a label."""
        return self.labelled / self.rows if self.rows else None


def figure(columns: Iterable[ColumnProfile], name: str) -> list[Any]:
    """One figure, from each of the columns that has it."""
    return [column[name] for column in columns if name in column]


def is_dated(source: FileSource, time: str | None) -> bool:
    """Whether there is a time, and it is dates rather than plain numbers."""
    return time is not None and kind_of(source.type_of(time)) is not Kind.NUMBER


def profile_partitions(
    source: FileSource, partitions: Mapping[str, list[PinnedFile]], options: TrainOptions, engine: Engine
) -> dict[str, Profile]:
    """Profile some partitions in one pass. It decodes every column that training will, and so finds a corrupt page."""
    counters, _ = choose_counters(source, options)
    if not partitions:
        return {}
    small: dict[Input, ColumnCounter] = {
        input_: HistogramCounter(1024) if isinstance(counter, HistogramCounter | WordCounter) else ValueCounter(4096)
        for input_, counter in counters.items()
        if input_.column not in source.partition_columns
    }
    texts = [input_.column for input_ in small if isinstance(counters[input_], WordCounter)]
    target, time = Target(options.target), options.time
    counting, in_days = count_columns(target, small), is_dated(source, time)

    def fold(batches: Iterable[Batch]) -> _Partial:
        periods = [Histogram.empty(2)]

        def timed(batch: Batch) -> Batch:
            if time is not None:
                times = epoch_seconds(batch.columns[time], time)
                unlabelled = batch.columns[target.name].is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
                rounded = pa.array(np.floor(times / DAY) * DAY if in_days else times)
                periods[:] = _TIMES.add(periods, rounded, Outcomes(unlabelled.astype(np.uint16), None, 2))
            return replace(batch, columns={**batch.columns, **{name: _lengths(batch.columns[name]) for name in texts}})

        return counting.fold(map(timed, batches)), _TIMES.merge(periods)

    def combine(parts: Sequence[_Partial]) -> _Partial:
        return counting.combine([stats for stats, _ in parts]), _TIMES.merge([periods for _, periods in parts])

    partition_names = {file.name: name for name, files in partitions.items() for file in files}
    reduction = by_partition(Reduction(fold, combine, _profile), partition_names)
    scan = source.only(partition_names).scan([*(one.column for one in small), target.name, *options.named("time")])
    return {name: Profile() for name in partitions} | engine.reduce(scan, reduction, "Profiling new files")


def _lengths(cells: pa.Array) -> pa.Array:
    """The lengths of texts or lists. They show a feed that is blank or cut short, for less work than words."""
    if isinstance(cells, pa.DictionaryArray):
        return _lengths(cells.dictionary).take(cells.indices)
    return pc.list_value_length(cells) if pa.types.is_nested(cells.type) else pc.binary_length(cells.cast(pa.binary()))


def _profile(found: _Partial) -> Profile:
    stats, periods = found
    tables = [summary.counts for summary in stats.columns.values() if isinstance(summary, ValueCounts | Histogram)]
    counts = np.concatenate([stats.class_rows, *(np.sort(table[table > 0]) for table in tables)]).astype(np.int64)
    # Counts that differ widely can be neither all even, nor another partition's, by chance.
    varied = len(np.unique(counts)) >= 16 or len(counts) >= 200
    labelled = periods.low[periods.counts[:, 0] > 0]
    columns = {
        input_.name: _column(input_, summary, stats.classes.rows)
        for input_, summary in stats.columns.items()
        if stats.classes.rows
    }
    return Profile(
        rows=stats.classes.rows + stats.classes.unlabelled,
        labelled=stats.classes.rows,
        classes=dict(zip(map(text_of, stats.classes.labels.to_pylist()), stats.class_rows.tolist(), strict=True)),
        columns=columns,
        content=_content(stats) if varied else None,
        copies=int(np.gcd.reduce(counts)) if varied else 1,
        periods=labelled[:: 1 + len(labelled) // _TIMES_KEPT].tolist(),
        span=[float(periods.low[0]), float(periods.high[-1])] if len(periods.low) else [],
        untimed=bool(periods.missing.any()),
    )


def _content(stats: ColumnStats) -> str:
    """A hash of the rows in any order. Counts alone would not tell two columns of unique values apart."""
    content = hashlib.sha256(stats.class_rows.tobytes())
    for summary in stats.columns.values():
        if isinstance(summary, Histogram):
            content.update(summary.low.tobytes() + summary.counts.tobytes())
        elif isinstance(summary, ValueCounts):
            order = pc.sort_indices(summary.values).to_numpy()
            content.update(to_json(summary.values.take(order).to_pylist()) + summary.counts[order].tobytes())
    return content.hexdigest()[:20]


def _column(input_: Input, summary: Summary, rows: int) -> ColumnProfile:
    figures: ColumnProfile = {"null": float(np.sum(summary.missing) / rows)}
    if input_.part is not None:  # Weekdays and months are meant to change from partition to partition.
        return figures
    if isinstance(summary, Histogram):
        weight, values = summary.counts.sum(axis=1), np.nan_to_num(summary.low)
        if len(weight):
            figures["deciles"] = _quantiles(values, weight, DECILES)
        if (order := np.argsort(np.abs(values))[np.sort(np.abs(values)) > 0]).size:
            (figures["scale"],) = _quantiles(np.abs(values[order]), weight[order], np.array([0.5]))
    elif isinstance(summary, ValueCounts) and len(summary.values):
        weight = summary.counts.sum(axis=1)
        top = np.argsort(-weight, kind="stable")[:_TOP_VALUES]
        names = [digest(text_of(value).removesuffix(".0"))[:8] for value in summary.values.take(top).to_pylist()]
        figures["top"] = dict(zip(names, (weight[top] / weight.sum()).round(4).tolist(), strict=True))
    return figures


def _quantiles(ascending: np.ndarray, weight: np.ndarray, shares: np.ndarray) -> list[float]:
    running = np.cumsum(weight)
    return list(ascending[np.searchsorted(running, shares * running[-1]).clip(max=len(running) - 1)].tolist())

"""The pass that profiles new partitions: enough to plan a night, and to see that a delivery is wrong."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dnb.counting.content import exact_bits, hash_rows
from dnb.counting.hashing import Hashes, mixed, numbered, row_hashes, uniform, value_hashes
from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import MAX_CLASSES, Outcomes, Target
from dnb.counting.words import WordCounter
from dnb.dataset.arrays import epoch_seconds, one_of_each
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Reduction
from dnb.dataset.source import Source
from dnb.dataset.spellings import indexed_values
from dnb.dataset.types import Kind, kind_of
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import digest
from dnb.jit import Integers
from dnb.learn.inputs import choose_counters
from dnb.names import text_of
from dnb.options import TrainOptions
from dnb.pipeline.validation.sketches import (
    FIRST_KEY,
    LABELLED_ROW,
    ROW,
    UNLABELLED,
    Features,
    Sketch,
    Way,
    feature_cells,
    is_sampled,
    marked,
    sampling_rates,
    with_labels,
)

_TIMES = HistogramCounter(1 << 14)
_TIMES_KEPT = 4096
_SKETCHED_PERIODS = 128  # the newest of a partition
_MOST_KEYS = 32
_UNTIMED = -inf


class Tally(NamedTuple):
    """A partition's rows of one hour or day; or, if `period` is None, those that have no date."""

    period: float | None
    rows: int
    classes: Mapping[str, int]
    content: int  # a sum of hashes of the rows, without their time


@dataclass
class Profile:
    """A partition's rows."""

    tallies: Sequence[Tally] = ()
    periods: list[float] = field(default_factory=list)  # that have labelled rows, or a numeric time's values
    span: list[float] = field(default_factory=list)  # its first and last time, if it has any
    untimed: bool = False  # whether any row lacks a time
    filled: Sequence[str] = ()  # the features that have any values

    def __post_init__(self) -> None:
        self.tallies = [Tally(*tally) for tally in self.tallies]
        self.rows = sum(tally.rows for tally in self.tallies)
        self.labelled = sum(sum(tally.classes.values()) for tally in self.tallies)

    @property
    def coverage(self) -> float | None:
        """The share of its rows that have a label."""
        return self.labelled / self.rows if self.rows else None


Sketches = dict[float | None, Sketch]


class _Partial(NamedTuple):
    rows: Counter[tuple[float, str]]  # by period and label
    content: Counter[float]
    sketches: dict[float, Sketch]
    times: Histogram  # by (labelled, not)
    filled: set[str]


@dataclass(frozen=True)
class Profiler:
    """Says what to profile. It decodes every column that training will, and so finds a corrupt page."""

    features: Features
    keys: Sequence[str] = ()  # the columns that could tell one row from all others
    target: str | None = None
    time: str | None = None
    step: int | None = None  # the seconds in a period; None if the time is not dates

    @classmethod
    def for_training(cls, source: FileSource, options: TrainOptions, step: int | None) -> "Profiler":
        """The profiler of the columns that training reads."""
        features: Features = {
            one.column: "hour" if one.part else _way(counter)
            for one, counter in choose_counters(source, options)[0].items()
            if one.column not in source.partition_columns
        }
        keys = [name for name, way in features.items() if way != "length" and could_be_key(source, name)]
        keys = list(dict.fromkeys([*options.named("key"), *keys]))[:_MOST_KEYS]
        return cls(features, keys, options.target, options.time, step)

    @property
    def columns(self) -> list[str]:
        """The columns that must be read."""
        return [*self.features, *self.keys, *filter(None, [self.target, self.time])]

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with what is profiled."""
        return digest(astuple(self))[:8]

    def reduction(self) -> Reduction[_Partial, tuple[Profile, Sketches]]:
        """The pass, for an engine."""
        return Reduction(self._fold, _combined, _finished)

    def _fold(self, batches: Iterable[Batch]) -> _Partial:
        found = _Partial(Counter(), Counter(), {}, Histogram.empty(2), set())
        for batch in batches:
            if batch.selected is None or batch.selected.any():
                found = _combined([found, self._of_batch(batch)])
        return found

    def _of_batch(self, batch: Batch) -> _Partial:
        cells, draws = batch.columns, uniform(row_hashes(batch, "sketch"), 0).astype(np.float32)
        if batch.selected is not None:
            cells, draws = {name: one.filter(batch.selected) for name, one in cells.items()}, draws[batch.selected]
        count, (labels, names, label_hashes) = len(draws), self._labels(cells, len(draws))
        times = np.full(count, np.nan) if self.time is None else epoch_seconds(cells[self.time], self.time)
        rounded = np.floor(times / self.step) * self.step if self.step else times
        slots = np.nan_to_num(rounded, nan=_UNTIMED) if self.step else np.full(count, _UNTIMED)
        places, period_count = numbered(slots.view(np.int64))
        groups, group_count = numbered(places.astype(np.int64) * len(names) + labels)
        periods, firsts = slots[one_of_each(places, period_count)], one_of_each(groups, group_count)
        sizes, rows = np.bincount(groups), Counter[tuple[float, str]]()
        for place, label, size in zip(places[firsts].tolist(), labels[firsts].tolist(), sizes.tolist(), strict=True):
            rows[float(periods[place]), names[label]] += size

        bits = {name: exact_bits(cells[name]) for name in (*self.features, *self.keys)}
        content, sums = hash_rows(bits.values(), count), np.zeros(period_count, np.uint64)
        np.add.at(sums, places, mixed(content + label_hashes))
        row_bits = mixed(content + np.nan_to_num(times - rounded).view(np.uint64))

        is_drawn = (
            draws < sampling_rates(sizes, np.bincount(places[firsts])[places[firsts]], len(self.features))[groups]
        )
        is_wanted = np.isin(periods, np.sort(periods)[-_SKETCHED_PERIODS:])[places]
        drawn, period_rows = np.flatnonzero(is_drawn & is_wanted), np.bincount(places)[places]
        sample = [feature_cells(name, way, cells[name].take(drawn)) for name, way in self.features.items()]
        matrix = np.array(sample).reshape(len(sample), len(drawn))
        keys = [bits[key] for key in self.keys]
        hashes, owners = _sampled_hashes(row_bits, label_hashes, keys, period_rows, places, is_wanted)

        sketches, class_rows = {}, dict[float, dict[str, int]]()
        for (period, label), size in rows.items():
            class_rows.setdefault(period, {})[label] = size
        for place in np.argsort(periods)[-_SKETCHED_PERIODS:]:
            own, classes = places[drawn] == place, class_rows[periods[place]]
            positions = {label: at for at, label in enumerate(classes)}
            own_labels = np.array([positions.get(name, 0) for name in names])[labels[drawn[own]]]
            distinct = np.unique(hashes[owners == place], return_counts=True)
            sketches[float(periods[place])] = Sketch(classes, own_labels, draws[drawn[own]], matrix[:, own], *distinct)
        unlabelled = Outcomes((labels == len(names) - 1).astype(np.uint16), None, 2)
        histogram = _TIMES.merge(_TIMES.add([], pa.array(rounded), unlabelled)) if self.time else Histogram.empty(2)
        contents = Counter(dict(zip(periods.tolist(), sums.tolist(), strict=True)))
        return _Partial(rows, contents, sketches, histogram, {name for name in self.features if bits[name].any()})

    def _labels(self, cells: Mapping[str, pa.Array], rows: int) -> tuple[Integers, list[str], np.ndarray]:
        """Each row's position among some labels' texts, the last of which is `UNLABELLED`; and its label's hash."""
        if self.target is None:
            return np.zeros(rows, np.int64), [UNLABELLED], np.zeros(rows, np.uint64)
        positions, values = indexed_values(cells[self.target])
        if len(values) > MAX_CLASSES:
            Target(self.target).joined([values.take(np.unique(positions[positions < len(values)]))])
        texts = [text_of(value) for value in values.to_pylist()]
        texts = [text.removesuffix(".0") for text in texts] if pa.types.is_floating(values.type) else texts
        return positions, [*texts, UNLABELLED], value_hashes(cells[self.target])


def could_be_key(source: Source, column: str) -> bool:
    """Whether a column holds text or integers."""
    return kind_of(type_ := source.type_of(column)) is Kind.TEXT or pa.types.is_integer(type_)


def _way(counter: object) -> Way:
    if isinstance(counter, WordCounter):
        return "length"
    return "number" if isinstance(counter, HistogramCounter) else "category"


def _sampled_hashes(
    rows: Hashes, labels: Hashes, keys: Sequence[Hashes], period_rows: Integers, places: Integers, is_wanted: np.ndarray
) -> tuple[Hashes, Integers]:
    """The hashes that are sampled of some rows' bits and of their keys', and the place of each one's period."""
    found, owners = [], []
    for source, bits in [(ROW, rows), *enumerate(keys, FIRST_KEY)]:
        hashes = mixed(bits)
        sampled = np.flatnonzero(is_sampled(hashes, period_rows) & is_wanted & (bits != 0))
        found.append(marked(hashes[sampled], source))
        owners.append(places[sampled])
        if source == ROW:
            found.append(marked(with_labels(hashes[sampled], labels[sampled]), LABELLED_ROW))
            owners.append(places[sampled])
    return np.concatenate(found), np.concatenate(owners)


def _combined(parts: Sequence[_Partial]) -> _Partial:
    newest = sorted({period for part in parts for period in part.sketches})[-_SKETCHED_PERIODS:]
    return _Partial(
        sum((part.rows for part in parts), Counter()),
        sum((part.content for part in parts), Counter()),
        {at: Sketch.merged([part.sketches[at] for part in parts if at in part.sketches]) for at in newest},
        _TIMES.merge([part.times for part in parts]),
        set().union(*(part.filled for part in parts)),
    )


def _finished(found: _Partial) -> tuple[Profile, Sketches]:
    by_period, times = dict[float, dict[str, int]](), found.times
    for (period, label), rows in sorted(found.rows.items()):
        by_period.setdefault(period, {})[label] = rows
    tallies = [
        Tally(
            None if period == _UNTIMED else period,
            sum(rows.values()),
            {label: count for label, count in rows.items() if label != UNLABELLED},
            found.content[period] % 2**64,
        )
        for period, rows in by_period.items()
    ]
    labelled = times.low[times.counts[:, 0] > 0]
    periods = labelled[:: 1 + len(labelled) // _TIMES_KEPT].tolist()
    span = [float(times.low[0]), float(times.high[-1])] if len(times.low) else []
    sketches = {None if period == _UNTIMED else period: one for period, one in found.sketches.items()}
    return Profile(tallies, periods, span, bool(times.missing.any()), sorted(found.filled)), sketches

"""Finding how a source's rows are related. Training, cross-validation and the gate all split by what this finds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dnb.counting.content import Content, add_hashes, cell_bits, hash_rows
from dnb.counting.hashing import Hashes, mixed, numbered, value_hashes
from dnb.counting.labels import LabelledRows, Target
from dnb.counting.sample import draw_sample
from dnb.counting.views import Codes
from dnb.dataset.arrays import epoch_seconds, one_of_each
from dnb.dataset.batch import Batch, Cells
from dnb.dataset.inputs import PART_VALUES, Input
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.dataset.types import Kind, kind_of
from dnb.jit import Floats, Integers
from dnb.learn.cuts import even_cuts
from dnb.learn.inputs import asked_for
from dnb.learn.related.copies import chance_share, copies_per_observation
from dnb.learn.related.identifiers import is_clock, is_entity_number, is_key, is_serial_number, others_per_row
from dnb.options import TrainOptions

_SAMPLE_ROWS = 1 << 15
_SAMPLE_CELLS = 1 << 22
_PERIODS = 10
_LEAST_RECURRING = 0.1  # the rows of a row's entity in other periods, below which periods alone keep rows apart
_LEAST_REPEATS = 0.02  # the other rows of a row's entity, or the share of rows that repeat, below which none matter

SERIAL_NUMBER = "it is a serial number"
KEY = "the rows of each value share their label, so it serves as the key"
CLOCK = "it only tells the time"
IDENTIFIERS = SERIAL_NUMBER, KEY, CLOCK


@dataclass(frozen=True, eq=False)
class Relations:
    """Rows are related if they share the key or the period, or are copies in their `content` and label."""

    content: Content
    key: Input | None = None  # None too if no two rows share one
    time: str | None = None
    is_timed: bool = False  # whether rows must also share their time to be copies
    period_starts: Sequence[float] = ()  # of every period but the first
    recurring: bool = False  # whether entities, or else copies, come back in several periods
    chance_share: float = 0.0  # the most of the distinct rows that chance could repeat
    equal_by_chance: bool = False  # whether many rows are equal, and none of them copies
    has_copies: bool = False
    single: Sequence[str] = ()  # the options that name a column of one value, which relates all rows and so parts none
    identifiers: Mapping[str, str] = field(default_factory=dict)  # the features that `auto` leaves out, and why

    @property
    def columns(self) -> list[str]:
        """The columns that tell related rows."""
        return [*self.content.columns, *([self.key.column] if self.key else []), *filter(None, [self.time])]

    def split_by(self, given_key: str | None) -> tuple[Input | None, Content | None]:
        """What a split must keep together, apart from periods: a key, and for rows without one their content.

        Rows that are equal by chance are unrelated, and only their places can part them.
        """
        unique_key = None if given_key is None or self.has_copies else Input(given_key, given_key)
        return self.key or unique_key, None if self.equal_by_chance else self.content

    def hashes(self, cells: Cells, rows: int) -> Hashes:
        """A hash of each row's content and key."""
        time = Input(self.time, self.time) if self.time and self.is_timed else None
        return Content([*self.content.inputs, *filter(None, [self.key, time])]).hashes(cells, rows)

    def entities(self, cells: Cells, hashes: Hashes) -> Hashes:
        """A hash of each row's key or, if it has none, of its content."""
        return hashes if self.key is None else np.where((keys := value_hashes(self.key.read(cells))) == 0, hashes, keys)

    def periods(self, cells: Cells, hashes: Hashes) -> Integers:
        """Each row's period. One without a time belongs to none, so those are spread over all."""
        if self.time is None:
            return np.zeros(len(hashes), np.uint8)
        seconds, count = epoch_seconds(cells[self.time], self.time), len(self.period_starts) + 1
        periods = np.searchsorted(self.period_starts, seconds, "right")
        return np.where(np.isnan(seconds), hashes % np.uint64(count), periods).astype(np.uint8)


class _Column(NamedTuple):
    """A column of the sample."""

    bits: Hashes
    values: Floats | None  # if it holds numbers


@dataclass(frozen=True)
class _RawSampler:
    """Samples the bits of each cell of some inputs, and each row's time."""

    target: Target
    content: Content
    time: str | None

    @property
    def columns(self) -> list[str]:
        return [*self.content.columns, *self.target.columns, *filter(None, [self.time])]

    def label(self, batch: Batch) -> LabelledRows:
        rows = self.target.label(batch, pa.array([], pa.string()))
        return replace(rows, outcomes=rows.outcomes.without_classes())

    def hashes(self, cells: Cells, rows: int) -> Hashes:
        hashes = self.content.hashes(cells, rows)
        for position, bits in enumerate(self._other_bits(cells), len(self.content.inputs)):
            add_hashes(bits, position, hashes)
        return hashes

    def read(self, cells: Cells, hashes: Hashes) -> tuple[Codes, dict[str, np.ndarray]]:
        own = (cell_bits(input_.read(cells)) for input_ in self.content.inputs)
        return Codes(np.array([*own, *self._other_bits(cells)]), {}), {}

    def _other_bits(self, cells: Cells) -> Iterator[Hashes]:
        if self.time is not None:
            yield cell_bits(pa.array(epoch_seconds(cells[self.time], self.time)))
        yield value_hashes(cells[self.target.name])


def find_relations(source: Source, inputs: Sequence[Input], options: TrainOptions, engine: Engine) -> Relations:
    """Look at a sample of the rows, of which `inputs` are the features."""
    key = None if options.key is None else Input(source.spelling(options.key), source.spelling(options.key))
    read = list(dict.fromkeys([*inputs, *filter(None, [key])]))
    sampler = _RawSampler(Target(options.target, options.sample_weight), Content(read), options.time)
    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(read))
    sample, (rate,) = draw_sample(source, sampler, np.array([float(source.rows)]), size, engine, "Finding related rows")
    bits, (labels, class_count) = dict(zip(read, sample.codes.matrix, strict=False)), numbered(sample.codes.matrix[-1])
    seconds = None if options.time is None else _numbers(sample.codes.matrix[-2])
    values = {one: _numbers(bits[one]) for one in inputs if _is_numeric(source, one)}

    named = asked_for(source, options)
    optional = {one: _Column(bits[one], values.get(one)) for one in inputs if one not in named}
    if len(identifiers := _identifiers(optional, labels, seconds, rate)) == len(inputs):
        identifiers.clear()

    # Copies may differ in any identifier, and must not pass for the several rows of an entity.
    columns = [bits[one] for one in inputs if one not in identifiers]
    is_timed = seconds is not None and _labels_change(hash_rows(columns, len(sample)), labels)
    if is_timed:
        columns.append(sample.codes.matrix[-2])
    contents, count = numbered(hash_rows([*columns, sample.codes.matrix[-1]], len(sample)))
    copies, distinct = np.bincount(contents, sample.copies).astype(float), one_of_each(contents, count)
    single = ["key"] if key is not None and numbered(bits[key])[1] == 1 and bits[key][0] and len(sample) > 1 else []
    if key is not None and (single or others_per_row(bits[key], rate) < _LEAST_REPEATS):
        key = None
    if key is None and len(identifiers) + 1 < len(inputs):
        others = {one: column for one, column in optional.items() if one not in identifiers}
        key = _found_key(others, labels, distinct, rate)
        if key is not None and (key not in values or is_entity_number(key.name, bits[key], values[key], labels)):
            identifiers[key] = KEY

    may_repeat = copies.max(initial=0) > 1 or (rate < 1 and count)
    by_chance = chance_share([one[distinct] for one in columns], labels[distinct], copies, rate) if may_repeat else 0.0
    has_copies = bool((copies_per_observation(copies, labels[distinct], class_count, by_chance) > 1).any())
    starts, recurring = np.zeros(0) if seconds is None else _period_starts(seconds), False
    if seconds is not None and (key is not None or has_copies):
        entities = bits[key] if key else contents.astype(np.uint64) + np.uint64(1)
        recurring = _come_back(entities, np.searchsorted(starts, seconds, "right"), rate)
    if seconds is not None and not len(starts):
        single.insert(0, "time")
    return Relations(
        content=Content([one for one in inputs if one not in identifiers]),
        key=key,
        time=options.time,
        is_timed=is_timed,
        period_starts=starts.tolist(),
        recurring=recurring,
        chance_share=by_chance,
        equal_by_chance=not has_copies and int(np.count_nonzero(copies > 1)) > _LEAST_REPEATS * count,
        has_copies=has_copies,
        single=single,
        identifiers={one.name: why for one, why in identifiers.items()},
    )


def _identifiers(
    columns: Mapping[Input, _Column], labels: Integers, seconds: Floats | None, rate: float
) -> dict[Input, str]:
    """The serial numbers and the clocks among some columns."""
    found = {}
    for input_, (bits, values) in columns.items():
        if seconds is not None and is_clock(bits, values, seconds):
            found[input_] = CLOCK
        elif values is not None and is_serial_number(input_.name, values, labels, rate):
            found[input_] = SERIAL_NUMBER
    return found


def _found_key(columns: Mapping[Input, _Column], labels: Integers, distinct: Integers, rate: float) -> Input | None:
    """The first of some columns that acts as a key in the `distinct` rows."""
    for input_, (bits, values) in columns.items():
        if is_key(bits[distinct], None if values is None else values[distinct], labels[distinct], rate):
            return input_
    return None


def _come_back(entities: Hashes, periods: Integers, rate: float) -> bool:
    """Whether entities have rows in several periods."""
    visits = np.where(entities, mixed(entities) + periods.astype(np.uint64), 0)
    return others_per_row(entities, rate) - others_per_row(visits, rate) > _LEAST_RECURRING


def _labels_change(features: Hashes, labels: Integers) -> bool:
    """Whether rows with the same features have different labels, as the flights of a timetable do."""
    alike, distinct = numbered(features)[1], numbered(features + labels)[1]
    return distinct - alike > _LEAST_REPEATS * (len(labels) - distinct)


def _is_numeric(source: Source, input_: Input) -> bool:
    if input_.part is not None:
        return input_.part not in PART_VALUES
    return kind_of(source.type_of(input_.column)) is Kind.NUMBER


def _numbers(bits: Hashes) -> Floats:
    return np.where(bits == 0, np.nan, bits.view(np.float64))


def _period_starts(seconds: Floats) -> Floats:
    """Where to cut the times into periods of about as many distinct rows each."""
    times, rows = np.unique(seconds[~np.isnan(seconds)], return_counts=True)
    return np.asarray(times[even_cuts(rows.astype(np.float64), _PERIODS)])

"""A sample of distinct rows. Each is in or out by a hash of its content, with all of its copies.

So the same rows give the same sample, in the same order, however they are stored.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dnb.counting.content import hash_rows
from dnb.counting.hashing import Hashes, uniform
from dnb.counting.labels import LabelledRows, Outcomes
from dnb.counting.views import Codes
from dnb.counting.words import Bag
from dnb.dataset.batch import Batch, Cells
from dnb.dataset.reduction import Engine, Reduction, chained
from dnb.dataset.source import Source
from dnb.dataset.strings import encoded
from dnb.jit import Floats, Integers

_LEAST_GROWTH = 2.0  # of the sample, to repay another pass
_UNMERGED_ROWS = 1 << 19


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct rows. A row's weight is that of all its copies."""

    identities: Hashes  # the same for rows that are merged
    hashes: Hashes  # of the content, without the label
    copies: Floats
    outcomes: Outcomes
    codes: Codes
    extras: Mapping[str, np.ndarray]  # anything else that was read of each row

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def weights(self) -> Floats:
        """Each row's weight."""
        return self.copies if self.outcomes.weights is None else self.outcomes.weights

    def take(self, rows: Integers) -> "Sample":
        """Some of the rows."""
        extras = {name: values[rows] for name, values in self.extras.items()}
        own = self.identities[rows], self.hashes[rows], self.copies[rows]
        return Sample(*own, self.outcomes[rows], self.codes.take(rows), extras)

    @classmethod
    def merged(cls, parts: Sequence["Sample"]) -> "Sample":
        """The distinct rows of some parts, in the order of their identities."""

        def joined(field: Callable[[Sample], Any]) -> np.ndarray:
            return np.concatenate(list(map(field, parts)), axis=-1) if len(parts) > 1 else field(parts[0])

        first, identities, copies = parts[0], joined(lambda one: one.identities), joined(lambda one: one.copies)
        weights = joined(lambda one: one.weights)
        bags = {at: Bag.joined([one.codes.bags[at] for one in parts]) for at in first.codes.bags}
        whole = cls(
            identities,
            joined(lambda one: one.hashes),
            copies,
            Outcomes(joined(lambda one: one.outcomes.labels), None, first.outcomes.class_count),
            Codes(joined(lambda one: one.codes.matrix), bags),
            {name: joined(lambda one: one.extras[name]) for name in first.extras},  # noqa: B023
        )
        order = np.argsort(identities)
        starts = np.flatnonzero(np.diff(ascending := identities[order], prepend=~ascending[:1]))
        distinct = whole.take(order[starts])
        outcomes = replace(distinct.outcomes, weights=np.add.reduceat(weights[order], starts))
        return replace(distinct, copies=np.add.reduceat(copies[order], starts), outcomes=outcomes)


class Sampler(Protocol):
    """Says what a sample is of."""

    @property
    def columns(self) -> list[str]:
        """The columns that must be read."""

    def label(self, batch: Batch) -> LabelledRows:
        """The rows of a batch that count."""

    def hashes(self, cells: Cells, rows: int) -> Hashes:
        """The hashes by which rows are drawn."""

    def read(self, cells: Cells, hashes: Hashes) -> tuple[Codes, Mapping[str, np.ndarray]]:
        """The codes and the extras of the rows that were drawn. Rows whose extras or weights differ are not merged."""


def draw_sample(
    source: Source, sampler: Sampler, class_rows: Floats, size: int, engine: Engine, title: str
) -> tuple[Sample, Floats]:
    """About `size` distinct rows, and the rate at which each class was drawn.

    Where rows have many copies, the first draw finds too few, and so tells how much higher the rates can be.
    """
    rates = rates_for(class_rows, size)
    while True:
        reduction = Reduction(partial(_fold, sampler, rates), chained, Sample.merged)
        sample = engine.reduce(source.scan(sampler.columns), reduction, title)
        distinct = np.minimum((np.bincount(sample.outcomes.labels, minlength=len(rates)) + 3) / rates, class_rows)
        if rates.min() == 1 or min(size, distinct.sum()) < _LEAST_GROWTH * len(sample):
            return sample, rates
        rates = np.minimum(np.maximum(rates_for(distinct, size), _LEAST_GROWTH * rates), 1)


def rates_for(class_rows: Floats, size: int) -> Floats:
    """Rates that give about `size` rows: all of each rare class, and equally many of the others."""
    ascending = np.sort(class_rows)
    left = size - (np.cumsum(ascending) - ascending)
    return np.asarray(np.minimum(np.max(left / np.arange(len(ascending), 0, -1)) / np.maximum(class_rows, 1), 1))


def draws(hashes: Hashes) -> Floats:
    """For each row, the least rate at which it is drawn."""
    return uniform(hashes, purpose=0)


def _fold(sampler: Sampler, rates: Floats, batches: Iterable[Batch]) -> list[Sample]:
    parts: list[Sample] = []
    for batch in batches:
        rows = sampler.label(batch)
        cells = {name: encoded(one) if one.type == pa.string() else one for name, one in rows.columns.items()}
        outcomes, hashes = rows.outcomes, sampler.hashes(cells, len(rows.outcomes.labels))
        if rates.min() < 1:
            drawn = np.flatnonzero(draws(hashes) < rates.take(outcomes.labels))
            cells = {name: column.take(drawn) for name, column in cells.items()}
            outcomes, hashes = outcomes[drawn], hashes[drawn]
        codes, extras = sampler.read(cells, hashes)
        weights = [] if outcomes.weights is None else [outcomes.weights.view(np.uint64)]
        telling = (values.astype(np.uint64) for values in (hashes, outcomes.labels, *extras.values(), *weights))
        parts.append(Sample(hash_rows(telling, len(hashes)), hashes, np.ones(len(hashes)), outcomes, codes, extras))
        if sum(map(len, parts[1:])) > max(len(parts[0]), _UNMERGED_ROWS):  # Copies must not pile up.
            parts = [Sample.merged(parts)]
    return parts

"""A reproducible sample: each row is in or out by a hash of where it stands, at a rate set by its class."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dnb.counting.labels import Outcomes, Target
from dnb.counting.views import Codes
from dnb.counting.words import Bag
from dnb.dataset.batch import Batch, Cells
from dnb.dataset.reduction import Reduction, chained
from dnb.jit import Floats


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in the source's order: their codes, outcomes, and a mark such as their time."""

    position: int  # at or before the first row
    codes: Codes
    outcomes: Outcomes
    marks: np.ndarray


Encode = Callable[[Cells, int], Codes]
Mark = Callable[[Cells], np.ndarray]


def rates_for(class_rows: Floats, size: int) -> Floats:
    """Rates that give about `size` rows: all of each rare class, and equally many of the others."""
    ascending = np.sort(class_rows)
    left = size - (np.cumsum(ascending) - ascending)
    return np.asarray(np.minimum(np.max(left / np.arange(len(ascending), 0, -1)) / class_rows, 1))


def draw_sample(
    target: Target, classes: pa.Array, rates: Floats, encode: Encode, mark: Mark | None
) -> Reduction[list[Sample], Sample]:
    """The pass that draws the sample."""

    def draw(batch: Batch) -> Sample:
        rows = target.label_again(batch, classes)
        drawn = np.flatnonzero(rows.draws(batch, purpose="sample") < rates.take(rows.outcomes.labels))
        cells = {name: column.take(drawn) for name, column in rows.columns.items()}
        marks = np.zeros(len(drawn)) if mark is None else mark(cells)
        return Sample(batch.position, encode(cells, len(drawn)), rows.outcomes[drawn], marks)

    return Reduction(lambda batches: list(map(draw, batches)), chained, _in_order)


def _in_order(parts: list[Sample]) -> Sample:
    parts = sorted(parts, key=lambda part: part.position)
    weights = [part.outcomes.weights for part in parts if part.outcomes.weights is not None]
    bags = {at: Bag.joined([part.codes.bags[at] for part in parts]) for at in parts[0].codes.bags}
    labels = np.concatenate([part.outcomes.labels for part in parts])
    return Sample(
        parts[0].position,
        Codes(np.concatenate([part.codes.matrix for part in parts], axis=1), bags),
        Outcomes(labels, np.concatenate(weights) if weights else None, parts[0].outcomes.class_count),
        np.concatenate([part.marks for part in parts]),
    )

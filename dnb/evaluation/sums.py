"""Everything that evaluation needs of some predictions, as sums that merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Outcomes
from dnb.jit import Floats, Integers, kernel

CALIBRATION_BINS = 10
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class MetricSums:
    """Weighted sums over some rows. A label that the model does not know is one more class, never predicted."""

    rows: int
    confusion: Floats  # (actual, predicted)
    log_loss: float
    squared_error: float  # over all classes
    calibration: Floats  # (bin; weight, predicted, observed)
    rankings: Sequence[Histogram]  # per class: the odds given to it, counted by (other class, this class)

    @classmethod
    def empty(cls, classes: int) -> "MetricSums":
        """The sums of no rows."""
        confusion, calibration = np.zeros((classes + 1, classes)), np.zeros((CALIBRATION_BINS, 3))
        return cls(0, confusion, 0.0, 0.0, calibration, [Histogram.empty(2)] * classes)

    def add(self, probabilities: Floats, likeliest: Integers, outcomes: Outcomes, positive: int | None) -> "MetricSums":
        """These sums with more rows added, from their probabilities (class, row). Merge the result before use.

        Calibration is that of the `positive` class or, without one, of each row's likeliest.
        """
        labels, confusion, calibration = outcomes.labels, self.confusion.copy(), self.calibration.copy()
        watched = likeliest if positive is None else np.full_like(likeliest, positive)
        log_loss, error = _add_up(probabilities, likeliest, watched, labels, outcomes.weights, confusion, calibration)
        rankings = []
        for label, chance in enumerate(probabilities):
            with np.errstate(divide="ignore"):
                odds = pa.array(chance / (1 - chance))  # A float's top bits are its logarithm: even in log-odds.
            hits = Outcomes((labels == label).astype(np.uint16), outcomes.weights, 2)
            rankings += _ranker(len(probabilities)).add([self.rankings[label]], odds, hits)
        rows = self.rows + len(labels)
        return MetricSums(rows, confusion, self.log_loss + log_loss, self.squared_error + error, calibration, rankings)

    def unranked(self) -> "MetricSums":
        """These sums with all rows tied, as they are under a prior, though each fold's differs a little."""
        tied = [replace(one, low=np.ones(1), high=np.ones(1), counts=one.counts.sum(0)[None]) for one in self.rankings]
        return replace(self, rankings=tied)

    @classmethod
    def merged(cls, parts: Sequence["MetricSums"]) -> "MetricSums":
        """The sums of all the parts' rows."""
        ranker = _ranker(len(parts[0].rankings))
        return cls(
            sum(part.rows for part in parts),
            np.sum([part.confusion for part in parts], axis=0),
            sum(part.log_loss for part in parts),
            sum(part.squared_error for part in parts),
            np.sum([part.calibration for part in parts], axis=0),
            [ranker.merge(same) for same in zip(*(part.rankings for part in parts), strict=True)],
        )


def row_losses(probabilities: Floats, labels: Integers) -> Floats:
    """Each row's log loss, from probabilities (class, row or 1). A label past the last class was given none."""
    padded = np.vstack([probabilities, np.zeros(probabilities.shape[1])])
    return np.asarray(-np.log(np.maximum(np.take_along_axis(padded, labels[None], axis=0)[0], LEAST_PROBABILITY)))


def _ranker(classes: int) -> HistogramCounter:
    return HistogramCounter(max(1 << 12, (1 << 15) // classes))


@kernel
def _add_up(
    probabilities: Floats,
    likeliest: Integers,
    watched: Integers,
    labels: Integers,
    weights: Floats | None,
    confusion: Floats,
    calibration: Floats,
) -> tuple[float, float]:
    log_loss = squared_error = 0.0
    for row in range(len(labels)):
        label, weight = labels[row], 1.0 if weights is None else weights[row]
        confusion[label, likeliest[row]] += weight
        given = probabilities[label, row] if label < len(probabilities) else 0.0
        log_loss -= weight * np.log(max(given, LEAST_PROBABILITY))
        error = (1 - given) ** 2
        for other in range(len(probabilities)):
            error += probabilities[other, row] ** 2 * (other != label)
        squared_error += weight * error
        claimed = probabilities[watched[row], row]
        place = min(int(claimed * len(calibration)), len(calibration) - 1)
        calibration[place, 0] += weight
        calibration[place, 1] += weight * claimed
        calibration[place, 2] += weight * (watched[row] == label)
    return log_loss, squared_error

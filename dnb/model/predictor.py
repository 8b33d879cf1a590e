"""A model compiled for scoring: from codes to log-odds, probabilities and predictions."""

from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.views import Codes
from dnb.dataset.batch import Cells
from dnb.jit import Floats, Integers, kernel
from dnb.model.decision import Decider, Decision
from dnb.model.encoders import RowEncoder
from dnb.model.scorer import Scorer
from dnb.names import text_of

_SCORES_AT_ONCE = 1 << 21  # rows × classes


class Predictor:
    """All that a worker needs in order to predict. Give it at most `most_rows` rows at a time."""

    def __init__(
        self, encode: RowEncoder, scorer: Scorer, intercept: Floats, classes: pa.Array, decision: Decision
    ) -> None:
        self.encode, self._scorer, self.intercept, self.classes = encode, scorer, intercept, classes
        self._decide, self.most_rows = Decider(decision, classes), _SCORES_AT_ONCE // len(classes)

    def log_odds(self, codes: Codes) -> Floats:
        """The sum of the terms (row, class) against the first class, without the intercept."""
        return np.asarray(self._scorer.log_odds(codes)[0])

    def decide(self, log_odds: Floats) -> tuple[Floats, Integers]:
        """Probabilities (class, row) and each row's prediction, from the result of `log_odds`."""
        probabilities, likeliest = posteriors(log_odds, self.intercept)
        return probabilities, self._decide(probabilities, likeliest)

    def predict(self, codes: Codes) -> tuple[Floats, Integers]:
        """Probabilities (class, row) and each row's prediction, from its codes."""
        return self.decide(self.log_odds(codes))

    def labels(self, cells: Cells, rows: int, unseen: dict[Any, int] | None = None) -> pa.Table:
        """Each row's class, as the column `prediction`."""
        return pa.table({"prediction": self.classes.take(self.predict(self.encode(cells, rows, unseen))[1])})

    def probabilities(self, cells: Cells, rows: int, unseen: dict[Any, int] | None = None) -> pa.Table:
        """Each row's probabilities, in a column for each class that is named by its text."""
        probabilities, _ = self.predict(self.encode(cells, rows, unseen))
        return pa.table(list(probabilities), list(map(text_of, self.classes.to_pylist())))


def posteriors(log_odds: Floats, intercept: Floats) -> tuple[Floats, Integers]:
    """Probabilities (class, row) and the likeliest class, from log-odds (row, class) against the first class."""
    probabilities, likeliest = _against_likeliest(log_odds, intercept)
    _normalise(np.exp(probabilities, out=probabilities))  # NumPy's exponential is vectorised, and numba's is not.
    return probabilities, likeliest


@kernel
def _against_likeliest(log_odds: Floats, intercept: Floats) -> tuple[Floats, Integers]:
    """The log-odds (class, row) against each row's likeliest class, and that class."""
    rows, others = log_odds.shape
    scores, top, likeliest = np.empty((others + 1, rows)), np.zeros(rows), np.zeros(rows, np.int32)
    for row in range(rows):
        scores[0, row] = 0
        for label in range(1, others + 1):
            scores[label, row] = log_odds[row, label - 1] + intercept[label] - intercept[0]
    for label in range(1, others + 1):
        for row in range(rows):
            likeliest[row] = label if scores[label, row] > top[row] else likeliest[row]
            top[row] = max(scores[label, row], top[row])
    for label in range(others + 1):
        for row in range(rows):
            scores[label, row] -= top[row]
    return scores, likeliest


@kernel
def _normalise(shares: Floats) -> None:
    """Make each row's shares (class, row) add up to 1."""
    total = np.zeros(shares.shape[1])
    for label in range(len(shares)):
        for row in range(len(total)):
            total[row] += shares[label, row]
    for label in range(len(shares)):
        for row in range(len(total)):
            shares[label, row] /= total[row]


@kernel
def top_two(log_odds: Floats, intercept: Floats) -> Integers:
    """The likeliest class and the runner-up (2, row), from the arguments of `posteriors`."""
    between = np.zeros((2, len(log_odds)), np.int32)
    for row in range(len(log_odds)):
        first, second = 0.0, -np.inf
        for label in range(1, len(intercept)):
            score = log_odds[row, label - 1] + intercept[label] - intercept[0]
            if score > first:
                first, second, between[0, row], between[1, row] = score, first, label, between[0, row]
            elif score > second:
                second, between[1, row] = score, label
    return between

"""A model compiled for scoring."""

import numpy as np
import pyarrow as pa

from dnb.counting.codes import Codes
from dnb.dataset.batch import Cells
from dnb.dataset.names import text_of
from dnb.jit import Floats, Integers
from dnb.model.decision import Decider, Decision
from dnb.model.encoders.encoder import RowEncoder
from dnb.model.prediction.posteriors import posteriors
from dnb.model.prediction.scorer import Scorer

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

    def labels(self, cells: Cells, rows: int) -> pa.Table:
        """Each row's class, as the column `prediction`."""
        return pa.table({"prediction": self.classes.take(self.predict(self.encode(cells, rows))[1])})

    def probabilities(self, cells: Cells, rows: int) -> pa.Table:
        """Each row's probabilities, in a column for each class that is named by its text."""
        probabilities, _ = self.predict(self.encode(cells, rows))
        return pa.table(list(probabilities), list(map(text_of, self.classes.to_pylist())))

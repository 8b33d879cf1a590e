"""Zhang's analysis of each prediction: the model's odds are naive Bayes's odds times a dependence factor.

Between two classes, + and −, log f_b = log f_nb + log DF. The first is the prior and each feature's naive evidence.
The second is the dependence terms and, in `auto`, whatever its weights change about the naive ones.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dnb.counting.codes import Codes
from dnb.dataset.batch import Cells
from dnb.jit import Floats, Integers
from dnb.model.counted.families import naive_lookup
from dnb.model.fitted import FittedModel
from dnb.model.prediction.posteriors import top_two
from dnb.model.terms import Lookup


class Odds(NamedTuple):
    """For some rows, the classes (+ and −, row) compared, and the log-odds between them."""

    between: Integers
    log_f_nb: Floats
    log_f_b: Floats


class NaiveComparison:
    """Scores rows with a model, and with naive Bayes on the same counts.

    It compares the classes `between`. By default those are the positive one and the other or, of more, the top two.
    """

    def __init__(self, model: FittedModel, between: tuple[int, int] | None = None) -> None:
        if between is None and len(model.classes) == 2 and (positive := model.decision.positive) is not None:
            between = positive, 1 - positive
        self.predictor, self.log_prior, self._between = model.predictor, model.log_prior, between
        self.naive, self._is_naive = model.scorer([naive_lookups(model)]), model.facts.structure == "nb"

    def odds(self, codes: Codes, log_odds: Floats) -> Odds:
        """The two models' log-odds, given the predictor's `log_odds` of the same rows."""
        intercept = self.predictor.intercept
        if self._between is None:
            between = top_two(log_odds, intercept)
        else:
            between = np.repeat(np.array(self._between, np.int32)[:, None], codes.rows, axis=1)
        scores = np.column_stack([np.zeros(len(log_odds)), log_odds]) + intercept
        log_f_b = np.subtract(*np.take_along_axis(scores.T, between, axis=0))
        log_f_nb = self.naive.contrasts(codes, between)[0] + np.subtract(*self.log_prior[between])
        return Odds(between, log_f_nb, log_f_nb if self._is_naive else log_f_b)

    def dependence(self, cells: Cells, rows: int) -> pa.Table:
        """A line for each row: the classes compared, log f_nb, log DF and log f_b."""
        codes = self.predictor.encode(cells, rows)
        between, log_f_nb, log_f_b = self.odds(codes, self.predictor.log_odds(codes))
        plus, minus = map(self.predictor.classes.take, between)
        return pa.table(
            {"plus": plus, "minus": minus, "log_f_nb": log_f_nb, "log_df": log_f_b - log_f_nb, "log_f_b": log_f_b}
        )


def naive_lookups(model: FittedModel) -> list[Lookup]:
    """Each feature's evidence in plain naive Bayes."""
    return [naive_lookup(model.counts, at, model.smoothing.alpha) for at in range(len(model.encoders))]

"""How far each input column moves each row's log-odds from those of a typical row."""

import numpy as np
import pyarrow as pa

from dnb.dataset.batch import Cells
from dnb.model.explanations.attribution import attribution_of
from dnb.model.explanations.compared import compared_classes, fixed_pair
from dnb.model.fitted import FittedModel
from dnb.model.predictor import top_two
from dnb.model.terms import Lookup
from dnb.names import unused_name


class Contributions:
    """Splits the log-odds between two classes by input column. By default they are those of `fixed_pair`."""

    def __init__(self, model: FittedModel, between: tuple[int, int] | None = None) -> None:
        attribution, self._predictor, self._pair = attribution_of(model), model.predictor, fixed_pair(model, between)
        self._credits, self._intercept, self._texts = attribution.credits, attribution.intercept, model.texts
        words = [(text, attribution.effects[text]) for text in model.texts]
        self._words = model.scorer([[Lookup((text,), (len(scores),), None, scores)] for text, scores in words])
        self._columns = [encoder.input.column for encoder in model.encoders]

    def table(self, cells: Cells, rows: int) -> pa.Table:
        """A column for each input column, and last the intercept, under a name that none of those has."""
        predictor, codes = self._predictor, self._predictor.encode(cells, rows)
        between = compared_classes(self._pair, rows, lambda: top_two(predictor.log_odds(codes), predictor.intercept))
        by_feature = self._credits.contrasts(codes, between)
        by_feature[self._texts] = self._words.contrasts(codes, between)
        columns = {name: np.zeros(rows) for name in self._columns}
        for name, credits in zip(self._columns, by_feature, strict=True):
            columns[name] += credits
        return pa.table({**columns, unused_name("intercept", columns): np.subtract(*self._intercept[between])})

"""The columns that scoring adds to a row, and their names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dnb.dataset.arrays import decoded
from dnb.dataset.batch import Cells
from dnb.errors import DnbError
from dnb.jit import Integers
from dnb.model.explanations.reasons import Reasons
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.names import text_of

_SYMBOLS = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "+": "plus", "%": "pct"}


class ScoreColumns:
    """The columns that a score job adds."""

    def __init__(self, model: FittedModel, reasons: int) -> None:
        self.predictor, self.version = model.predictor, version_of(model)
        self._reasons = Reasons(model, reasons) if reasons else None
        types = {"model_version": pa.string(), "prediction": model.classes.type}
        types |= dict.fromkeys(probability_columns(model.classes.to_pylist()), pa.float64())
        fields = [pa.field(name, type_, nullable=False) for name, type_ in types.items()]
        self.schema = pa.schema([*fields, *(self._reasons.schema if self._reasons else ())])

    def columns(self, cells: Cells, rows: int, unseen: dict[str, int] | None = None) -> tuple[list[pa.Array], Integers]:
        """The columns of `schema` for some rows, with text as dictionaries; and each row's prediction."""
        classes, codes = self.predictor.classes, self.predictor.encode(cells, rows, unseen)
        log_odds = self.predictor.log_odds(codes)
        probabilities, decided = self.predictor.decide(log_odds)
        prediction = pa.DictionaryArray.from_arrays(decided, classes, safe=False)
        columns = [
            text_column([self.version], np.zeros(rows, np.int32)),
            prediction if pa.types.is_string(classes.type) else decoded(prediction),
            *map(pa.array, probabilities),
        ]
        if self._reasons is not None:
            columns += self._reasons.find(cells, codes, log_odds, decided)
        return columns, decided

    def table(self, cells: Cells, rows: int) -> pa.Table:
        """The columns of `schema` for some rows, as a table."""
        return pa.table(self.columns(cells, rows)[0], self.schema.names)


def probability_columns(labels: Sequence[object]) -> list[str]:
    """The names `proba_<class>`, in ASCII letters, digits and underscores, distinct even where case is ignored."""
    names = []
    for index, label in enumerate(labels):
        text = re.sub(r"^-", "minus_", text_of(label))
        text = re.sub(r"[<>]=?|[+%]", lambda symbol: f" {_SYMBOLS[symbol[0]]} ", text)
        text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        names.append("proba_" + (re.sub(r"\W+", "_", text).strip("_")[:50] or str(index)))
    while len(uses := Counter(name.lower() for name in names)) < len(names):
        names = [name if uses[name.lower()] == 1 else f"{name}_{index}" for index, name in enumerate(names)]
    return names


def check_names(copied: Sequence[str], ours: Sequence[str]) -> None:
    """Raise if a column that is copied from the input has the name of one of the scores."""
    for name in copied:
        if name.lower() in map(str.lower, ours):
            raise DnbError(f"The scores have a column {name!r} of their own. Rename the one in the input.")


def text_column(texts: Sequence[str], choices: Integers) -> pa.Array:
    """A column that has one of a few texts in each row."""
    return pa.DictionaryArray.from_arrays(choices, texts, safe=False)

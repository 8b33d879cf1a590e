"""dnb as a scikit-learn classifier."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from dnb.api import Model, train
from dnb.counting.arrays import one_of_each
from dnb.counting.labels import Target
from dnb.data.memory import MemorySource, is_pandas
from dnb.errors import DnbError, listing

_LABEL, _WEIGHT = "__label__", "__weight__"


class BayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes or augmented naive Bayes, on raw columns of a pandas or Polars table or a NumPy array.

    The parameters are those of `dnb.train`; a column is given by its name, its position or a mask. `class_prior` has a
    share for each class, and `costs` a row for each actual class, in sorted order. The trained model is `model_`.

    Example:
        >>> BayesClassifier("nb").fit([["sun"], ["sun"], ["rain"]], [1, 1, 0]).predict([["sun"]])
        array([1])
    """

    def __init__(
        self,
        structure: str = "auto",
        *,
        k: int | None = None,
        alpha: float | None = None,
        categorical: Any = None,
        numeric: Any = None,
        text: Any = None,
        time: Any = None,
        key: Any = None,
        max_values: int | None = None,
        class_prior: Any = None,
        threshold: float | None = None,
        costs: Any = None,
    ) -> None:
        self.structure, self.k, self.alpha, self.max_values = structure, k, alpha, max_values
        self.categorical, self.numeric, self.text, self.time, self.key = categorical, numeric, text, time, key
        self.class_prior, self.threshold, self.costs = class_prior, threshold, costs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train anew. Of two classes, `threshold` is for the second, as elsewhere in scikit-learn."""
        y = _labels(y)
        self.classes_, self._waiting = np.sort(y.distinct), list[pa.Table]()
        self._keep(self._train(self._rows(X, y, sample_weight, reset=True)))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Count more rows. The first that hold two classes fix the bins, edges and weights."""
        y, first = _labels(y), not hasattr(self, "classes_")
        if first:
            self.classes_, self._waiting = np.unique(y.distinct if classes is None else classes), []
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise DnbError(f"`classes` is not the same as on the first call: {listing(self.classes_.tolist())}.")
        rows = self._rows(X, y, sample_weight, reset=first)
        if hasattr(self, "model_"):
            self._keep(Model(replace(self._counted, target=Target(_LABEL, _WEIGHT))).update(rows))
            return self
        self._waiting.append(rows)
        if len((rows := pa.concat_tables(self._waiting, promote_options="permissive"))[_LABEL].unique()) > 1:
            self._keep(self._train(rows))
            self._waiting = []
        return self

    def predict_proba(self, X: Any) -> Any:
        """Probabilities (row, class). They are an array whatever X is, since scikit-learn's scorers index them."""
        check_is_fitted(self, "model_")
        known = self.model_.predict_proba(self._table(X, reset=False))
        probabilities = np.zeros((len(known), len(self.classes_)))
        probabilities[:, self._met] = np.column_stack([column.to_numpy() for column in known.columns])
        return probabilities

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Any:
        """Each row's class. For pandas it is a Series, with the same index."""
        check_is_fitted(self, "model_")
        places = pc.index_in(self.model_.predict(self._table(X, reset=False)), self.model_.network.classes)
        labels = self.classes_[self._met][places.to_numpy()]
        return pd.Series(labels, X.index, name="prediction") if is_pandas(X) else labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _train(self, rows: pa.Table) -> Model:
        lists = {way: self._chosen(getattr(self, way)) for way in ("categorical", "numeric", "text")}
        lists["categorical"] += [_LABEL, *(self._categoricals - {*lists["numeric"], *lists["text"]})]
        roles = {role: self._name(getattr(self, role)) for role in ("time", "key") if getattr(self, role) is not None}
        options: dict[str, Any] = {name: getattr(self, name) for name in ("structure", "k", "alpha", "max_values")}
        labels = rows[_LABEL].filter(rows[_WEIGHT].to_numpy() > 0).unique()
        positive = 1 if len(self.classes_) == len(labels) == 2 else None
        weighted = bool((rows[_WEIGHT].to_numpy() != 1).any())
        roles |= {"sample_weight" if weighted else "ignore": _WEIGHT}
        options |= lists | roles
        return train(rows, _LABEL, positive=positive, **options)

    def _keep(self, counted: Model) -> None:
        """From a model whose labels are places in `classes_`, make `model_`, with the real ones and the decision."""
        self._counted, self._met = counted.network, counted.classes
        met, count = self._met, len(self.classes_)
        for name, shape in (("class_prior", (count,)), ("costs", (count, count))):
            if getattr(self, name) is not None and np.shape(getattr(self, name)) != shape:
                raise DnbError(f"`{name}` needs the shape {shape}, for the classes {listing(self.classes_.tolist())}.")
        prior = (
            None if self.class_prior is None else np.take(self.class_prior, met) / np.take(self.class_prior, met).sum()
        )
        costs = None if self.costs is None else np.asarray(self.costs, float)[np.ix_(met, met)]
        named = replace(self._counted, classes=pa.array(self.classes_[met].tolist()), target=Target("y"))
        self.model_ = Model(named).deciding(threshold=self.threshold, costs=costs, prior=prior)

    def _rows(self, X: Any, y: "_Labels", weights: Any, *, reset: bool) -> pa.Table:
        table = self._table(X, reset=reset)
        given = np.ones(len(y.places)) if weights is None else check_array(weights, ensure_2d=False, dtype=float)
        check_consistent_length(np.empty(len(table)), y.places, weights := column_or_1d(given))
        if not weights.any():
            raise DnbError("The sample weights are all zero. At least one weight must be a non-zero number.")
        if not np.isin(y.distinct, self.classes_).all():
            raise DnbError("y has a label that is not in `classes`. Name every class on the first call.")
        labels = np.searchsorted(self.classes_, y.distinct)[y.places]
        return table.append_column(_LABEL, pa.array(labels)).append_column(_WEIGHT, pa.array(weights))

    def _table(self, X: Any, *, reset: bool) -> pa.Table:
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            source = MemorySource(X)
            columns, categoricals = [source.column(name) for name in source.columns], source.categoricals
            names = source.columns
        else:
            if isinstance(X, list):  # NumPy would make text of the numbers beside any text.
                X = np.array(X, object) if np.asarray(X).dtype.kind == "U" else X
            array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
            columns, categoricals = [_column(cells) for cells in array.T], set()
            names = [f"x{at}" for at in range(len(columns))]
        if reset:
            self._names, self._categoricals = names, categoricals
        return pa.table(columns, self._names)

    def _chosen(self, columns: Any) -> list[str]:
        given = np.ravel(np.array([] if columns is None else columns, object)).tolist()
        is_mask = all(isinstance(one, bool | np.bool_) for one in given)
        return list(map(self._name, np.flatnonzero(given) if is_mask else given))

    def _name(self, column: Any) -> str:
        return self._names[column] if isinstance(column, int | np.integer) else str(column)


class _Labels(NamedTuple):
    """Hashed once, since sorting a million strings takes longer than training on them."""

    distinct: np.ndarray
    places: np.ndarray  # each row's, among those


def _labels(y: Any) -> _Labels:
    if y is None:
        raise DnbError("BayesClassifier requires y to be passed, but the target y is None.")
    y = y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)  # This makes an object of every string.
    places, found = pd.factorize(y, use_na_sentinel=False)
    examples = column_or_1d(y.take(one_of_each(places, len(found))))
    distinct = check_array(examples, ensure_2d=False, dtype=None, input_name="y", ensure_min_samples=0)
    check_classification_targets(distinct.repeat(2))  # It would warn of labels that are all different.
    return _Labels(distinct, places)


def _column(cells: np.ndarray) -> pa.Array:
    try:
        return pa.array(np.ascontiguousarray(cells), from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Values of several types are categories, by their text.
        return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells])

"""dnb as a scikit-learn classifier."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from dnb.api.arguments import with_parameters_documented
from dnb.api.jobs import train
from dnb.api.model import Model
from dnb.counting.labels import Target
from dnb.dataset.arrays import one_of_each
from dnb.errors import DnbError, as_keyword, listing, spelling_options
from dnb.io.frames.memory import MemorySource, from_records
from dnb.io.frames.streams import collected
from dnb.model.decision import class_index
from dnb.model.explanations.effects import column_importances
from dnb.model.file.archive import model_from_bytes, model_to_bytes
from dnb.names import unused_name
from dnb.options import ModelOptions, Names, Prior, RoleOptions, RuleOptions, Structure, given, schema

_INTERNAL_OPTIONS = ("positive", "sample_weight")  # These name labels and a column that the caller never sees.


@dataclass(eq=False, repr=False)
class BayesClassifier(ClassifierMixin, BaseEstimator, RuleOptions, RoleOptions, ModelOptions):  # type: ignore[misc]
    """dnb as a scikit-learn classifier, on the raw columns of a pandas or Polars table or a NumPy array.

    A column is given by its name, its position or a mask. `costs` has a row for each actual class, in sorted order.
    Of two classes, the positive one is the second unless another is named, as elsewhere in scikit-learn.

    Attributes:
        classes_: The labels, sorted.
        feature_importances_: For each column of X, its share of the importance that `inspect` ranks by.
        model_: The `dnb.Model` that makes the predictions.

    Example:
        >>> dnb.BayesClassifier("nb").fit([["sun"], ["sun"], ["rain"]], [1, 1, 0]).predict([["sun"]])
        array([1])
    """

    structure: Structure = "auto"
    class_prior: Prior = field(default=None, kw_only=True)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model, in place of any earlier one.

        Args:
            X: The rows, as a table or an array.
            y: Each row's label.
            sample_weight: Each row's weight, or None for 1.

        Returns:
            The classifier.
        """
        y = _labels(y)
        self.classes_, self._waiting = np.sort(y.distinct), list[pa.Table]()
        self._keep(self._train(self._rows(X, y, sample_weight, reset=True)))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add more rows to the model's counts, and return the classifier.

        The first rows that hold two classes fix the bins, edges and weights. If the first call lacks a class, name
        them all in `classes`.
        """
        y, first = _labels(y), not hasattr(self, "classes_")
        if first:
            self.classes_, self._waiting = np.unique(y.distinct if classes is None else classes), []
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise DnbError(f"`classes` is not the same as on the first call: {listing(self.classes_.tolist())}.")
        rows = self._rows(X, y, sample_weight, reset=first)
        if hasattr(self, "model_"):
            weighted = replace(self._counted, facts=replace(self._counted.facts, target=self._target))
            self._keep(Model(weighted).update(rows))
            return self
        self._waiting.append(rows)
        if len((rows := pa.concat_tables(self._waiting, promote_options="permissive"))[self._target.name].unique()) > 1:
            self._keep(self._train(rows))
            self._waiting = []
        return self

    def predict_proba(self, X: Any) -> Any:
        """An array of probabilities, with a row for each of X and a column for each of `classes_`.

        It is an array even for a pandas table, since scikit-learn's scorers index it.
        """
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
        """The class of each row of X. For pandas that is a Series, with the same index."""
        check_is_fitted(self, "model_")
        places = pc.index_in(self.model_.predict(self._table(X, reset=False)), self.model_.fitted.classes)
        labels = self.classes_[self._met][places.to_numpy()]
        return pd.Series(labels, X.index, name="prediction") if isinstance(X, pd.DataFrame) else labels

    @property
    def feature_importances_(self) -> Any:
        """Each input column's share of the importance. They are all 0 only if the model makes no use of any."""
        check_is_fitted(self, "model_")
        by_name = column_importances(self.model_.fitted)
        importances = np.array([by_name.get(name, 0.0) for name in self._names])
        return importances / (importances.sum() or 1)

    @classmethod
    def mlflow_options(cls) -> dict[str, Any]:
        """The arguments that `mlflow.sklearn.log_model` and `save_model` need for this class. See docs/tools.md."""
        from dnb.export.mlflow import check_installed

        check_installed("skops")
        from dnb.export.mlflow.environment import sklearn_options

        return sklearn_options(cls)

    def __getstate__(self) -> dict[str, Any]:
        """Plain data only, since skops, with which MLflow saves an estimator, cannot save Arrow's arrays."""
        state = dict(super().__getstate__())
        return state | {name: packing.pack(state[name]) for name, packing in _PACKED.items() if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        unpacked = {name: packing.unpack(state[name]) for name, packing in _PACKED.items() if name in state}
        super().__setstate__(state | unpacked)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _train(self, rows: pa.Table) -> Model:
        options = {name: one for name, one in given(self).items() if name not in ("threshold", "costs", "class_prior")}
        label, weight = self._target.columns
        for name, about in schema(BayesClassifier).items():
            if about.metavar == "COL" and name in options:
                options[name] = self._chosen(options[name]) if about.type == Names else self._name(options[name])
        marked = self._categoricals - {*options.get("numeric", ()), *options.get("text", ())}
        options["categorical"] = [*options.get("categorical", ()), label, *sorted(marked)]
        if (rows[weight].to_numpy() != 1).any():
            options["sample_weight"] = weight
        else:
            options["ignore"] = [*options.get("ignore", ()), weight]
        met = rows[label].filter(rows[weight].to_numpy() > 0).unique()
        if self.positive is not None:
            options["positive"] = class_index(pa.array(self.classes_.tolist()), self.positive, "positive")
        elif len(self.classes_) == len(met) == 2:
            options["positive"] = 1
        return train(rows, label, **options)

    def _keep(self, counted: Model) -> None:
        """From a model whose labels are places in `classes_`, make `model_`, with the real ones and the decision."""
        self._counted, self._met = counted.fitted, counted.classes
        met, count = self._met, len(self.classes_)
        for name, shape in (("class_prior", (count,)), ("costs", (count, count))):
            if getattr(self, name) is not None and np.shape(getattr(self, name)) != shape:
                raise DnbError(f"`{name}` needs the shape {shape}, for the classes {listing(self.classes_.tolist())}.")
        prior = None if self.class_prior is None else (shares := np.asarray(self.class_prior)[met]) / shares.sum()
        costs = None if self.costs is None else np.asarray(self.costs, float)[np.ix_(met, met)]
        labels, counts = pa.array(self.classes_[met].tolist()), self._counted.counts
        own = {name: one for name, one in self._counted.facts.options.items() if name not in _INTERNAL_OPTIONS}
        for name in own.keys() & {"ignore", "categorical"}:
            own[name] = [column for column in own[name] if column not in self._target.columns]
        facts = replace(self._counted.facts, target=Target(self._target.name), inputs=(), options=own)
        counts = replace(counts, classes=replace(counts.classes, labels=labels))
        named = Model(replace(self._counted, classes=labels, counts=counts, facts=facts))
        with spelling_options(lambda name, value: as_keyword("class_prior" if name == "prior" else name, value)):
            self.model_ = named.deciding(self.threshold, costs, prior)

    def _rows(self, X: Any, y: "_Labels", weights: Any, *, reset: bool) -> pa.Table:
        table = self._table(X, reset=reset)
        values = np.ones(len(y.places)) if weights is None else check_array(weights, ensure_2d=False, dtype=float)
        check_consistent_length(np.empty(len(table)), y.places, weights := column_or_1d(values))
        if not weights.any():
            raise DnbError("The sample weights are all zero. At least one weight must be a non-zero number.")
        if not np.isin(y.distinct, self.classes_).all():
            raise DnbError("y has a label that is not in `classes`. Name every class on the first call.")
        labels = np.searchsorted(self.classes_, y.distinct)[y.places]
        return table.append_column(self._target.name, [labels]).append_column(self._target.weight, [weights])

    def _table(self, X: Any, *, reset: bool) -> pa.Table:
        if hasattr(X := collected(from_records(X)), "columns"):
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

    @property
    def _target(self) -> Target:
        return Target(unused_name("y", self._names), unused_name("weight", self._names))

    def _chosen(self, columns: Any) -> list[str]:
        values = np.ravel(np.array(columns, object)).tolist()
        is_mask = all(isinstance(one, bool | np.bool_) for one in values)
        return list(map(self._name, np.flatnonzero(values) if is_mask else values))

    def _name(self, column: Any) -> str:
        return self._names[column] if isinstance(column, int | np.integer) else str(column)


BayesClassifier.__doc__ = with_parameters_documented(BayesClassifier.__doc__, BayesClassifier)


class _Packing(NamedTuple):
    """How an attribute becomes bytes, and comes back."""

    pack: Callable[[Any], bytes]
    unpack: Callable[[bytes], Any]


def _tables_to_bytes(tables: list[pa.Table]) -> bytes:
    if not tables:
        return b""
    rows, sink = pa.concat_tables(tables, promote_options="permissive"), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue())


_fitted_from_bytes = partial(model_from_bytes, name="in the estimator")
_PACKED = {
    "model_": _Packing(lambda model: model_to_bytes(model.fitted), lambda packed: Model(_fitted_from_bytes(packed))),
    "_counted": _Packing(model_to_bytes, _fitted_from_bytes),
    "_waiting": _Packing(_tables_to_bytes, lambda packed: [pa.ipc.open_stream(packed).read_all()] if packed else []),
}


class _Labels(NamedTuple):
    """Labels that have been hashed once, since sorting a million strings takes longer than training on them."""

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

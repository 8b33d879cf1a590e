"""The same work in other tools, on every core. Those that can take long give up at the time `until`."""

import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, takewhile
from math import inf
from pathlib import Path
from typing import TypeVar

import duckdb
import lightgbm
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn import metrics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import KFold
from sklearn.naive_bayes import CategoricalNB, MultinomialNB

from benchmarks.rows import CORES, Csv, Part, Rows, located
from benchmarks.workloads import LABEL, Table

MOST_ROUNDS = 2000
PATIENCE = 50
_QUERIES_AT_ONCE = 32
_BINS = 32
_MOST_VALUES = 100_000
_EXPLAINED_AT_ONCE = 500

_Step = TypeVar("_Step")


def polars_counts(rows: Rows, groups: Sequence[Sequence[str]], until: float = inf) -> None:
    """The class counts of each group of columns, and no model.

    Floats are truncated to integers. That is the cheapest binning there is: it takes no pass to find
    cuts, and on the generated tables it gives about 50 bins.
    """

    def count(frame: pl.LazyFrame) -> None:
        frame = frame.with_columns(pl.col(pl.Float64).cast(pl.Int32, strict=False))
        for at in _in_time(range(0, len(groups), _QUERIES_AT_ONCE), until):
            queries = [frame.group_by(*group, LABEL).len() for group in groups[at : at + _QUERIES_AT_ONCE]]
            pl.collect_all(queries, engine="streaming")

    rows.each_frame(count)


def polars_ingest(rows: Csv, out: Path) -> None:
    pl.scan_csv(rows.path).sink_parquet(out / "rows.parquet", compression="zstd", mkdir=True)


def multinomial_nb(rows: Rows, column: str) -> None:
    table = rows.table(as_text=True)
    MultinomialNB().fit(CountVectorizer().fit_transform(table[column].to_pylist()), table[LABEL].to_pylist())


def duckdb_pair_counts(table: Table) -> list[pa.Table]:
    """The pair tables of TAN, and no model: one query a pair.

    Querying the files is faster than loading them first, whether as strings or as enums.
    """
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline) as db:
        db.execute("SET parquet_metadata_cache = true")
        db.read_parquet([str(file) for file in table.files]).create_view("input")
        return [
            db.sql(f'SELECT "{a}", "{b}", "{LABEL}", count(*) FROM input GROUP BY ALL').to_arrow_table()
            for a, b in combinations(table.features, 2)
        ]


class SklearnNB:
    """CategoricalNB on codes taken from Arrow dictionaries, so that no string reaches Python, and on quantile bins."""

    def __init__(self, table: Table) -> None:
        """Fit on the first file: scoring costs the same however many rows were counted."""
        self.features = table.features
        rows = pq.read_table(table.files[0], read_dictionary=table.schema.names).combine_chunks().to_batches()[0]
        self.known = {
            name: cells.dictionary[:_MOST_VALUES]
            if isinstance(cells, pa.DictionaryArray)
            else np.unique(np.nanquantile(cells.to_numpy(zero_copy_only=False), np.linspace(0, 1, _BINS)))
            for name, cells in zip(rows.column_names, rows.columns, strict=True)
        }
        self.model = self._fitted(self._matrix(rows), self._codes(rows, LABEL))

    def score(self, rows: Rows, out: str | Path | None, until: float = inf) -> None:
        """Read, `predict_proba` and, given a folder, write: a part at a time on each core."""

        def score_part(part: Part) -> None:
            scores = list(map(self._predict, _in_time(part, until)))
            if scores and out is not None:
                filesystem, path = located(f"{out}/{uuid.uuid4().hex}.parquet")
                pq.write_table(
                    pa.Table.from_batches(scores), path, filesystem=filesystem, use_dictionary=["prediction"]
                )

        rows.each_part(score_part)

    def evaluate(self, rows: Rows, until: float = inf) -> None:
        def predict(part: Part) -> list[tuple[np.ndarray, np.ndarray]]:
            return [
                (self._codes(one, LABEL), self.model.predict_proba(self._matrix(one))) for one in _in_time(part, until)
            ]

        self._measure([pair for part in rows.each_part(predict) for pair in part], until)

    def cross_validate(self, rows: Rows, folds: int, until: float = inf) -> None:
        parts = rows.each_part(lambda part: [(self._matrix(batch), self._codes(batch, LABEL)) for batch in part])
        matrix, labels = map(np.concatenate, zip(*(pair for part in parts for pair in part), strict=True))
        splits = _in_time(KFold(folds, shuffle=True, random_state=0).split(labels), until)
        self._measure(
            [
                (labels[test], self._fitted(matrix[train], labels[train]).predict_proba(matrix[test]))
                for train, test in splits
            ],
            until,
        )

    def _measure(self, predictions: list[tuple[np.ndarray, np.ndarray]], until: float) -> None:
        """Four of the metrics that dnb gives."""
        if time.time() < until:
            labels, proba = map(np.concatenate, zip(*predictions, strict=True))
            metrics.confusion_matrix(labels, proba.argmax(axis=1))
            metrics.log_loss(labels, proba)
            for label in _in_time(range(proba.shape[1] == 2, proba.shape[1]), until):
                metrics.roc_auc_score(labels == label, proba[:, label])
                metrics.average_precision_score(labels == label, proba[:, label])

    def _fitted(self, matrix: np.ndarray, labels: np.ndarray) -> CategoricalNB:
        """With one spare category a column, for nulls and for the values that the first file lacks."""
        return CategoricalNB(min_categories=[len(self.known[name]) + 1 for name in self.features]).fit(matrix, labels)

    def _predict(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        labels = self.known[LABEL]
        proba = self.model.predict_proba(self._matrix(batch))
        prediction = pa.DictionaryArray.from_arrays(proba.argmax(axis=1).astype(np.int32), labels)
        columns = {f"proba_{label}": column for label, column in zip(labels, proba.T, strict=True)}
        return pa.record_batch({"prediction": prediction, **columns})

    def _matrix(self, batch: pa.RecordBatch) -> np.ndarray:
        """Column-major, because CategoricalNB works through a column at a time."""
        return np.array([self._codes(batch, name) for name in self.features]).T

    def _codes(self, batch: pa.RecordBatch, name: str) -> np.ndarray:
        column, known = batch[name], self.known[name]
        if not isinstance(column, pa.DictionaryArray):
            return np.searchsorted(known, column.to_numpy(zero_copy_only=False))
        recode = pc.index_in(column.dictionary.cast(pa.string()), known).fill_null(len(known)).to_numpy()
        indices = column.indices.fill_null(len(recode)) if column.null_count else column.indices
        return np.append(recode, len(known)).astype(np.intp).take(indices.to_numpy())


class LightGbm:
    """LightGBM's defaults with `lambda_l2=1`. Strings are its own categorical features."""

    def __init__(self, rows: pa.Table, leaves: int = 31, rising: Sequence[str] = ()) -> None:
        self.rising = rising
        self.leaves, self.features = leaves, [name for name in rows.column_names if name != LABEL]
        self.vocabulary = {
            field.name: pa.concat_arrays([_distinct(chunk) for chunk in rows[field.name].chunks]).unique().sort()
            for field in rows.schema
            if field.type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(field.type)
        }
        self.matrix, self.labels = self._matrix(rows), self._numbers(rows, LABEL)

    def fit(self, rounds: int, until: float = inf) -> None:
        def give_up(state: lightgbm.callback.CallbackEnv) -> None:
            if time.time() > until:
                raise lightgbm.EarlyStopException(state.iteration, [])

        self.booster = self._train(self._dataset(slice(None)), rounds, callbacks=[give_up])

    def explain(self, rows: Rows, until: float = inf) -> None:
        """Each column's contribution to each row, which is not yet its top reasons, nor written anywhere."""
        matrix = self._matrix(rows.table())
        for at in _in_time(range(0, len(matrix), _EXPLAINED_AT_ONCE), until):
            self.booster.predict(matrix[at : at + _EXPLAINED_AT_ONCE], pred_contrib=True)

    def best_rounds(self, held_out: np.ndarray) -> int:
        """The rounds chosen by early stopping on the rows of a mask."""
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        rest = self._dataset(~held_out)
        validation = rest.create_valid(self.matrix[held_out], self.labels[held_out])
        return self._train(rest, MOST_ROUNDS, valid_sets=[validation], callbacks=[stop]).best_iteration

    def fit_stopping_early(self) -> "LightGbm":
        """Choose the rounds on the last tenth of the rows, then fit on them all."""
        self.fit(self.best_rounds(np.arange(len(self.labels)) >= len(self.labels) * 9 // 10))
        return self

    def predict(self, rows: pa.Table) -> np.ndarray:
        return self.booster.predict(self._matrix(rows))

    def log_loss(self, rows: pa.Table) -> float:
        return float(
            metrics.log_loss(self._numbers(rows, LABEL), self.predict(rows), labels=range(len(self.vocabulary[LABEL])))
        )

    def _train(self, rows: lightgbm.Dataset, rounds: int, **options: object) -> lightgbm.Booster:
        classes = len(self.vocabulary[LABEL])
        settings = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
        settings |= {"lambda_l2": 1, "num_leaves": self.leaves, "num_threads": CORES, "verbose": -1}
        if self.rising:
            settings["monotone_constraints"] = [int(name in self.rising) for name in self.features]
        return lightgbm.train(settings, rows, rounds, **options)

    def _dataset(self, rows: np.ndarray | slice) -> lightgbm.Dataset:
        categorical = [at for at, name in enumerate(self.features) if name in self.vocabulary]
        return lightgbm.Dataset(self.matrix[rows], self.labels[rows], categorical_feature=categorical)

    def _matrix(self, rows: pa.Table) -> np.ndarray:
        matrix = np.empty((len(rows), len(self.features)), np.float32, order="F")
        for at, name in enumerate(self.features):
            matrix[:, at] = self._numbers(rows, name)
        return matrix

    def _numbers(self, rows: pa.Table, name: str) -> np.ndarray:
        """A missing or unknown value is NaN."""
        if name not in self.vocabulary:
            return rows[name].to_numpy()
        chunks = pc.dictionary_encode(rows[name]).chunks
        codes = [
            pc.index_in(chunk.dictionary.cast(pa.string()), self.vocabulary[name]).take(chunk.indices)
            for chunk in chunks
        ]
        return pa.chunked_array(codes).to_numpy()


def _distinct(strings: pa.Array) -> pa.Array:
    return pc.dictionary_encode(strings).dictionary.cast(pa.string())


def _in_time(steps: Iterable[_Step], until: float) -> Iterator[_Step]:
    return takewhile(lambda _: time.time() < until, steps)

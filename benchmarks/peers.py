"""The same work in other tools, each from Parquet and on every core."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import log_loss
from sklearn.naive_bayes import CategoricalNB

from benchmarks.workloads import LABEL, Table

BATCH_ROWS = 65_536
MOST_ROUNDS = 2000
PATIENCE = 50


def decode(table: Table) -> None:
    """The floor: decode every column, strings as dictionary indices, and do nothing with them."""

    def drain(file: Path) -> None:
        for _ in _batches(file):
            pass

    _each_file(table, drain)


def polars_counts(table: Table) -> list[pl.DataFrame]:
    """The count tables of naive Bayes, and no model.

    Floats are truncated to integers. That is the cheapest binning there is: it takes no pass to find
    cuts, and on these tables it gives about 50 bins.
    """
    rows = pl.scan_parquet(table.files).with_columns(pl.col(pl.Float64).cast(pl.Int32))
    queries = [rows.group_by(feature, LABEL).len() for feature in table.features]
    return pl.collect_all(queries, engine="streaming")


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


class SklearnScorer:
    """CategoricalNB on codes taken from Arrow dictionaries, so that no string reaches Python."""

    def __init__(self, table: Table) -> None:
        """Fit on the first file: scoring costs the same however many rows were counted."""
        self.features = table.features
        columns = [*self.features, LABEL]
        rows = pq.read_table(table.files[0], read_dictionary=columns).combine_chunks().to_batches()[0]
        self.vocabulary = {name: rows[name].dictionary for name in columns}
        # One spare category a column, for the values that the first file lacks.
        self.model = CategoricalNB(min_categories=[len(self.vocabulary[name]) + 1 for name in self.features])
        self.model.fit(self._matrix(rows), self._codes(rows, LABEL))

    def score(self, table: Table, out: Path) -> None:
        """Read, `predict_proba` and write, a file at a time on each core."""

        def score_file(file: Path) -> None:
            scores = pa.Table.from_batches(map(self._predict, _batches(file, self.features)))
            pq.write_table(scores, out / file.name, use_dictionary=["prediction"])

        out.mkdir(exist_ok=True)
        _each_file(table, score_file)

    def _predict(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        labels = self.vocabulary[LABEL]
        proba = self.model.predict_proba(self._matrix(batch))
        prediction = pa.DictionaryArray.from_arrays(proba.argmax(axis=1).astype(np.int32), labels)
        columns = {f"proba_{label}": column for label, column in zip(labels, proba.T, strict=True)}
        return pa.record_batch({"prediction": prediction, **columns})

    def _matrix(self, batch: pa.RecordBatch) -> np.ndarray:
        """Column-major, because CategoricalNB works through a column at a time."""
        return np.array([self._codes(batch, name) for name in self.features]).T

    def _codes(self, batch: pa.RecordBatch, name: str) -> np.ndarray:
        column, known = batch[name], self.vocabulary[name]
        recode = pc.index_in(column.dictionary, known).fill_null(len(known))
        return recode.to_numpy().astype(np.intp).take(column.indices.to_numpy())


class LightGbm:
    """LightGBM's defaults with `lambda_l2=1`, for two classes. Strings are its own categorical features."""

    def __init__(self, rows: pa.Table) -> None:
        self.features = [name for name in rows.column_names if name != LABEL]
        self.vocabulary = {
            field.name: pc.unique(rows[field.name]).cast(pa.string()).drop_null().sort()
            for field in rows.schema
            if pa.types.is_string(field.type) or pa.types.is_dictionary(field.type)
        }
        self.matrix, self.labels = self._matrix(rows), self._numbers(rows, LABEL)

    @classmethod
    def read(cls, table: Table) -> "LightGbm":
        return cls(pq.read_table(table.files, read_dictionary=table.schema.names))

    def fit(self, rounds: int) -> None:
        self.booster = self._train(self._dataset(slice(None)), rounds)

    def best_rounds(self, held_out: np.ndarray) -> int:
        """The rounds chosen by early stopping on the rows of a mask."""
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        rest = self._dataset(~held_out)
        validation = rest.create_valid(self.matrix[held_out], self.labels[held_out])
        return self._train(rest, MOST_ROUNDS, valid_sets=[validation], callbacks=[stop]).best_iteration

    def log_loss(self, rows: pa.Table) -> float:
        return float(log_loss(self._numbers(rows, LABEL), self.booster.predict(self._matrix(rows)), labels=[0, 1]))

    def _train(self, rows: lightgbm.Dataset, rounds: int, **options: object) -> lightgbm.Booster:
        settings = {"objective": "binary", "lambda_l2": 1, "num_threads": os.cpu_count(), "verbose": -1}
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
        codes = [pc.index_in(chunk.dictionary, self.vocabulary[name]).take(chunk.indices) for chunk in chunks]
        return pa.chunked_array(codes).to_numpy()


def _batches(file: Path, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(file, read_dictionary=columns or pq.read_schema(file).names) as reader:
        yield from reader.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)


def _each_file(table: Table, work: Callable[[Path], None]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(work, table.files))

"""A small summary of one period's rows, which merges: a sample of each class, and a sample of hashes."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.column_stats import only_numbers
from dnb.counting.hashing import Hashes, value_hashes
from dnb.dataset.arrays import epoch_seconds, numbers, same_kind
from dnb.dataset.periods import DAY, HOUR
from dnb.jit import Floats, Integers

Way = Literal["number", "category", "length", "hour"]
Features = Mapping[str, Way]
"""The columns that are sampled, and what is taken of each."""

UNLABELLED = ""
HASHES = 1024  # that are sampled of the rows, and of each column that could be a key
ROW, LABELLED_ROW, FIRST_KEY = range(3)  # what a hash is of: a row, a row with its label, or one of the keys
_ROWS = 128, 1024  # the fewest and the most in a sample
_CELLS = 1 << 16
_LEAST_CLASS_ROWS = 8
_SOURCE_BITS = np.uint64(0xFF)


@dataclass(frozen=True, eq=False)
class Sketch:
    """A row is sampled if its random `draw` is under its class's rate, and a hash if it is small enough.

    The rates fall as rows are added, so sketches merge into the very sketch of all their rows.
    """

    class_rows: Mapping[str, int]  # of all the rows, `UNLABELLED` included
    labels: Integers  # of the sampled rows: positions in `class_rows`
    draws: np.ndarray
    cells: Floats  # (feature, row): NaN if missing, and for a category a hash
    hashes: Hashes  # distinct and ascending; the last byte says what was hashed
    copies: Integers  # of each hash

    @cached_property
    def rows(self) -> int:
        """How many rows it summarises."""
        return sum(self.class_rows.values())

    @property
    def weights(self) -> Floats:
        """How many rows each sampled row stands for."""
        sampled = np.maximum(np.bincount(self.labels, minlength=len(self.class_rows)), 1)
        return np.asarray((np.array(list(self.class_rows.values())) / sampled)[self.labels])

    @cached_property
    def sources(self) -> Integers:
        """What each hash is of."""
        return (self.hashes & _SOURCE_BITS).astype(np.int64)

    @classmethod
    def merged(cls, parts: Sequence["Sketch"]) -> "Sketch":
        """The sketch of all the parts' rows."""
        class_rows = dict(sorted(sum((Counter(part.class_rows) for part in parts), Counter[str]()).items()))
        place = {label: at for at, label in enumerate(class_rows)}
        labels = np.concatenate([np.array([place[one] for one in part.class_rows])[part.labels] for part in parts])
        draws, cells = np.concatenate([part.draws for part in parts]), np.hstack([part.cells for part in parts])
        kept = draws < sampling_rates(np.array(list(class_rows.values())), len(class_rows), len(cells))[labels]
        hashes, inverse = np.unique(np.concatenate([part.hashes for part in parts]), return_inverse=True)
        copies = np.bincount(inverse, np.concatenate([part.copies for part in parts])).astype(np.int64)
        small = is_sampled(hashes, sum(class_rows.values()))
        return cls(class_rows, labels[kept], draws[kept], cells[:, kept], hashes[small], copies[small])


def sample_size(features: int) -> int:
    """About how many rows a sample has."""
    return int(np.clip(_CELLS // max(features, 1), *_ROWS))


def sampling_rates(class_rows: Integers, classes: Integers | int, features: int) -> Floats:
    """The rates that give each class an equal part of a sample."""
    return np.asarray(np.maximum(sample_size(features) / classes, _LEAST_CLASS_ROWS) / class_rows)


def is_sampled(hashes: Hashes, rows: Integers | int) -> np.ndarray:
    """Which hashes are sampled, in periods of so many rows. Copies come together."""
    return np.asarray(hashes >> np.uint64(32) < HASHES * 2**32 / rows)


def marked(hashes: Hashes, source: int) -> Hashes:
    """Hashes that say what they are of."""
    return hashes & ~_SOURCE_BITS | np.uint64(source)


def with_labels(hashes: Hashes, labels: Hashes) -> Hashes:
    """Hashes of rows with their labels, which are sampled just when those of the rows are."""
    return hashes ^ labels >> np.uint64(32)


def feature_cells(name: str, way: Way, column: pa.Array) -> Floats:
    """Some cells of a column, as a sketch holds them."""
    with same_kind(name) if way != "number" else only_numbers(name):
        if way == "category":
            hashes = value_hashes(column)
            return np.where(hashes, hashes >> np.uint64(40), np.nan)
        if way == "hour":
            return np.asarray(epoch_seconds(column, name) % DAY // HOUR)
        return numbers(_lengths(column) if way == "length" else column)


def _lengths(cells: pa.Array) -> pa.Array:
    """The lengths of texts or lists. They show a feed that is blank or cut short, for less work than words."""
    if isinstance(cells, pa.DictionaryArray):
        return _lengths(cells.dictionary).take(cells.indices)
    return pc.list_value_length(cells) if pa.types.is_nested(cells.type) else pc.binary_length(cells.cast(pa.binary()))


_ARRAYS = {
    "labels": pa.int16(),
    "draws": pa.float32(),
    "cells": pa.float64(),
    "hashes": pa.uint64(),
    "copies": pa.int64(),
}
_SCHEMA = pa.schema({"about": pa.string(), **{name: pa.list_(type_) for name, type_ in _ARRAYS.items()}})


def sketches_to_bytes(sketches: Mapping[float | None, Sketch]) -> bytes:
    """Sketches by period, as an Arrow stream with a row for each."""
    rows: list[dict[str, Any]] = [
        {"about": json.dumps([period, one.class_rows, len(one.cells)])}
        | {name: getattr(one, name).ravel().astype(type_.to_pandas_dtype()) for name, type_ in _ARRAYS.items()}
        for period, one in sketches.items()
    ]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, _SCHEMA, options=pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)) as out:
        for row in rows:
            out.write(pa.RecordBatch.from_pylist([row], _SCHEMA))
    return bytes(sink.getvalue())


def sketches_from_bytes(content: bytes) -> Iterable[tuple[float | None, Sketch]]:
    """Read what `sketches_to_bytes` wrote."""
    for row in pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False)):
        period, class_rows, features = json.loads(row["about"][0].as_py())
        arrays = {name: row[name].values.to_numpy() for name in _ARRAYS}
        yield period, Sketch(class_rows, **arrays | {"cells": arrays["cells"].reshape(features, len(arrays["draws"]))})

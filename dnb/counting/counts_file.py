"""Counts as bytes, in a model file and in a pipeline's store alike.

They are a SHA-256 checksum, then a compressed Arrow stream of one row, whose every cell is an array.
"""

import hashlib
import json
from collections.abc import Callable
from math import prod

import numpy as np
import pyarrow as pa

from dnb.counting.counts import Counts
from dnb.counting.labels import ClassCounts
from dnb.counting.tables import ContingencyTable
from dnb.counting.views import View

_CHECKSUM_BYTES = 32


def counts_to_bytes(counts: Counts) -> bytes:
    """Serialise counts. Arrays of one kind lie end to end, since a model may have thousands."""
    classes, tables = counts.classes, counts.tables.values()
    index = {
        "rows": [classes.rows, classes.unlabelled, classes.weightless],
        "columns": [(column, len(own)) for column, own in counts.columns.items()],
        "views": [(view.column, view.size, view.others, len(view.codes)) for view in counts.views],
        "tables": [(axes, len(table.cells)) for axes, table in counts.tables.items()],
    }
    exact = np.concatenate([classes.weights, *counts.columns.values(), *(one.counts for one in tables)], axis=None)
    with np.errstate(over="ignore"):
        narrow = exact.astype(np.float32)
    integers = np.concatenate([*(view.codes for view in counts.views), *(table.cells for table in tables)])
    arrays = {
        "index": pa.array([json.dumps(index)]),
        "classes": classes.labels,
        "counts": narrow if np.array_equal(narrow, exact) else exact,
        "steps": np.diff(integers, prepend=0),  # Ascending codes and cells compress far better as differences.
        **{str(column): values for column, values in counts.vocabularies.items()},
    }
    row = pa.table({key: pa.LargeListArray.from_arrays([0, len(array)], array) for key, array in arrays.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, row.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as out:
        out.write(row)
    body: bytes = sink.getvalue().to_pybytes()
    return hashlib.sha256(body).digest() + body


def counts_from_bytes(content: bytes) -> Counts:
    """Read what `counts_to_bytes` wrote. Raises `ValueError` if it is damaged."""
    checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if hashlib.sha256(body).digest() != checksum:
        raise ValueError("its counts fail their checksum")
    row = pa.ipc.open_stream(body).read_next_batch()
    row.validate(full=True)
    arrays = {name: row[name].values for name in row.column_names}
    index, labels = json.loads(arrays.pop("index")[0].as_py()), arrays.pop("classes")
    counts = _reader(arrays.pop("counts").to_numpy().astype(np.float64))
    integers = _reader(np.cumsum(arrays.pop("steps").to_numpy(), dtype=np.int64))

    classes = ClassCounts(labels, counts(len(labels)), *index["rows"])
    columns = {column: counts(size, len(labels)) for column, size in index["columns"]}
    views = [View(column, integers(length), size, others) for column, size, others, length in index["views"]]
    tables = {
        tuple(axes): ContingencyTable(
            tuple(views[at].size + 1 for at in axes), integers(size), counts(size, len(labels))
        )
        for axes, size in index["tables"]
    }
    return Counts(classes, {int(column): values for column, values in arrays.items()}, columns, views, tables)


def _reader(flat: np.ndarray) -> Callable[..., np.ndarray]:
    """A function that gives the next values of an array, in the shape that it is called with."""

    def read(*shape: int) -> np.ndarray:
        nonlocal flat
        values, flat = flat[: prod(shape)], flat[prod(shape) :]
        return values.reshape(shape)

    return read

"""Counts as bytes: a SHA-256 checksum, then a compressed Arrow stream of one row, whose every cell is an array."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dnb.counting.groups import GroupCounts
from dnb.counting.jit import Floats
from dnb.network.columns import Column, Vocabulary
from dnb.network.recount import Counts, Layout, is_open

_CHECKSUM_BYTES = 32


def to_bytes(counts: Counts) -> bytes:
    """A file's content."""
    lengths = np.array([len(table.cells) for table in counts.tables], np.int64)
    cells = np.concatenate([lengths[:0], *(table.cells for table in counts.tables)])
    arrays = {
        "classes": counts.classes,
        "class_counts": counts.class_counts,
        "tallies": counts.tallies,
        "column_counts": np.concatenate([column.counts.ravel() for column in counts.columns]),
        "lengths": lengths,
        "steps": np.diff(cells, prepend=0),  # Ascending cells compress far better as differences.
        "table_counts": _narrow(np.concatenate([np.zeros(0), *(table.counts.ravel() for table in counts.tables)])),
    }
    for at, column in enumerate(counts.columns):
        if isinstance(column.coding, Vocabulary) and is_open(column):
            arrays[str(at)] = column.coding.values
    row = pa.table({key: pa.LargeListArray.from_arrays([0, len(array)], array) for key, array in arrays.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, row.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as out:
        out.write(row)
    body: bytes = sink.getvalue().to_pybytes()
    return hashlib.sha256(body).digest() + body


def from_bytes(content: bytes, layout: Layout) -> Counts | None:
    """The counts that `layout` made; None if the content is damaged."""
    checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if hashlib.sha256(body).digest() != checksum:
        return None
    row = pa.ipc.open_stream(body).read_next_batch()
    arrays = {name: row[name].values for name in row.column_names}
    columns = tuple(_columns(arrays, layout))
    tables = tuple(_tables(arrays, layout, [feature.size for feature in layout.features(columns)]))
    return Counts(arrays["classes"], arrays["class_counts"].to_numpy(), arrays["tallies"].to_numpy(), columns, tables)


def _narrow(counts: Floats) -> np.ndarray:
    narrow = counts.astype(np.float32)
    return narrow if np.array_equal(narrow, counts) else counts


def _columns(arrays: Mapping[str, pa.Array], layout: Layout) -> Iterator[Column]:
    rest, class_count = arrays["column_counts"].to_numpy(), len(arrays["classes"])
    for at, column in enumerate(layout.template.columns):
        coding = Vocabulary(arrays[str(at)], False) if is_open(column) else column.coding
        counts, rest = np.split(rest, [(coding.size + 1) * class_count])
        yield replace(column, coding=coding, counts=counts.reshape(coding.size + 1, class_count))


def _tables(arrays: Mapping[str, pa.Array], layout: Layout, sizes: list[int]) -> Iterator[GroupCounts]:
    cells, ends = np.cumsum(arrays["steps"].to_numpy()), np.cumsum(arrays["lengths"].to_numpy())
    counts = arrays["table_counts"].to_numpy().astype(np.float64).reshape(len(cells), len(arrays["classes"]))
    for group, start, end in zip(layout.groups, [0, *ends], ends, strict=False):
        yield GroupCounts(tuple(sizes[feature] + 1 for feature in group), cells[start:end], counts[start:end])

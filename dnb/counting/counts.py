"""All the counts behind a model. They are keyed by value, so those of any rows can be added up later.

As bytes, in a model file and in a store alike, they are a SHA-256 checksum and then a compressed Arrow stream of one
row, whose every cell is an array.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import prod

import numpy as np
import pyarrow as pa

from dnb.counting.labels import ClassCounts, Target, add_rows, over_classes, relabelled
from dnb.counting.tables import ContingencyTable, check_size
from dnb.counting.views import Axes, View
from dnb.dataset.arrays import positions_in, union
from dnb.jit import Floats, Integers

_CHECKSUM_BYTES = 32


@dataclass(frozen=True, eq=False)
class Counts:
    """Class counts of some rows: overall, for single columns, and for tables of views.

    Each `Counts` has its own classes and vocabularies. Merging renumbers the codes, so new values and classes need no
    special care. Bins, words and pooled vocabularies are closed: their codes are the same everywhere.
    """

    classes: ClassCounts
    vocabularies: Mapping[int, pa.Array]  # the sorted values of each column in which a new value gets a new code
    columns: Mapping[int, Floats]  # (code, class), the last code for missing cells
    views: Sequence[View]
    tables: Mapping[Axes, ContingencyTable] = field(default_factory=dict)

    @cached_property
    def sizes(self) -> list[int]:
        """The size of each view."""
        return [view.size for view in self.views]

    def of_view(self, index: int) -> Floats:
        """A view's counts (code, class), the last code for unknown."""
        view = self.views[index]
        counts = np.zeros((view.size + 1, len(self.classes.labels)))
        add_rows(self.columns[view.column], view.codes[:-1], counts)
        return counts

    def table(self, axes: Axes) -> ContingencyTable:
        """The table of one view, of views that were counted together, or of the first few of those."""
        if axes not in self._known:
            if len(axes) == 1:
                self._known[axes] = ContingencyTable.from_dense(self.of_view(axes[0])[:-1])
            else:
                longer = [one for one in self.tables if one[: len(axes)] == axes][-1]
                self._known[axes] = self.table(longer[: len(axes) + 1]).margin(range(len(axes)))
        return self._known[axes]

    @cached_property
    def _known(self) -> dict[Axes, ContingencyTable]:
        return dict(self.tables)

    def emptied(self, tables: Iterable[Axes]) -> "Counts":
        """Counts of no rows, with these tables. They say what a pass is to count, and are cheap to send to it."""
        no_cells = np.zeros(0, np.int64), np.zeros((0, 0))
        return replace(
            self,
            classes=ClassCounts.empty(self.classes.labels[:0]),
            columns={column: counts[:, :0] for column, counts in self.columns.items()},
            tables={axes: ContingencyTable(tuple(self.sizes[at] + 1 for at in axes), *no_cells) for axes in tables},
        )

    def views_over(self, vocabularies: Mapping[int, pa.Array]) -> list[View]:
        """The views, for other vocabularies."""
        codes = {column: codes_in(self.vocabularies[column], values)[:-1] for column, values in vocabularies.items()}
        return [view.over(codes[view.column]) if view.column in codes else view for view in self.views]

    def merge(self, target: Target, parts: Sequence["Counts"]) -> "Counts":
        """Add up some parts, in the views and tables of these counts. Values and classes with no count are dropped."""
        met = (part.classes.labels.filter(part.classes.weights > 0) for part in parts)
        labels, vocabularies = target.joined([self.classes.labels[:0], *met]), {}
        for at in self.vocabularies:
            met = (part.vocabularies[at].filter(over_classes(part.columns[at][:-1]) > 0) for part in parts)
            vocabularies[at] = union(list(met))[0].sort()
        views, classes = self.views_over(vocabularies), ClassCounts.merged([part.classes for part in parts], labels)
        parts, tables = [part._recoded(labels, vocabularies, views) for part in parts], {}
        for axes in self.tables:
            cells, counts = zip(*((part.tables[axes].cells, part.tables[axes].counts) for part in parts), strict=True)
            shape = parts[0].tables[axes].shape
            tables[axes] = ContingencyTable.summed(shape, np.concatenate(cells), np.vstack(counts))
        check_size(sum(table.counts.size for table in tables.values()))
        columns = {at: reduce(np.add, (part.columns[at] for part in parts)) for at in self.columns}
        return Counts(classes, vocabularies, columns, views, tables)

    def _recoded(self, labels: pa.Array, vocabularies: Mapping[int, pa.Array], views: Sequence[View]) -> "Counts":
        """The same counts by other codes, which leave the cells of a table in no order."""
        moves = {at: codes_in(values, self.vocabularies[at]) for at, values in vocabularies.items()}
        columns = {at: relabelled(counts, self.classes.labels, labels) for at, counts in self.columns.items()}
        for at, move in moves.items():
            moved = np.zeros((len(vocabularies[at]) + 2, len(labels)))  # The last row is for values that are dropped.
            moved[move] = columns[at]
            columns[at] = moved[:-1]
        used, tables = {at for axes in self.tables for at in axes}, {}
        recodes = {at: _recode(self.views[at], views[at], moves) for at in used}
        for axes, table in self.tables.items():
            shape = tuple(views[at].size + 1 for at in axes)
            counts = relabelled(table.counts, self.classes.labels, labels)
            tables[axes] = ContingencyTable(shape, table.renumbered([recodes[at] for at in axes], shape), counts)
        return Counts(self.classes, vocabularies, columns, views, tables)


def codes_in(known: pa.Array, values: pa.Array) -> Integers:
    """For each of some values and then for missing, the code that a vocabulary gives it, or the code for unseen."""
    if known.equals(values):
        return np.arange(len(known) + 1)
    return np.append(positions_in(known, values, len(known) + 1), len(known)).astype(np.int64)


def _recode(old: View, new: View, moves: Mapping[int, Integers]) -> Integers | None:
    """For each code of `old`, the code of `new` for the same cells, or None if nothing changes."""
    moved = new.codes[moves.get(old.column, slice(-1))]
    if old.size == new.size and np.array_equal(old.codes[:-1], moved):
        return None
    table, kept = np.full(old.size + 1, new.size), moved < new.size
    table[old.codes[:-1][kept]] = moved[kept]
    return table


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
    tables = {}
    for axes, size in index["tables"]:
        shape = tuple(views[at].size + 1 for at in axes)
        tables[tuple(axes)] = ContingencyTable(shape, integers(size), counts(size, len(labels)))
    return Counts(classes, {int(column): values for column, values in arrays.items()}, columns, views, tables)


def _reader(flat: np.ndarray) -> Callable[..., np.ndarray]:
    """A function that gives the next values of an array, in the shape that it is called with."""

    def read(*shape: int) -> np.ndarray:
        nonlocal flat
        values, flat = flat[: prod(shape)], flat[prod(shape) :]
        return values.reshape(shape)

    return read

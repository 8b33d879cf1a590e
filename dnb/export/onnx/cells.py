"""From entries to each row's cell in a group of tables, whose cells are numbered on from one table to the next.

Each entry picks a row of one matrix. With few columns, that row is the entry's share of the cell's number in every
table, and the shares only need adding up. With many, most shares would be 0, so it is the entry's code on each axis.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

import numpy as np
from onnx import TensorProto

from dnb.export.compact import CompactModel, Table
from dnb.export.onnx.entries import Entries
from dnb.export.onnx.graph import Graph
from dnb.jit import Integers

_SHARES_AN_AXIS = 8  # take about as long as picking one code and multiplying it by its stride
_FEW_SHARES = 4096  # take less time for one record than the nodes that would avoid them


class Cells:
    """The constants that find a row's cells. Bodies that use them share one copy."""

    def __init__(self, graph: Graph, model: CompactModel, entries: Entries, tables: Sequence[Table]) -> None:
        ends = np.cumsum([0, *(table.size for table in tables)])
        self.starts, self._dtype = ends[:-1], _exact_type(ends[-1])
        axes = defaultdict[int, list[int]](list)
        for at in sorted({at for table in tables for at in table.axes}):
            axes[model.axes[at].column].append(at)
        columns = [column for column in entries.spans if column in axes]
        kinds, codes = zip(*(_kinds(model, axes[column]) for column in columns), strict=True)

        width = max(map(len, axes.values()))
        places = {at: width * i + j for i, column in enumerate(columns) for j, at in enumerate(axes[column])}
        slots, strides = _slots(tables, places)
        self._slots: tuple[str, str, str] | None = None
        if len(columns) * len(tables) <= max(_SHARES_AN_AXIS * slots.size, _FEW_SHARES):
            weights = np.zeros((width * len(columns), len(tables)), np.int64)
            np.add.at(weights, (slots, np.arange(len(tables))[:, None]), strides)
            parts = [own @ weights[width * i :][: own.shape[1]] for i, own in enumerate(codes)]
            parts[0] += self.starts
            self.numbers_a_row = len(columns) * len(tables)
        else:
            parts = [np.pad(own, [(0, 0), (0, width - own.shape[1])]) for own in codes]
            factors, starts = strides[..., None].astype(self._dtype), self.starts.astype(self._dtype)
            self._slots = graph.constant(slots), graph.constant(factors), graph.constant(starts)
            self.numbers_a_row = max(slots.size, width * len(columns))
        self._picker = _Picker(graph, entries, columns, kinds, [part.astype(self._dtype) for part in parts])

    def find(self, graph: Graph, entries: str) -> str:
        """Add the nodes for the cells (row, table) of some entries."""
        picked = self._picker.pick(graph, entries)
        if self._slots is None:
            cells = self._total(graph, picked)
        else:
            slots, strides, starts = self._slots
            # With the rows last, Gather copies a run of numbers for each slot, and not just one.
            codes = graph.add("Gather", graph.add("Transpose", graph.add("Flatten", picked)), slots)
            within = self._total(graph, graph.add("Mul", codes, strides))
            cells = graph.add("Add", graph.add("Transpose", within), starts)
        return graph.add("Cast", cells, to=TensorProto.INT64)

    def _total(self, graph: Graph, parts: str) -> str:
        """The sum along the second axis. onnxruntime's ReduceSum rounds long integers, and its CumSum does not."""
        if self._dtype is np.int64:
            return graph.add("Gather", graph.add("CumSum", parts, np.array(1)), np.array(-1), axis=1)
        return graph.add("ReduceSum", parts, [1], keepdims=0)


class _Picker:
    """Picks a vector for each of some columns. Each has the `kinds` of its entries, and a vector for each kind."""

    def __init__(
        self,
        graph: Graph,
        entries: Entries,
        columns: Sequence[int],
        kinds: Sequence[Integers],
        vectors: Sequence[np.ndarray],
    ) -> None:
        self._subset: tuple[str, str] | None = None
        if len(columns) < len(entries.spans):
            shifts = _firsts(kinds) - [entries.spans[column].start for column in columns]
            self._subset = graph.constant(list(map(list(entries.spans).index, columns))), graph.constant(shifts)
        rows = np.concatenate([own + first for own, first in zip(kinds, _firsts(vectors), strict=True)])
        matrix = np.concatenate(vectors)
        # Going by kind takes one more node, which pays if many entries are alike.
        self._rows = graph.constant(rows.astype(np.int32)) if len(rows) > 2 * len(matrix) else None
        self._matrix = graph.constant(matrix if self._rows else matrix[rows])

    def pick(self, graph: Graph, entries: str) -> str:
        """Add the nodes for the vectors (row, column, item)."""
        if self._subset:
            places, shifts = self._subset
            entries = graph.add("Add", graph.add("Gather", entries, places, axis=1), shifts)
        return graph.add("Gather", self._matrix, graph.add("Gather", self._rows, entries) if self._rows else entries)


def _exact_type(size: int) -> type[np.number]:
    """The fastest type that can number so many cells."""
    return next((one for one in (np.float32, np.float64) if size <= 2 ** (np.finfo(one).nmant + 1)), np.int64)


def _firsts(parts: Sequence[np.ndarray]) -> Integers:
    return np.cumsum([0, *map(len, parts)])[:-1]


def _kinds(model: CompactModel, axes: Sequence[int]) -> tuple[Integers, Integers]:
    """The kind of each entry of a column, and the codes (kind, axis). No axis tells the entries of one kind apart."""
    codes, kinds = np.unique([model.axes[at].codes for at in axes], axis=1, return_inverse=True)
    return kinds.ravel(), codes.T


def _slots(tables: Sequence[Table], places: dict[int, int]) -> tuple[Integers, Integers]:
    """The place and the stride (table, slot) of each table's axes. A slot that a table does not need has stride 0."""
    slots, strides = np.zeros((2, len(tables), max(len(table.axes) for table in tables)), np.int64)
    for number, table in enumerate(tables):
        for slot, at in enumerate(table.axes):
            slots[number, slot], strides[number, slot] = places[at], prod(table.shape[slot + 1 :])
    return slots, strides

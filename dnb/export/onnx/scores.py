"""From entries to log-odds, in a few large nodes.

The number of a row's cell in a table is a sum, with a *share* from each column. So a group of tables has a matrix of
shares (entry, table): the rows of it that a record's entries pick add up to its cells in all those tables at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from onnx import TensorProto

from dnb.export.compact import CompactModel, Table
from dnb.export.onnx.entries import Entries
from dnb.export.onnx.graph import ML, Graph
from dnb.jit import Integers

_CELLS_A_SCORE = 8  # over the whole model. The emptiest tables are hashed to keep within it.
_MANY_CODES = 256  # An axis with more would lengthen the shares of tables that do not read it.
_COLUMNS_AN_AXIS = 16  # A group reads at most this many columns for each axis of a table, or most shares would be 0.
_EXACT_SINGLES = 2**24
_BLOCK_NUMBERS = 2**17  # in the largest tensor of a block of rows, which then stays in the processor's cache
_LEAST_BLOCK_ROWS = 16


def log_odds(graph: Graph, model: CompactModel, entries: Entries) -> str:
    """Add the nodes for the log-odds (row, class) against the first class, which has no column."""
    groups = [_Group(graph, model, entries, tables, is_hashed) for tables, is_hashed in _grouped(model)]
    block_rows = max(_BLOCK_NUMBERS // max(group.numbers_a_row for group in groups), _LEAST_BLOCK_ROWS)
    width, classes = len(entries.spans), len(model.intercept)

    def at_once(body: Graph, block: str = entries.name) -> str:
        return body.add("Sum", *(group.scores(body, block) for group in groups), model.intercept)

    def in_blocks(body: Graph) -> str:
        """The last block is filled with copies of the last row, whose scores are then dropped."""
        rows = body.add("Shape", entries.name, end=1)
        spare = body.add("Mod", body.add("Neg", rows), [block_rows])
        filled = body.add("Pad", entries.name, body.add("Mul", spare, [0, 0, 1, 0]), mode="edge")
        blocks = body.add("Reshape", filled, [-1, block_rows, width])
        scores = body.add("Scan", blocks, body=body.body(at_once, TensorProto.INT64), num_scan_inputs=1)
        return body.add("Slice", body.add("Reshape", scores, [-1, classes]), [0], rows)

    is_long = graph.add("Greater", graph.add("Size", entries.name), [block_rows * width])
    return graph.add("If", is_long, then_branch=graph.body(in_blocks), else_branch=graph.body(at_once))


class _Group:
    """Tables that are looked up together. Their cells are numbered on from one table to the next."""

    def __init__(
        self, graph: Graph, model: CompactModel, entries: Entries, tables: Sequence[Table], is_hashed: bool
    ) -> None:
        *starts, size = np.cumsum([0, *(table.size for table in tables)])
        read = set().union(*(_columns_of(model, table) for table in tables))
        spans = {column: span for column, span in entries.spans.items() if column in read}
        kinds, shares = zip(*(_shares(model, tables, column) for column in spans), strict=True)
        shares[0][:] += starts
        firsts = np.cumsum([0, *map(len, shares)])[:-1]
        rows = np.concatenate([own + first for own, first in zip(kinds, firsts, strict=True)])
        matrix = np.concatenate(shares).astype(np.float32 if size <= _EXACT_SINGLES else np.int64)

        self._columns, self._shifts, self._rows = None, None, None
        if len(spans) < len(entries.spans):
            self._columns = graph.constant([at for at, column in enumerate(entries.spans) if column in read])
            self._shifts = graph.constant(np.cumsum([0, *map(len, kinds)])[:-1] - [one.start for one in spans.values()])
        if len(rows) > 2 * len(matrix):
            self._rows = graph.constant(rows.astype(np.int32))
        self._shares = graph.constant(matrix if self._rows else matrix[rows])
        self._ones = graph.constant(np.ones(len(spans), matrix.dtype))

        self._tables, self._classes, self._listed = len(tables), len(model.intercept), None
        if is_hashed:
            self._listed = np.concatenate([table.cells + start for table, start in zip(tables, starts, strict=True)])
            scores = np.concatenate([*(table.scores for table in tables), np.zeros((1, self._classes))])
        else:
            scores = np.concatenate([table.dense() for table in tables])
        self._scores = graph.constant(scores.ravel() if self._classes == 1 else scores)
        self.numbers_a_row = len(tables) * max(len(spans), 2 * self._classes)

    def scores(self, graph: Graph, entries: str) -> str:
        """Add the nodes for the sum (row, class) of the tables' scores."""
        if self._columns and self._shifts:
            entries = graph.add("Add", graph.add("Gather", entries, self._columns, axis=1), self._shifts)
        if self._rows:
            entries = graph.add("Gather", self._rows, entries)
        cells = graph.add("MatMul", self._ones, graph.add("Gather", self._shares, entries))
        places = graph.add("Cast", cells, to=TensorProto.INT64)
        if self._listed is not None:
            keys, count = self._listed.tolist(), len(self._listed)
            places = graph.add(
                "LabelEncoder", places, domain=ML, keys_int64s=keys, values_int64s=range(count), default_int64=count
            )
        if self._classes > 1:
            return graph.add("MatMul", np.ones(self._tables), graph.add("Gather", self._scores, places))
        # For single numbers, GatherElements is several times as fast as Gather.
        found = graph.add("GatherElements", self._scores, graph.add("Reshape", places, [-1]))
        return graph.add("ReduceSum", graph.add("Reshape", found, [-1, self._tables]), [1])


def _columns_of(model: CompactModel, table: Table) -> list[int]:
    return sorted({model.axes[at].column for at in table.axes})


def _shares(model: CompactModel, tables: Sequence[Table], column: int) -> tuple[Integers, Integers]:
    """The kind of each of a column's entries, and the shares (kind, table). No table tells those of a kind apart."""
    strides = defaultdict[int, Integers](lambda: np.zeros(len(tables), np.int64))
    for number, table in enumerate(tables):
        for place, at in enumerate(table.axes):
            if model.axes[at].column == column:
                strides[at][number] += prod(table.shape[place + 1 :])
    codes, kinds = np.unique([model.axes[at].codes for at in strides], axis=1, return_inverse=True)
    return kinds.ravel(), codes.T @ np.array(list(strides.values()))


def _grouped(model: CompactModel) -> Iterator[tuple[list[Table], bool]]:
    """The groups, and whether each is hashed. They are as few as can be without filling their shares with zeros."""
    room = _CELLS_A_SCORE * sum(len(table.cells) for table in model.tables)
    alike = defaultdict[tuple[bool, frozenset[int]], list[Table]](list)
    for table in sorted(model.tables, key=lambda table: table.size / len(table.cells)):
        room -= table.size
        long = frozenset(model.axes[at].column for at in table.axes if model.axes[at].size > _MANY_CODES)
        alike[room < 0, long].append(table)
    for (is_hashed, _), tables in alike.items():
        most_columns = _COLUMNS_AN_AXIS * max(len(table.axes) for table in tables)
        group, read, size = list[Table](), set[int](), 0
        for table in sorted(tables, key=lambda table: _columns_of(model, table)):
            own = set(_columns_of(model, table))
            if len(read | own) > most_columns or size + table.size > np.iinfo(np.int64).max:
                yield group, is_hashed
                group, read, size = [], set(), 0
            group, read, size = [*group, table], read | own, size + table.size
        yield group, is_hashed

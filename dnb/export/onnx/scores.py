"""From entries to log-odds, in a few large nodes: tables are looked up in groups, for a block of rows at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import TensorProto

from dnb.export.compact import EXACT_INTEGERS, CompactModel, Table
from dnb.export.onnx.cells import Cells
from dnb.export.onnx.entries import Entries
from dnb.export.onnx.graph import Graph

# Dense tables are faster than hashed ones, so a model may spend some zeros on them: by the scored cell, and in all.
_ZEROS_A_CELL, _MOST_ZEROS = 32, 2**19
_MANY_CODES = 256  # Tables with a longer axis go apart, since its column needs a long matrix in their group.
_BLOCK_NUMBERS = 2**18  # in the largest tensor of a block of rows, which then stays in the processor's cache
_LEAST_BLOCK_ROWS = 32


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
    """Tables that are looked up together."""

    def __init__(
        self, graph: Graph, model: CompactModel, entries: Entries, tables: Sequence[Table], is_hashed: bool
    ) -> None:
        self._cells = Cells(graph, model, entries, tables)
        self._tables, self._classes = len(tables), len(model.intercept)
        self._listed: list[int] = []
        if is_hashed:
            listed = (table.cells + start for table, start in zip(tables, self._cells.starts, strict=True))
            self._listed = np.concatenate(list(listed)).tolist()
            scores = np.concatenate([*(table.scores for table in tables), np.zeros((1, self._classes))])
        else:
            scores = np.concatenate([table.dense() for table in tables])
        self._scores = graph.constant(scores.ravel() if self._classes == 1 else scores)
        self.numbers_a_row = max(self._cells.numbers_a_row, len(tables) * self._classes)

    def scores(self, graph: Graph, entries: str) -> str:
        """Add the nodes for the sum (row, class) of the tables' scores."""
        places = self._cells.find(graph, entries)
        if self._listed:
            places = graph.look_up(places, self._listed)
        if self._classes > 1:
            return graph.add("ReduceSum", graph.add("Gather", self._scores, places), [1], keepdims=0)
        # For single numbers, GatherElements is several times as fast as Gather.
        found = graph.add("GatherElements", self._scores, graph.add("Reshape", places, [-1]))
        return graph.add("ReduceSum", graph.add("Reshape", found, [-1, self._tables]), [1])


def _grouped(model: CompactModel) -> Iterator[tuple[list[Table], bool]]:
    """The groups, and whether each is hashed. One ends before its cells outnumber a double's integers."""
    zeros = min(_ZEROS_A_CELL * sum(len(table.cells) for table in model.tables), _MOST_ZEROS)
    alike = defaultdict[tuple[bool, frozenset[int]], list[Table]](list)
    for table in sorted(model.tables, key=lambda table: table.size / len(table.cells)):
        zeros -= (table.size - len(table.cells)) * len(model.intercept)
        long = frozenset(model.axes[at].column for at in table.axes if model.axes[at].size > _MANY_CODES)
        alike[zeros < 0, long].append(table)
    for (is_hashed, _), tables in alike.items():
        group, size = list[Table](), 0
        for table in tables:
            if group and size + table.size > EXACT_INTEGERS:
                yield group, is_hashed
                group, size = [], 0
            group.append(table)
            size += table.size
        yield group, is_hashed

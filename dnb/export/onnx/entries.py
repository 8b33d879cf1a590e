"""From the raw columns to their entries: a hash table for each column of strings, and search trees for the doubles."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from onnx import TensorProto, numpy_helper

from dnb.export.compact import Intervals, Values
from dnb.export.onnx.dates import part_of
from dnb.export.onnx.graph import ML, Graph
from dnb.export.onnx.inputs import as_doubles, takes_strings
from dnb.jit import Floats, Integers
from dnb.model.encoders import Encoder

_MOST_SEARCHED = 256  # With more integers than this, a hash table is smaller and faster than a tree.


class Entries(NamedTuple):
    """A tensor (row, column) of entries. Each column's are numbered on from those of the column before it."""

    name: str
    spans: dict[int, range]  # by the encoder's position, in the tensor's order: the numbers of its entries


class _Steps(NamedTuple):
    """A number that reaches `n` of the ascending bounds has `entries[n]`. Only NaN reaches none."""

    bounds: Floats
    entries: Integers


def read_entries(graph: Graph, encoders: Sequence[Encoder], columns: Mapping[int, Intervals | Values]) -> Entries:
    """Add the nodes that read some columns."""
    hashed = {at: one for at, one in columns.items() if isinstance(one, Values) and _is_hashed(encoders[at], one)}
    searched = {at: one for at, one in columns.items() if at not in hashed}
    spans, start, parts = dict[int, range](), 0, []
    for at, reading in (searched | hashed).items():
        spans[at] = range(start, start + reading.missing + 1)
        start = spans[at].stop
    if searched:
        values = [part_of(graph, encoders[at].input.column, encoders[at].input.part) for at in searched]
        steps = [_steps(encoders[at], reading, spans[at]) for at, reading in searched.items()]
        parts.append(_search(graph, _side_by_side(graph, values), steps))
    if hashed:
        found = [_look_up(graph, encoders[at], reading, spans[at]) for at, reading in hashed.items()]
        parts.append(_side_by_side(graph, found))
    return Entries(graph.add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0], spans)


def _is_hashed(encoder: Encoder, reading: Values) -> bool:
    return takes_strings(encoder) or (pa.types.is_integer(encoder.column_type) and len(reading.values) > _MOST_SEARCHED)


def _side_by_side(graph: Graph, columns: Sequence[str]) -> str:
    """It takes two nodes however many columns there are, and fails if they differ in length."""
    return graph.add("ConcatFromSequence", graph.add("SequenceConstruct", *columns), axis=1, new_axis=1)


def _look_up(graph: Graph, encoder: Encoder, reading: Values, span: range) -> str:
    column, (other, missing) = encoder.input.column, (span[0], span[-1])
    entries = dict(zip(reading.values, span[1:-1], strict=True))

    def hashed(keys: str, **listed: Any) -> str:
        return graph.add("LabelEncoder", keys, domain=ML, values_int64s=entries.values(), default_int64=other, **listed)

    if takes_strings(encoder):
        entries[""] = missing
        return hashed(column, keys_strings=map(str, entries))
    found = hashed(graph.add("Cast", column, to=TensorProto.INT64), keys_int64s=entries)
    is_whole = graph.add("Equal", graph.add("Floor", column), column)
    otherwise = graph.add("Where", graph.add("Equal", column, column), [other], [missing])
    return graph.add("Where", is_whole, found, otherwise)


def _steps(encoder: Encoder, reading: Intervals | Values, span: range) -> _Steps:
    """A value that has an entry of its own is an interval that ends at the next double."""
    if isinstance(reading, Intervals):
        cuts, points = reading.cuts, reading.singles
        own = np.searchsorted(cuts, points, "right") + 1
    else:
        cuts, points = np.empty(0), as_doubles(reading.values, encoder)
        own = np.arange(len(points)) + 1
    bounds = np.unique(np.concatenate([[-np.inf], cuts, points, np.nextafter(points, np.inf)]))
    entries = np.searchsorted(cuts, bounds, "right")
    entries[np.searchsorted(bounds, points)] = own
    return _Steps(bounds, np.append(reading.missing, entries) + span.start)


def _search(graph: Graph, values: str, columns: Sequence[_Steps]) -> str:
    """One node with a tree for each column. Bounds that are given as a tensor keep their double precision."""
    fields = defaultdict[str, list[Any]](list)

    def record(kind: str, **found: Any) -> None:
        for name, value in found.items():
            fields[f"{kind}_{name}"].append(value)

    def grow(tree: int, node: int, bounds: Floats, entries: Integers) -> None:
        record("nodes", treeids=tree, nodeids=node, featureids=tree)
        if not len(bounds):
            record("nodes", modes="LEAF", values=0.0, falsenodeids=0, truenodeids=0)
            record("target", treeids=tree, nodeids=node, ids=tree, weights=float(entries[0]))
            return
        middle = len(bounds) // 2
        below, above = node + 1, node + 2 * middle + 2  # A tree of n bounds has 2n + 1 nodes.
        record("nodes", modes="BRANCH_GTE", values=bounds[middle], falsenodeids=below, truenodeids=above)
        grow(tree, below, bounds[:middle], entries[: middle + 1])
        grow(tree, above, bounds[middle + 1 :], entries[middle + 1 :])

    for tree, steps in enumerate(columns):
        grow(tree, 0, *steps)
    bounds = numpy_helper.from_array(np.array(fields.pop("nodes_values")))
    attributes: dict[str, Any] = {"n_targets": len(columns), "nodes_values_as_tensor": bounds, **fields}
    return graph.add("Cast", graph.add("TreeEnsembleRegressor", values, domain=ML, **attributes), to=TensorProto.INT64)

"""ONNX graphs in onnxruntime on one thread: dnb's beside LightGBM's, both from the same raw columns."""

import time
import timeit
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from onnx import TensorProto, helper

import dnb
from benchmarks.accuracy import NO_SETS, file_of, split
from benchmarks.peers import LightGbm
from benchmarks.results import Figure, LeftOut, Result
from benchmarks.runtime import feed, session_of
from benchmarks.workloads import LABEL, Workloads
from dnb.export.onnx.graph import ML, Graph

SETS = ["adult", "bank-marketing", "credit-default", "telco-churn", "nycflights13", "magic", "connect-4", "letter"]
BATCH_ROWS = 10_000
RECORDS = 1000
REPEATS = 7


def measure(workloads: Workloads) -> Iterator[Result]:
    if workloads.sets is None:
        yield LeftOut("public sets: ONNX", NO_SETS)
        return
    for name in SETS:
        train, test = split(pq.read_table(file_of(workloads.sets, name)))
        peer = LightGbm(train).fit_stopping_early()
        ours, theirs = session_of(dnb.train(train, LABEL).to_onnx()), session_of(lightgbm_graph(peer))
        idle, rows = session_of(_idle_graph(peer)), test.take(np.arange(BATCH_ROWS) % len(test))
        _check_peer(peer, theirs, rows)
        for work, parts in ("one record", [rows[at : at + 1] for at in range(RECORDS)]), ("a batch", [rows]):
            own, peers, floor = _microseconds_a_row([ours, theirs, idle], parts)
            found = f"{own:.3g} µs a row; {peer.booster.num_trees()} trees take {peers:.3g}, and the floor {floor:.2g}"
            yield Figure(f"`{name}`: LightGBM's ONNX time over dnb's, {work}", found, peers / own, at_least=2)


def lightgbm_graph(peer: LightGbm) -> bytes:
    """The trees as onnxmltools writes them take one matrix of floats, so nodes that make it are put before them."""
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    matrix = FloatTensorType([None, len(peer.features)])
    model = convert_lightgbm(peer.booster, initial_types=[("matrix", matrix)], zipmap=False)
    front, columns = Graph(peer.features), []
    for name in peer.features:
        if name in peer.vocabulary:
            keys = peer.vocabulary[name].to_pylist()
            codes = {"keys_strings": keys, "values_floats": map(float, range(len(keys))), "default_float": np.nan}
            columns.append(front.add("LabelEncoder", name, domain=ML, **codes))
        else:
            columns.append(front.add("Cast", name, to=TensorProto.FLOAT))
    front.add("ConcatFromSequence", front.add("SequenceConstruct", *columns), output="matrix", axis=1, new_axis=1)
    model.graph.output[0].type.tensor_type.ClearField("shape")  # It says one label, however many rows there are.
    return _serialised(peer, [*front.nodes, *model.graph.node], model.graph.output, model.graph.initializer)


def _idle_graph(peer: LightGbm) -> bytes:
    """The floor: a graph that takes the same columns, and only counts their rows."""
    count = helper.make_node("Shape", peer.features[:1], ["count"])
    return _serialised(peer, [count], [helper.make_tensor_value_info("count", TensorProto.INT64, [1])])


def _serialised(peer: LightGbm, nodes: Sequence[Any], outputs: Sequence[Any], constants: Sequence[Any] = ()) -> bytes:
    types = {name: TensorProto.STRING if name in peer.vocabulary else TensorProto.DOUBLE for name in peer.features}
    inputs = [helper.make_tensor_value_info(name, type_, [None]) for name, type_ in types.items()]
    graph = helper.make_graph(nodes, "peer", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 16), helper.make_opsetid(ML, 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _check_peer(peer: LightGbm, session: Any, rows: pa.Table) -> None:
    """Its graph compares in single precision, so a few rows may differ."""
    expected = peer.predict(rows).reshape(len(rows), -1)[:, -1]
    if (error := abs(session.run(None, feed(session, rows))[1][:, -1] - expected).mean()) > 1e-3:
        raise RuntimeError(f"LightGBM's graph differs from LightGBM by {error:.2g} on average.")


def _microseconds_a_row(sessions: list[Any], parts: list[pa.Table]) -> np.ndarray:
    """Each session's least CPU time, with a call for each part. They take turns, so that both meet the same noise."""

    def score(session: Any, feeds: list[dict[str, np.ndarray]]) -> None:
        for inputs in feeds:
            session.run(None, inputs)

    works = [partial(score, session, [feed(session, part) for part in parts]) for session in sessions]
    times = [[timeit.timeit(work, timer=time.thread_time, number=1) for work in works] for _ in range(REPEATS)]
    return np.min(times, axis=0) / sum(map(len, parts)) * 1e6

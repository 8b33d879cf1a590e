"""The whole ONNX model: its inputs, the log-odds, the decision and its documentation."""

import json

import numpy as np
import pyarrow as pa
from onnx import TensorProto, helper

from dnb.errors import DnbError, option
from dnb.export.compact import compact
from dnb.export.onnx.entries import read_entries
from dnb.export.onnx.graph import ML, Graph
from dnb.export.onnx.inputs import ROWS, input_of
from dnb.export.onnx.scores import log_odds
from dnb.model.decision import Decider
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.version import __version__

PREDICTION, PROBABILITIES = "prediction", "probabilities"

# Those of ONNX 1.11, which is the first whose trees compare doubles.
_IR_VERSION = 8
_OPSETS = {"": 16, ML: 3}
_MOST_BYTES = 2**31 - 2**20  # Protocol Buffers allow 2 GiB, and the inputs and the documentation need a little.
_DOCUMENTATION = """\
A classifier of {target!r}, exported by dnb.

Give every input as a vector with one item for each row: strings, where "" is missing, or doubles, where NaN is \
missing. Each input's own documentation gives its form. The graph cannot strip white space from the ends of a text, as \
dnb does, so the caller must. It takes a double that equals a float of single precision for that float, if that \
decides its bin or its category. A value that training never saw is scored as dnb scores it, with no warning.

`prediction` is the label that the model's decision rule picks. `probabilities` has a column for each class, in the \
order of `classes` in the metadata."""


def to_onnx(model: FittedModel) -> bytes:
    """The content of an ONNX file for a model."""
    _check_columns(model)
    graph, labels = Graph(model.column_types), _labels(model.classes)
    scores = _scores(graph, model)
    graph.add("Softmax", scores, output=PROBABILITIES)
    best = graph.add("ArgMax", _merits(graph, Decider(model.decision, model.classes), len(labels)), axis=1, keepdims=0)
    graph.add("Gather", labels, best, output=PREDICTION)
    _check_size(graph)

    readers = {encoder.input.column: encoder for encoder in model.encoders}
    outputs = [
        helper.make_tensor_value_info(PREDICTION, helper.np_dtype_to_tensor_dtype(labels.dtype), [ROWS]),
        helper.make_tensor_value_info(PROBABILITIES, TensorProto.DOUBLE, [ROWS, len(labels)]),
    ]
    whole = helper.make_model(
        helper.make_graph(graph.nodes, "dnb", list(map(input_of, readers.values())), outputs, graph.constants),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        producer_name="dnb",
        producer_version=__version__,
        doc_string=_DOCUMENTATION.format(target=model.facts.target.name),
    )
    helper.set_model_props(whole, {"classes": json.dumps(labels.tolist()), "model_version": version_of(model)})
    return bytes(whole.SerializeToString())


def _scores(graph: Graph, model: FittedModel) -> str:
    """The log-odds (row, class) of every class against the first."""
    tables = compact(model, "ONNX")
    if not tables.tables:
        rows = graph.add("Shape", next(iter(model.column_types)))
        return graph.add("Expand", np.append(0, tables.intercept), graph.add("Concat", rows, [1], axis=0))
    entries = read_entries(graph, model.encoders, tables.columns)
    return graph.add("Pad", log_odds(graph, tables, entries), [0, 1, 0, 0])


def _merits(graph: Graph, decider: Decider, classes: int) -> str:
    """A tensor (row, class) that is greatest at the class to predict."""
    if decider.costs is not None:
        return graph.add("MatMul", PROBABILITIES, -decider.costs)
    if decider.threshold is None or decider.positive is None:
        return PROBABILITIES
    # The positive class goes below all others if it falls short of the threshold, and else above them.
    is_positive = (np.arange(classes) == decider.positive).astype(np.float64)
    falls_short = graph.add("Cast", graph.add("Less", PROBABILITIES, decider.threshold), to=TensorProto.DOUBLE)
    return graph.add("Sum", PROBABILITIES, 2 * is_positive, graph.add("Mul", falls_short, -4 * is_positive))


def _labels(classes: pa.Array) -> np.ndarray:
    """Labels are booleans, 64-bit integers or doubles if they can be, and else their text."""
    labels = classes.to_pylist()
    if isinstance(labels[0], int | float) and (array := np.array(labels)).tolist() == labels:
        return array
    return np.array(list(map(str, labels)), object)


def _check_columns(model: FittedModel) -> None:
    if not model.column_types:
        raise DnbError("The model reads no column, so an ONNX graph could not tell how many rows to score.")
    for name, type_ in model.column_types.items():
        if pa.types.is_binary(type_) or pa.types.is_fixed_size_binary(type_):
            advice = f"Train on it as text, or with {option('ignore', name)}."
            raise DnbError(f"ONNX takes strings and doubles, and column {name!r} holds bytes. {advice}")
        if name in (PREDICTION, PROBABILITIES, ""):
            reason = "an output has that name" if name else "it needs a name"
            raise DnbError(f"ONNX cannot take column {name!r} as an input, since {reason}. Rename it, and train again.")


def _check_size(graph: Graph) -> None:
    size = sum(part.ByteSize() for parts in (graph.nodes, graph.constants) for part in parts)
    if size > _MOST_BYTES:
        raise DnbError(
            f"The graph would take {size:,} bytes, and an ONNX file holds 2 GiB. Train a smaller model, as with "
            f"{option('max_size')}."
        )

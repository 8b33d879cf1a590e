"""Writing a graph a node at a time."""

from collections.abc import Callable, Collection
from copy import copy
from itertools import count
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

ML = "ai.onnx.ml"

Operand = str | np.ndarray | float | list[int]
"""The name of a tensor, or a constant. A float is a double, and a list holds 64-bit integers."""


class Graph:
    """The nodes and constants so far. No tensor of its own has one of the `taken` names."""

    def __init__(self, taken: Collection[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = (name for number in count() if (name := f"dnb_{number}") not in taken)

    def add(self, operator: str, *operands: Operand, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and give the name of its result."""
        inputs = [one if isinstance(one, str) else self.constant(one) for one in operands]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def look_up(self, keys: str, listed: list[int]) -> str:
        """Add a node for each key's position among some distinct integers, or their number if it is not listed."""
        found = self.add("LabelEncoder", keys, domain=ML, default_int64=len(listed))
        for name, values in ("keys_int64s", listed), ("values_int64s", list(range(len(listed)))):
            # `make_node` would check the type of each of these in Python.
            self.nodes[-1].attribute.add(name=name, type=AttributeProto.INTS).ints.extend(values)
        return found

    def constant(self, values: np.ndarray | float | list[int]) -> str:
        """Add a constant, and give its name."""
        array = np.asarray(values, np.int64 if isinstance(values, list) else None)
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name

    def body(self, build: Callable[..., str], *input_types: int) -> GraphProto:
        """The body of an `If` or a `Scan`: a function of a graph and of some matrices, which gives one of doubles."""
        inner, names = copy(self), [next(self._names) for _ in input_types]
        inner.nodes = []  # The names and the constants stay shared, so that two bodies can read one table.
        result = helper.make_tensor_value_info(build(inner, *names), TensorProto.DOUBLE, [None, None])
        inputs = [helper.make_tensor_value_info(*pair, [None, None]) for pair in zip(names, input_types, strict=True)]
        return helper.make_graph(inner.nodes, next(self._names), inputs, [result])

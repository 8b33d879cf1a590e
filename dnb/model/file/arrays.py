"""A file's arrays as its members. Numbers of one type lie end to end, since a model may have thousands of arrays."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

Get = Callable[[Any], Any]
"""Gives the array that a document names."""


class ArrayWriter:
    """Collects arrays, and gives what a document is to call each."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._numbers: dict[str, list[np.ndarray]] = defaultdict(list)
        self._filled = Counter[str]()

    def put(self, array: np.ndarray | pa.Array) -> Any:
        """Add an array."""
        if isinstance(array, pa.Array):
            self._values[name := f"{len(self._values)}.arrows"] = array_to_bytes(array)
            return name
        self._numbers[name := f"{array.dtype}.npy"].append(array)
        self._filled[name] += array.size
        return [name, self._filled[name] - array.size, array.shape]

    def members(self) -> dict[str, bytes]:
        """The content of each member, by name."""
        joined = {name: np.concatenate(arrays, axis=None) for name, arrays in self._numbers.items()}
        return self._values | {name: array_to_bytes(array) for name, array in joined.items()}


def array_reader(members: Mapping[str, bytes]) -> Get:
    """A function that gives an array by its member's name, or by that name, its start there and its shape."""

    @cache
    def whole(name: str) -> Any:
        if name.endswith(".npy"):
            return np.load(io.BytesIO(members[name]), allow_pickle=False)
        array = pa.ipc.open_stream(members[name]).read_all()["values"].combine_chunks()
        array.validate(full=True)
        return array

    def get(place: Any) -> Any:
        if isinstance(place, str):
            return whole(place)
        name, start, shape = place
        return whole(name)[start : start + prod(shape)].reshape(shape)

    return get


def array_to_bytes(array: np.ndarray | pa.Array) -> bytes:
    """Numbers in NumPy's format; or values, which keep their type, as an Arrow stream."""
    sink = io.BytesIO()
    if isinstance(array, np.ndarray):
        np.save(sink, np.ascontiguousarray(array), allow_pickle=False)
    else:
        table = pa.table({"values": array.take(np.arange(len(array)))})  # without what a slice leaves over
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write(table)
    return sink.getvalue()

"""onnxruntime on one thread and with its telemetry off, and a table as the inputs of a graph."""

import os
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.dataset.arrays import epoch_seconds, numbers


def session_of(graph: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read as the runtime is imported.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def feed(session: Any, rows: pa.Table) -> dict[str, np.ndarray]:
    def column(name: str, type_: str) -> np.ndarray:
        cells = rows[name].combine_chunks()
        if type_ == "tensor(string)":
            return cells.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False)
        return epoch_seconds(cells, name) if pa.types.is_temporal(cells.type) else numbers(cells)

    return {one.name: column(one.name, one.type) for one in session.get_inputs()}

"""Applying a network to a source, with the results kept in memory."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from dnb.counting.jit import Floats, Integers
from dnb.counting.reduction import Batch, Engine
from dnb.data.source import Source
from dnb.network.columns import Bins
from dnb.network.network import Network, Predictor


def model_columns(network: Network, source: Source) -> list[str]:
    """The columns that a network reads, which the source must have."""
    types = {
        column.name: pa.float64() if isinstance(column.coding, Bins) else column.coding.values.type
        for column in network.columns
    }
    source.require(types, "the model")
    source.expect({**types, network.target.name: network.classes.type})
    return list(types)


def predict(network: Network, predictor: Predictor, source: Source, engine: Engine) -> tuple[Floats, Integers]:
    """Probabilities (class, row) and each row's likeliest class, in the source's order."""
    scan = source.scan(model_columns(network, source))
    probabilities, likeliest = np.empty((len(network.classes), source.rows)), np.empty(source.rows, np.int32)
    for stream in engine.map(scan, partial(_predict, predictor), "Predicting"):
        for rows, (some_probabilities, some_likeliest) in stream:
            probabilities[:, rows], likeliest[rows] = some_probabilities, some_likeliest
    return probabilities, likeliest


def _predict(predictor: Predictor, batches: Iterable[Batch]) -> list[tuple[slice, tuple[Floats, Integers]]]:
    return [
        (slice(batch.position, batch.position + batch.rows), predictor.predict(batch.columns, batch.rows))
        for batch in batches
    ]

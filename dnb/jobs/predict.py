"""Applying a network to a source, with the results kept in memory."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from dnb.counting.reduction import Batch, Engine
from dnb.data.frames import Answer as Answer
from dnb.data.frames import FrameSource
from dnb.data.source import Source
from dnb.network.columns import Bins
from dnb.network.network import Network


def model_columns(network: Network, source: Source) -> list[str]:
    """The columns that a network reads, which the source must have."""
    types = _types(network)
    source.require(types, "the model")
    source.expect({**types, network.target.name: network.classes.type})
    return list(types)


def collect(network: Network, answer: Answer, source: Source, engine: Engine) -> pa.Table:
    """The answers for all rows, in the source's order."""
    streams = engine.map(source.scan(model_columns(network, source)), partial(_answers, answer), "Predicting")
    tables = [table for _, table in sorted((item for stream in streams for item in stream), key=lambda item: item[0])]
    return pa.concat_tables(tables) if tables else _for_no_rows(network, answer)


def lazily(network: Network, answer: Answer, source: FrameSource) -> Any:
    """The answers for all rows, as a lazy frame of the source's kind."""
    return source.lazily(answer, model_columns(network, source), [], _for_no_rows(network, answer).schema)


def _for_no_rows(network: Network, answer: Answer) -> pa.Table:
    return answer({name: pa.array([], type_) for name, type_ in _types(network).items()}, 0)


def _types(network: Network) -> dict[str, pa.DataType]:
    return {
        column.name: pa.float64() if isinstance(column.coding, Bins) else column.coding.values.type
        for column in network.columns
    }


def _answers(answer: Answer, batches: Iterable[Batch]) -> list[tuple[int, pa.Table]]:
    answers = []
    for batch in batches:
        table = answer(batch.columns, batch.rows)
        if table.column_names[0] == "row":
            table = table.set_column(0, "row", pa.array(table["row"].to_numpy() + batch.position))
        answers.append((batch.position, table))
    return answers

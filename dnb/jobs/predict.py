"""Applying a network to a source, with the results kept in memory."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from dnb.counting.batch import Batch
from dnb.data.frames import Answer as Answer
from dnb.data.frames import FrameSource
from dnb.data.source import Cells, Source
from dnb.engines.engine import Engine
from dnb.errors import DnbError
from dnb.network.columns import Bins
from dnb.network.network import Network

_LEAST_ROWS = 50
_UNSEEN_SHARE = 0.9


def column_types(network: Network) -> dict[str, pa.DataType]:
    """The type in which a network takes each of its columns."""
    return {
        column.name: pa.float64() if isinstance(column.coding, Bins) else column.coding.values.type
        for column in network.columns
    }


def model_columns(network: Network, source: Source) -> list[str]:
    """The columns that a network reads, which the source must have."""
    types = column_types(network)
    source.require(types, "the model")
    source.expect({**types, network.target.name: network.classes.type})
    return list(types)


def collect(network: Network, answer: Answer, source: Source, engine: Engine) -> pa.Table:
    """The answers for all rows, in the source's order."""
    task = partial(_answers, answer, network.predictor.most_rows)
    streams = engine.map(source.scan(model_columns(network, source)), task, "Predicting")
    tables = [table for _, table in sorted((item for stream in streams for item in stream), key=lambda item: item[0])]
    return pa.concat_tables(tables) if tables else _for_no_rows(network, answer)


def lazily(network: Network, answer: Answer, source: FrameSource) -> Any:
    """The answers for all rows, as a lazy frame of the source's kind."""
    return source.lazily(
        *read_by(answer, model_columns(network, source), source), [], _for_no_rows(network, answer).schema
    )


def read_by(answer: Answer, columns: list[str], source: Source) -> tuple[Answer, list[str]]:
    """An answer that wants these columns, as one from those that the source stores; and their names."""
    stored, as_asked = source.reading(columns)
    return answer if as_asked is None else partial(_after, as_asked, answer), stored


def check_unseen(network: Network, unseen: Mapping[str, int], rows: int) -> None:
    """Raise if a column that the model relies on, and that seldom had a value only once, is nearly all unknown."""
    used = {column for term in network.terms for column in network.columns_of(term)}
    row_weight = network.class_counts.sum() / max(network.facts.rows, 1)
    for column in (network.columns[at] for at in sorted(used) if rows >= _LEAST_ROWS):
        weights = column.counts[:-1].sum(axis=1)
        usually_new = weights[weights <= row_weight].sum() / network.class_counts.sum()  # Good and Turing's estimate
        if (share := unseen.get(column.name, 0) / rows) > _UNSEEN_SHARE and usually_new < 0.3:
            raise DnbError(
                f"{share:.0%} of the values in column {column.name!r} were never seen in training, so its coding has "
                "likely changed. Retrain, or to go on without its evidence, add --allow-unseen."
            )


def _after(change: Callable[[Cells], Cells], answer: Answer, cells: Cells, rows: int) -> pa.Table:
    return answer(change(cells), rows)


def _for_no_rows(network: Network, answer: Answer) -> pa.Table:
    return answer({name: pa.array([], type_) for name, type_ in column_types(network).items()}, 0)


def _answers(answer: Answer, most_rows: int, batches: Iterable[Batch]) -> list[tuple[int, pa.Table]]:
    answers = []
    for batch in (part for whole in batches for part in whole.in_parts(most_rows)):
        table = answer(batch.columns, batch.rows)
        if table.column_names[0] == "row":
            table = table.set_column(0, "row", pa.array(table["row"].to_numpy() + batch.position))
        answers.append((batch.position, table))
    return answers

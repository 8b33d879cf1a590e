"""Applying a model to a source, with the results kept in memory."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from dnb.dataset.batch import Answer, Batch
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.io.frames.lazy import FrameSource
from dnb.model.fitted import FittedModel


def collect(model: FittedModel, answer: Answer, source: Source, engine: Engine) -> list[tuple[int, pa.Table]]:
    """The answer for each batch, with the position of its first row, in the source's order."""
    source.require(model.column_types, "the model")
    task = partial(_answers, answer, model.predictor.most_rows)
    streams = engine.map(source.scan(model.column_types), task, "Predicting")
    answers = sorted((item for stream in streams for item in stream), key=lambda item: item[0])
    return answers or [(0, _for_no_rows(model, answer))]


def lazy_answers(model: FittedModel, answer: Answer, source: FrameSource) -> Any:
    """The answers for all rows, as a lazy frame of the source's kind."""
    source.require(model.column_types, "the model")
    return source.lazily(answer, model.column_types, [], _for_no_rows(model, answer).schema)


def _for_no_rows(model: FittedModel, answer: Answer) -> pa.Table:
    return answer({name: pa.array([], type_) for name, type_ in model.column_types.items()}, 0)


def _answers(answer: Answer, most_rows: int, batches: Iterable[Batch]) -> list[tuple[int, pa.Table]]:
    parts = (part for batch in batches for part in batch.in_parts(most_rows))
    return [(part.position, answer(part.columns, part.rows)) for part in parts]

"""Applying a function of some cells to rows of any kind, and giving its answers back in the same kind."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import narwhals.dependencies as nw
import pyarrow as pa
import pyarrow.compute as pc

from dnb.api.arguments import Rows
from dnb.dataset.batch import Answer, Cells
from dnb.dataset.source import Source, one_row
from dnb.errors import DnbError
from dnb.io.frames.lazy import FrameSource
from dnb.io.frames.memory import as_table, is_record
from dnb.io.opening import open_to_predict
from dnb.model.fitted import FittedModel
from dnb.progress import Advance, log_progress
from dnb.scoring import collect, lazy_answers


def cells_of_row(model: FittedModel, rows: Rows, row: int = 0) -> Cells:
    """The cells that a model reads of one row."""
    source = _opened(model, rows)
    source.require(model.column_types, "the model")
    return one_row(source, row, model.column_types)


def for_rows(model: FittedModel, answer: Answer, rows: Rows, *, watch: bool = False) -> Any:
    """A line for each row, in a table of the kind given, which stays lazy if that was. `watch` is as for `collect`."""
    if isinstance(source := _opened(model, rows), FrameSource):
        return lazy_answers(model, answer, source)
    return _like(rows.data, pa.concat_tables(table for _, table in _by_batch(model, answer, source, watch=watch)))


def for_rows_or_record(model: FittedModel, answer: Answer, rows: Rows) -> Any:
    """As `for_rows`, but one record gets a dict."""
    if is_record(rows.data):
        return answer(cells_of_row(model, rows), 1).to_pylist()[0]
    return for_rows(model, answer, rows)


def lines_for_rows(model: FittedModel, answer: Answer, rows: Rows) -> Any:
    """Several lines for each row, in a table of the kind given. The answer's first column, `row`, says for which."""
    if isinstance(source := _opened(model, rows), FrameSource):
        raise DnbError("Explain a few rows in memory, or for all of them use `contributions` or `reasons`.")
    parts = _by_batch(model, answer, source)
    lines = pa.concat_tables(part.set_column(0, "row", pc.add(part["row"], first)) for first, part in parts)
    return _like(rows.data, lines, lines["row"].to_numpy())


def _opened(model: FittedModel, rows: Rows) -> Source:
    """The rows, or the one record, as a source."""
    return open_to_predict(as_table(rows.data), model, rows)


def _by_batch(model: FittedModel, answer: Answer, source: Source, *, watch: bool = False) -> list[tuple[int, pa.Table]]:
    """The answer for each batch, with the position of its first row."""
    from dnb.engines.choice import ChosenEngine

    with ChosenEngine(progress=log_progress if source.rows > 1 else _no_progress) as engine:
        return collect(model, answer, source, engine, watch=watch)


def _no_progress(title: str, rows: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda more: None)


def _like(data: Any, result: pa.Table, rows: Any = slice(None)) -> Any:
    """A result in the same kind of table as the data that it is about. `rows` says which row each line is for."""
    if nw.is_pandas_dataframe(data):
        return result.to_pandas().set_axis(data.index[rows])
    return nw.get_polars().DataFrame(result) if nw.is_polars_dataframe(data) or nw.is_polars_lazyframe(data) else result

"""A pandas, Polars or Arrow table as a source."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import narwhals.dependencies as nw
import numpy as np
import pyarrow as pa

from dnb.dataset.arrays import indexed, one_of_each
from dnb.dataset.batch import Batch, FileRows
from dnb.dataset.source import Source, batch_rows, check_unique, piece_count
from dnb.dataset.strings import encoded
from dnb.dataset.types import concatenated, conform, pandas_categoricals, plain
from dnb.errors import DnbError

_ROWS_FOR_SHARING = 10_000
_LOCATIONS = {"deltalake": "the path or URL of its folder", "pyiceberg": "`table.metadata_location`"}


class MemorySource(Source):
    """Converts a column to Arrow when it is first needed, so that the others may hold anything."""

    name = "the table"

    def __init__(self, table: Any) -> None:
        self._fetch: Callable[[int], Any]
        if isinstance(table, list) and not table:
            raise self.no_rows()
        table = from_records(table)
        if nw.is_pandas_dataframe(table):
            self.columns = [str(name) for name in table.columns]
            self.categoricals = {str(name) for name, dtype in table.dtypes.items() if dtype.name == "category"}
            self._fetch = lambda index: _from_pandas(table.iloc[:, index])
        else:
            table = as_arrow(table)
            self.columns, self.categoricals = table.column_names, pandas_categoricals(table.schema)
            self._fetch = table.column
        check_unique(self.columns, self.name)
        self.table, self.rows = table, len(table)
        self._converted: dict[str, pa.ChunkedArray] = {}

    def _type_of(self, column: str) -> pa.DataType:
        return plain(self.column(column).type)

    def _scan(self, columns: Iterable[str]) -> "_MemoryRows":
        return _MemoryRows({name: self.column(name) for name in columns}, 0, self.rows)

    def column(self, name: str) -> pa.ChunkedArray:
        """A whole column, as Arrow."""
        if name not in self._converted:
            try:
                column = self._fetch(self.columns.index(name))
            except (pa.ArrowException, OverflowError) as error:
                raise DnbError(
                    f"Column {name!r} does not hold values of one type ({error.args[0]}). "
                    "Convert it, for example with .astype('string'), or ignore it."
                ) from error
            self._converted[name] = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
        return self._converted[name]


def from_records(data: Any) -> Any:
    """A list of records as a table, and anything else as it is."""
    if not (isinstance(data, list | tuple) and data and all(isinstance(one, Mapping) for one in data)):
        return data
    import pandas as pd  # Its columns are converted only as they are needed.

    return pd.DataFrame(list(map(dict, data)), dtype=object)


def _from_pandas(series: Any) -> pa.Array:
    if series.dtype.name == "category" and series.cat.categories.dtype.name == "interval":  # from `pd.cut`
        series = series.cat.rename_categories(str)
    if series.dtype.name.startswith("Sparse"):
        series = series.sparse.to_dense()
    elif series.dtype.name.startswith("interval"):
        series = series.astype(str).where(series.notna())
    elif series.dtype.name.startswith("period"):
        series = series.dt.to_timestamp()
    if series.dtype.name == "object" and (strings := _shared_strings(series.to_numpy())) is not None:
        return strings
    return pa.array(series, from_pandas=True)


def _shared_strings(objects: np.ndarray) -> pa.Array | None:
    """Readers give all cells of one value the same object. If so, cells are told apart by address, and few are read."""
    addresses = pa.array(np.frombuffer(objects.tobytes(), np.intp))
    if 2 * len(addresses[:_ROWS_FOR_SHARING].unique()) > min(len(addresses), _ROWS_FOR_SHARING):
        return None
    places, distinct = indexed(addresses)
    values = pa.array(objects[one_of_each(places, len(distinct))], from_pandas=True)
    return encoded(values).take(places) if isinstance(values, pa.StringArray) else None


def as_arrow(table: Any) -> pa.Table:
    """Any table that Arrow can take."""
    try:
        return pa.table(table)
    except (TypeError, ValueError) as error:
        if nw.is_polars_dataframe(table):
            raise DnbError(f"A column has a type that Arrow lacks, such as Int128 ({error}). Cast it.") from error
        if where := _LOCATIONS.get(type(table).__module__.partition(".")[0]):
            raise DnbError(f"Cannot read this {type(table).__name__}. Give the table's location: {where}.") from error
        raise DnbError(
            f"Cannot read a table from this {type(table).__name__}. Give a path, a list of records, or a "
            "pandas, Polars, Arrow, Dask or Spark table."
        ) from error


@dataclass(frozen=True, eq=False)
class _MemoryRows:
    """A scan, and each piece of it."""

    columns: Mapping[str, pa.ChunkedArray]
    start: int
    rows: int
    in_memory = True

    def split(self, threads: int) -> list["_MemoryRows"]:
        count = piece_count(self.rows, len(self.columns), threads)
        bounds = [self.rows * piece // count for piece in range(count + 1)]
        return [replace(self, start=start, rows=end - start) for start, end in pairwise(bounds)]

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        end, size = self.start + self.rows, batch_rows(len(self.columns))
        for start in range(self.start, end, size):
            rows = min(size, end - start)
            columns = {name: _joined(name, column.slice(start, rows)) for name, column in self.columns.items()}
            yield Batch(columns, [FileRows("", start, rows)], start)


def _joined(name: str, column: pa.ChunkedArray) -> pa.Array:
    try:
        return concatenated([conform(chunk, plain(column.type)) for chunk in column.chunks if len(chunk)])
    except pa.ArrowInvalid as error:
        raise DnbError(f"Column {name!r} of the table is not valid Arrow data ({error}). Rebuild it.") from error


def is_record(data: Any) -> bool:
    """Whether data is one record. A dict of lists is a table, and one with any single value is a record."""
    return isinstance(data, dict) and any(isinstance(one, str) or not hasattr(one, "__len__") for one in data.values())


def as_table(data: Any) -> Any:
    """One record as a table of one row, and anything else as it is."""
    if not is_record(data):
        return data
    import pandas as pd  # Its columns are converted only as they are needed.

    return pd.DataFrame({name: [value] for name, value in data.items()})

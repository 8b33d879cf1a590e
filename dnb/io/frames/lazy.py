"""A Dask or Spark DataFrame as a source. Its rows stay on the workers."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import signature
from typing import Any

import narwhals.dependencies as nw
import pyarrow as pa

from dnb.builds import guarded
from dnb.dataset.batch import Answer, Batch, Cells, FileRows, runs_of
from dnb.dataset.reduction import FrameScan
from dnb.dataset.source import Source, batch_rows, check_unique
from dnb.dataset.strings import encoded
from dnb.dataset.types import conform, plain
from dnb.errors import DnbError
from dnb.io.frames.memory import MemorySource
from dnb.io.frames.packed import PACKED, packed, unpacked
from dnb.spark_calls import persisted, without_pandas_warning

_PARTITION_BITS = 36  # of a row's position, for its place in its partition
_ROWS_FOR_TYPES = 1000


class FrameSource(Source):
    """A lazy DataFrame of either kind."""

    name = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self.frame, self._sums = frame, dict[str, int]()
        self.columns = [str(name) for name in frame.columns]
        check_unique(self.columns, self.name)

    def _scan(self, columns: Iterable[str]) -> FrameScan:
        types = {name: self.type_of(name) for name in columns}
        return FrameScan(self._select(list(types)), self.rows, partial(_batches, types), self._sums)

    def lazily(self, answer: Answer, reads: Iterable[str], keep: list[str], schema: pa.Schema) -> Any:
        """A lazy frame of the same kind: the `keep` columns, then `schema`, which `answer` gives from `reads`."""
        spellings = {name: self.spelling(name) for name in reads}
        types = {stored: self.type_of(stored) for stored in spellings.values()}
        frame = self._select(list(dict.fromkeys([*types, *keep])))
        return self._mapped(frame, _Answering(answer, spellings, types, schema), keep)

    @abstractmethod
    def _mapped(self, frame: Any, answering: "_Answering", keep: list[str]) -> Any: ...

    @abstractmethod
    def _select(self, columns: list[str]) -> Any: ...


class SparkFrame(FrameSource):
    """A Spark DataFrame, classic or through Connect."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame)
        self.categoricals = set()
        self._held: dict[str, None] | None = None  # within `held`, the columns to keep
        self._kept: Any = None  # a persisted frame of those, packed
        self._keeping = ExitStack()

    @cached_property
    def rows(self) -> int:  # type: ignore[override]
        """The number of rows, which is counted when it is first needed."""
        return int(self.frame.count())

    @contextmanager
    def held(self, *later: str | None) -> Iterator[None]:
        """Keep what a pass reads on the executors, as Arrow, since converting it costs more than the pass."""
        self._held = {self.spelling(name): None for name in later if name is not None and self.has(name)}
        try:
            yield
        finally:
            self._held = self._kept = None
            self._keeping.close()

    def _scan(self, columns: Iterable[str]) -> FrameScan:
        wanted = dict.fromkeys(columns)
        if self._held is not None and (self._kept is None or wanted.keys() - self._held.keys()):
            self._keep(self._held | wanted)
        if self._kept is None:
            return super()._scan(wanted)
        return FrameScan(self._kept, self.rows, partial(_kept_batches, list(wanted)), self._sums)

    def _keep(self, columns: dict[str, None]) -> None:
        self._keeping.close()
        pack = guarded(partial(_pack, {name: self.type_of(name) for name in columns}), "Spark executor")
        with without_pandas_warning():
            kept = self._select(list(columns)).mapInArrow(pack, PACKED)
        self._held, self._kept = (columns, kept) if self._keeping.enter_context(persisted(kept)) else (None, None)

    def _type_of(self, column: str) -> pa.DataType:
        from pyspark.sql.pandas.types import to_arrow_schema
        from pyspark.sql.types import StructType

        # Spark 4.2 must be told the zone. Earlier ones cannot be, and take UTC.
        zone = {"timezone": "UTC"} if "timezone" in signature(to_arrow_schema).parameters else {}
        return plain(to_arrow_schema(StructType([self._schema[column]]), **zone).types[0])

    def _mapped(self, frame: Any, answering: "_Answering", keep: list[str]) -> Any:
        from pyspark.sql.pandas.types import from_arrow_schema
        from pyspark.sql.types import StructType

        result = StructType([*(self._schema[name] for name in keep), *from_arrow_schema(answering.schema).fields])
        return frame.mapInArrow(guarded(partial(answering.for_spark, keep), "Spark executor"), result)

    @cached_property
    def _schema(self) -> Any:
        return self.frame.schema

    def _select(self, columns: list[str]) -> Any:
        """Under plain names, as `mapInArrow` takes a dot in one for a path. Tasks put the real ones back."""
        chosen = self.frame.select(*("`" + name.replace("`", "``") + "`" for name in columns))
        return chosen.toDF(*(f"c{at}" for at in range(len(columns))))


class DaskFrame(FrameSource):
    """A Dask DataFrame. Where its dtypes leave a type open, that of its first rows holds, or else text."""

    def __init__(self, frame: Any) -> None:
        from dask.dataframe.dispatch import make_meta
        from dask.utils import M

        super().__init__(frame)
        self._own_names = dict(zip(self.columns, frame.columns, strict=True))
        is_open = any(dtype.name in ("object", "category") for dtype in frame.dtypes)
        head = frame.partitions[0].map_partitions(M.head, _ROWS_FOR_TYPES).compute() if is_open else make_meta(frame)
        self._head = MemorySource(head)
        self.categoricals = self._head.categoricals

    @cached_property
    def rows(self) -> int:  # type: ignore[override]
        """The number of rows, which is counted when it is first needed."""
        return len(self.frame)

    def _type_of(self, column: str) -> pa.DataType:
        found = self._head.type_of(column)
        return pa.string() if pa.types.is_null(found) else found

    def _mapped(self, frame: Any, answering: "_Answering", keep: list[str]) -> Any:
        task = partial(answering.for_pandas, [self._own_names[name] for name in keep])
        return frame.map_partitions(guarded(task, "Dask worker"), meta=task(self._head.table.iloc[:0]))

    def _select(self, columns: list[str]) -> Any:
        return self.frame[[self._own_names[name] for name in columns]]


def frame_source(data: Any) -> FrameSource | None:
    """The source for a Dask or Spark DataFrame; None for anything else."""
    frame = data.to_spark() if hasattr(type(data), "to_spark") else data  # pandas on Spark
    if nw.is_pyspark_dataframe(frame) or nw.is_pyspark_connect_dataframe(frame):
        return SparkFrame(frame)
    return DaskFrame(frame) if nw.is_dask_dataframe(frame) else None


def _batches(types: Mapping[str, pa.DataType], tables: Iterable[Any], number: int) -> Iterator[Batch]:
    """A partition's batches, from a list of its tables or from Spark's stream of Arrow batches."""
    return _placed(_converted(types, tables), number)


def _pack(types: Mapping[str, pa.DataType], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return packed(pa.table(dict(columns)) for columns, _ in _converted(types, batches))


def _kept_batches(names: list[str], rows: Iterable[pa.RecordBatch], number: int) -> Iterator[Batch]:
    """Some columns of a partition's batches, from what `_pack` made of it."""
    batches = (batch for table in unpacked(rows) for batch in table.to_batches())
    return _placed((({name: batch[name] for name in names}, len(batch)) for batch in batches), number)


def _converted(types: Mapping[str, pa.DataType], tables: Iterable[Any]) -> Iterator[tuple[Cells, int]]:
    for table in tables if isinstance(tables, list) else _joined(tables, types):
        for batch in MemorySource(table)._scan(types).batches(use_threads=False):
            yield {name: _in_type(name, cells, types[name]) for name, cells in batch.columns.items()}, batch.rows


def _placed(parts: Iterable[tuple[Cells, int]], number: int) -> Iterator[Batch]:
    done = 0
    for columns, rows in parts:
        yield Batch(columns, [FileRows(f"partition-{number}", done, rows)], (number << _PARTITION_BITS) + done)
        done += rows


def _joined(batches: Iterable[pa.RecordBatch], names: Collection[str]) -> Iterator[pa.Table]:
    """Spark's batches, which come too small, as larger tables with these column names."""
    runs = runs_of(batches, len, batch_rows(len(names)))
    return (pa.Table.from_batches(run).rename_columns(list(names)) for run in runs)


def _in_type(name: str, cells: pa.Array, wanted: pa.DataType) -> pa.Array:
    try:
        cells = conform(cells, wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DnbError(
            f"Column {name!r} is {wanted} in one partition and {cells.type} in another. Give it one type."
        ) from error
    return encoded(cells) if pa.types.is_string(cells.type) else cells  # once, for all who read it


@dataclass(frozen=True, eq=False)
class _Answering:
    """Applies an answer to one partition, on a worker."""

    answer: Answer
    spellings: Mapping[str, str]
    types: Mapping[str, pa.DataType]
    schema: pa.Schema

    def for_spark(self, keep: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in _joined(batches, dict.fromkeys([*self.types, *keep])):
            columns = [*table.select(keep).columns, *self._answers(table).columns]
            yield from pa.table(columns, [*keep, *self.schema.names]).to_batches()

    def for_pandas(self, keep: list[Any], partition: Any) -> Any:
        import pandas as pd

        return pd.concat([partition[keep], self._answers(partition).to_pandas().set_axis(partition.index)], axis=1)

    def _answers(self, table: Any) -> pa.Table:
        answers = (
            self.answer({name: batch.columns[stored] for name, stored in self.spellings.items()}, batch.rows)
            for batch in _batches(self.types, [table], 0)
        )
        return pa.concat_tables([self.schema.empty_table(), *(answer.cast(self.schema) for answer in answers)])

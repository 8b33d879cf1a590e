"""A Dask or Spark DataFrame as a source. Its rows stay where they are, and are computed again for each pass."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from dnb.builds import guarded
from dnb.counting.batch import Batch, Stretch
from dnb.counting.reduction import FrameScan
from dnb.counting.strings import encoded
from dnb.data.memory import MemorySource
from dnb.data.source import Source, batch_rows, check_unique
from dnb.data.types import conform, plain
from dnb.errors import DnbError

_PARTITION_BITS = 36  # of a row's position, for its place in its partition
_ROWS_FOR_TYPES = 1000

Answer = Callable[[Mapping[str, pa.Array], int], pa.Table]
"""A table about some rows, from their cells and their number."""


class FrameSource(Source):
    """What the two kinds have in common."""

    name = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self.frame, self._sums = frame, dict[str, int]()
        self.columns = [str(name) for name in frame.columns]
        check_unique(self.columns, self.name)

    def _scan(self, columns: Iterable[str]) -> FrameScan:
        types = {name: self.type_of(name) for name in columns}
        return FrameScan(self._select(list(types)), self.rows, partial(_batches, types), self._sums)

    @abstractmethod
    def lazily(self, answer: Answer, reads: list[str], keep: list[str], schema: pa.Schema) -> Any:
        """A lazy frame of the same kind: the `keep` columns, then `schema`, which `answer` gives from `reads`."""

    @abstractmethod
    def _select(self, columns: list[str]) -> Any: ...


class SparkFrame(FrameSource):
    """A Spark DataFrame, classic or through Connect."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame)
        self.categoricals = set()

    @cached_property
    def rows(self) -> int:  # type: ignore[override]
        """Counted when first needed."""
        return int(self.frame.count())

    def _type_of(self, column: str) -> pa.DataType:
        from pyspark.sql.pandas.types import to_arrow_schema
        from pyspark.sql.types import StructType

        return plain(to_arrow_schema(StructType([self._schema[column]]), timezone="UTC").types[0])

    def lazily(self, answer: Answer, reads: list[str], keep: list[str], schema: pa.Schema) -> Any:
        """A lazy frame of the same kind: the `keep` columns, then `schema`, which `answer` gives from `reads`."""
        from pyspark.sql.pandas.types import from_arrow_schema
        from pyspark.sql.types import StructType

        result = StructType([*(self._schema[name] for name in keep), *from_arrow_schema(schema).fields])
        task = partial(_spark_answers, answer, {name: self.type_of(name) for name in reads}, keep, schema)
        return self._select(list(dict.fromkeys([*reads, *keep]))).mapInArrow(guarded(task, "Spark executor"), result)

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

        super().__init__(frame)
        self._own_names = dict(zip(self.columns, frame.columns, strict=True))
        is_open = any(dtype.name in ("object", "category") for dtype in frame.dtypes)
        head = frame.partitions[0].map_partitions(_first_rows).compute() if is_open else make_meta(frame)
        self._head = MemorySource(head)
        self.categoricals = self._head.categoricals

    @cached_property
    def rows(self) -> int:  # type: ignore[override]
        """Counted when first needed."""
        return len(self.frame)

    def _type_of(self, column: str) -> pa.DataType:
        found = self._head.type_of(column)
        return pa.string() if pa.types.is_null(found) else found

    def lazily(self, answer: Answer, reads: list[str], keep: list[str], schema: pa.Schema) -> Any:
        """A lazy frame of the same kind: the `keep` columns, then `schema`, which `answer` gives from `reads`."""
        kept = [self._own_names[name] for name in keep]
        task = partial(_pandas_answers, answer, {name: self.type_of(name) for name in reads}, kept, schema)
        return self._select(list(dict.fromkeys([*reads, *keep]))).map_partitions(
            guarded(task, "Dask worker"), meta=task(self._head.table.iloc[:0])
        )

    def _select(self, columns: list[str]) -> Any:
        return self.frame[[self._own_names[name] for name in columns]]


def frame_source(data: Any) -> FrameSource | None:
    """The source for a Dask or Spark DataFrame; None for anything else."""
    package = type(data).__module__.partition(".")[0]
    if package == "pyspark":
        return SparkFrame(data.to_spark() if hasattr(type(data), "to_spark") else data)
    return DaskFrame(data) if package == "dask" and hasattr(data, "columns") else None


def _first_rows(partition: Any) -> Any:
    return partition.head(_ROWS_FOR_TYPES)


def _batches(types: Mapping[str, pa.DataType], tables: Iterable[Any], number: int) -> Iterator[Batch]:
    """A partition's batches, from its pandas table or from Arrow batches, which come too small and are joined."""
    done, file = 0, f"partition-{number}"
    for table in _joined(tables, list(types)):
        for batch in MemorySource(table)._scan(types).batches(use_threads=False):
            columns = {name: _in_type(name, cells, types[name]) for name, cells in batch.columns.items()}
            yield Batch(columns, [Stretch(file, done, batch.rows)], (number << _PARTITION_BITS) + done)
            done += batch.rows


def _joined(tables: Iterable[Any], names: list[str]) -> Iterator[Any]:
    """Spark's batches as larger tables with these column names. Any other table passes as it is."""
    rows, waiting = batch_rows(len(names)), list[pa.RecordBatch]()
    for table in tables:
        if not isinstance(table, pa.RecordBatch):
            yield table
            continue
        if waiting and sum(map(len, waiting)) + len(table) > rows:
            yield pa.Table.from_batches(waiting)
            waiting = []
        waiting.append(table.rename_columns(names))
    if waiting:
        yield pa.Table.from_batches(waiting)


def _in_type(name: str, cells: pa.Array, wanted: pa.DataType) -> pa.Array:
    try:
        cells = conform(cells, wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DnbError(
            f"Column {name!r} is {wanted} in one partition and {cells.type} in another. Give it one type."
        ) from error
    return encoded(cells) if pa.types.is_string(cells.type) else cells  # once, for all who read it


def _answer(answer: Answer, types: Mapping[str, pa.DataType], table: Any, schema: pa.Schema) -> pa.Table:
    answers = [answer(batch.columns, batch.rows).cast(schema) for batch in _batches(types, [table], 0)]
    return pa.concat_tables([schema.empty_table(), *answers])


def _spark_answers(
    answer: Answer,
    types: Mapping[str, pa.DataType],
    keep: list[str],
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for table in _joined(batches, list(dict.fromkeys([*types, *keep]))):
        answers = _answer(answer, types, table, schema)
        yield from pa.table([*table.select(keep).columns, *answers.columns], [*keep, *schema.names]).to_batches()


def _pandas_answers(
    answer: Answer, types: Mapping[str, pa.DataType], keep: list[Any], schema: pa.Schema, partition: Any
) -> Any:
    answers = _answer(answer, types, partition, schema).to_pandas()
    return partition[keep].assign(**{name: answers[name].array for name in schema.names})

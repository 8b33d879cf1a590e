"""How a peer gets at an input: as parts to work through on every core, or as Polars frames."""

import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.fs
import pyarrow.parquet as pq

BATCH_ROWS = 65_536
CORES = os.cpu_count() or 1

Part = Iterable[pa.RecordBatch]
"""Some rows, with their strings as dictionaries unless they are read as text."""


class Rows(ABC):
    @abstractmethod
    def each_part(self, work: Callable[[Part], Any], *, as_text: bool = False) -> list[Any]: ...

    def each_frame(self, work: Callable[[pl.LazyFrame], Any]) -> list[Any]:
        return self.each_part(partial(_as_frame, work), as_text=True)

    def table(self, *, as_text: bool = False) -> pa.Table:
        parts = self.each_part(list, as_text=as_text)
        return pa.concat_tables(pa.table(batch) for part in parts for batch in part)

    def decode(self, *, as_text: bool = False) -> None:
        """The floor: decode every column, and do nothing with it."""
        self.each_part(_drain, as_text=as_text)


@dataclass(frozen=True)
class Parquet(Rows):
    files: Sequence[str | Path]

    def each_part(self, work: Callable[[Part], Any], *, as_text: bool = False) -> list[Any]:
        threads = 4 * CORES if _is_remote(self.files[0]) else CORES
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda file: work(self._batches(file, as_text)), self.files))

    def each_frame(self, work: Callable[[pl.LazyFrame], Any]) -> list[Any]:
        remote = (
            {"storage_options": _store_settings(), "credential_provider": None} if _is_remote(self.files[0]) else {}
        )
        return [work(pl.scan_parquet(list(self.files), **remote))]

    def _batches(self, file: str | Path, as_text: bool) -> Iterator[pa.RecordBatch]:
        filesystem, path = located(file)
        with filesystem.open_input_file(path) as handle:
            metadata = pq.read_metadata(handle)
            strings = None if as_text else metadata.schema.names
            reader = pq.ParquetFile(handle, metadata=metadata, read_dictionary=strings, pre_buffer=_is_remote(file))
            yield from reader.iter_batches(BATCH_ROWS, use_threads=len(self.files) < CORES)


@dataclass(frozen=True)
class Csv(Rows):
    path: Path
    schema: pa.Schema

    def each_part(self, work: Callable[[Part], Any], *, as_text: bool = False) -> list[Any]:
        quoted_lines = pa.csv.ParseOptions(newlines_in_values=True)
        batches = pa.csv.open_csv(
            self.path, None, quoted_lines, pa.csv.ConvertOptions(column_types=self.schema, strings_can_be_null=True)
        )
        with ThreadPoolExecutor(CORES) as pool:
            return list(pool.map(lambda batch: work(_coded([batch], as_text)), batches))

    def each_frame(self, work: Callable[[pl.LazyFrame], Any]) -> list[Any]:
        return [work(pl.scan_csv(self.path))]


@dataclass(frozen=True)
class InMemory(Rows):
    """A pandas, Polars or Arrow table."""

    data: Any

    def each_part(self, work: Callable[[Part], Any], *, as_text: bool = False) -> list[Any]:
        table = _arrow(self.data)
        step = -(-len(table) // CORES)
        parts = (_coded(table.slice(at, step).to_batches(BATCH_ROWS), as_text) for at in range(0, len(table), step))
        with ThreadPoolExecutor(CORES) as pool:
            return list(pool.map(work, parts))

    def each_frame(self, work: Callable[[pl.LazyFrame], Any]) -> list[Any]:
        return [work(pl.LazyFrame(self.data if isinstance(self.data, pl.DataFrame) else _arrow(self.data)))]


@dataclass(frozen=True)
class DaskRows(Rows):
    frame: Any

    def each_part(self, work: Callable[[Part], Any], *, as_text: bool = False) -> list[Any]:
        import dask

        def task(partition: Any) -> Any:
            return work(_coded(_arrow(partition).to_batches(BATCH_ROWS), as_text))

        return list(dask.compute(*map(dask.delayed(task), self.frame.to_delayed())))


@dataclass(frozen=True)
class SparkRows(Rows):
    frame: Any

    def each_part(self, work: Callable[[Part], Any], *, as_text: bool = False) -> list[Any]:
        def task(batches: Part) -> Iterator[pa.RecordBatch]:
            if batches := list(batches):
                part = pa.Table.from_batches(batches).combine_chunks().to_batches(BATCH_ROWS)
                yield pa.record_batch({"result": [pickle.dumps(work(_coded(part, as_text)))]})

        return [pickle.loads(row.result) for row in self.frame.mapInArrow(task, "result binary").collect()]

    def table(self, *, as_text: bool = False) -> pa.Table:
        return InMemory(self.frame.toArrow()).table(as_text=as_text)


def located(location: str | Path) -> tuple[pa.fs.FileSystem, str]:
    """Arrow's own filesystem for a path or an S3 URL, which is faster than s3fs, and the path on it."""
    if not _is_remote(location):
        return pa.fs.LocalFileSystem(), str(location)
    settings = _store_settings()
    store = pa.fs.S3FileSystem(endpoint_override=settings["aws_endpoint_url"], region=settings["aws_region"])
    return store, str(location).removeprefix("s3://")


def _is_remote(location: str | Path) -> bool:
    return str(location).startswith("s3://")


def _store_settings() -> dict[str, str]:
    names = "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
    return {name.lower(): os.environ[name] for name in names} | {"aws_allow_http": "true"}


def _arrow(data: Any) -> pa.Table:
    if isinstance(data, pl.DataFrame):
        return data.to_arrow(compat_level=pl.CompatLevel.newest())
    return data if isinstance(data, pa.Table) else pa.Table.from_pandas(data, preserve_index=False)


def _coded(batches: Part, as_text: bool) -> Iterator[pa.RecordBatch]:
    strings = pa.string(), pa.large_string(), pa.string_view()
    for batch in batches:
        columns = [one.dictionary_encode() if one.type in strings and not as_text else one for one in batch.columns]
        yield pa.record_batch(columns, batch.column_names)


def _as_frame(work: Callable[[pl.LazyFrame], Any], part: Part) -> Any:
    return work(pl.LazyFrame(pa.Table.from_batches(part)))


def _drain(part: Part) -> None:
    for _ in part:
        pass

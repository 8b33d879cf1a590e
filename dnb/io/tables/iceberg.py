"""The current snapshot of an Iceberg table."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import ServerError, ServiceUnavailableError
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.schema import index_by_name
from pyiceberg.table import FileScanTask, StaticTable, Table
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform, TimeTransform
from pyiceberg.types import IntegerType, NestedField

from dnb.errors import DnbError, TransientError
from dnb.io.storage.faults import first_line
from dnb.io.storage.folder import Folder
from dnb.io.storage.listing import Listing
from dnb.io.storage.locations import CATALOG, accessing, at_once, locate, portable, shown
from dnb.io.tables.files import LiveFile, snapshot_listing, unsupported
from dnb.io.tables.snapshot import ColumnMapping, Snapshot, TableFile, deletion_bits

_METADATA_FILE = re.compile(r"v?(\d+)(-[-\w]+)?(\.gz)?\.metadata\.json")


class StoreFileIO(FsspecFileIO):
    """Has PyIceberg read metadata with the same settings and credentials as the data."""

    def new_input(self, location: str) -> FsspecInputFile:
        """A file to read."""
        return FsspecInputFile(location, locate(location)[0])


def iceberg_files(location: str) -> Listing:
    """The live files of a table, which is given by its folder, a metadata file, or its name in a catalog."""
    name = shown(location)
    with _reading(name):
        table = _load(location)
        tasks = list(table.scan().plan_files())
        if other := {task.file.file_format for task in tasks} - {FileFormat.PARQUET}:
            raise unsupported(name, f"{other.pop().name} files")
        deleted = _deleted_rows(table, tasks, name)

    schema, current = table.schema().as_arrow(), table.current_snapshot()
    by_id = {field.field_id: field.name for field in table.schema().fields}
    older = ((one.field_id, old) for one in table.name_mapping() or () for old in one.names)
    columns = ColumnMapping(by_id, {old.lower(): by_id[at] for at, old in older if at in by_id}, _reshaped(table))
    defaults = {one.name: one.initial_default for one in table.schema().fields if one.initial_default is not None}
    specs = {spec: table.specs()[spec].fields for spec in {task.file.spec_id for task in tasks}}
    in_all = set.intersection(set(by_id), *({part.source_id for part in parts} for parts in specs.values()))
    shared = {part.name for parts in specs.values() for part in parts if all(part in one for one in specs.values())}
    scalar = cache(lambda column, value: _scalar(value, schema.field(column).type))

    def live(file: DataFile) -> LiveFile:
        values, partition = {column: scalar(column, value) for column, value in defaults.items()}, dict[str, object]()
        for at, part in enumerate(specs[file.spec_id]):
            value, is_folder = file.partition[at], part.name in shared and part.source_id in in_all
            if isinstance(part.transform, IdentityTransform) and (column := by_id.get(part.source_id)):
                values[column] = scalar(column, value)
                if is_folder:
                    partition[column] = values[column].as_py()
            elif isinstance(part.transform, TimeTransform) and is_folder:
                partition[part.name] = None if value is None else part.transform.to_human_string(IntegerType(), value)
        content = TableFile(columns, values, deleted.get(file.file_path, b""))
        return LiveFile(file.file_path, file.file_size_in_bytes, partition, content)

    snapshot = Snapshot.of(f"Iceberg snapshot {current.snapshot_id}" if current else "no snapshot", schema)
    return snapshot_listing(name, table.location(), snapshot, [live(task.file) for task in tasks], list(by_id.items()))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    with accessing(name):
        try:
            yield
        except Exception as error:
            if "equality deletes" in str(error):
                raise unsupported(name, "equality deletes") from error
            is_theirs = type(error).__module__.startswith(("pyiceberg", "pydantic", "sqlalchemy"))
            if not (is_theirs or type(error) in (ValueError, NotImplementedError, EOFError)):
                raise
            kind = TransientError if isinstance(error, ServerError | ServiceUnavailableError) else DnbError
            raise kind(f"Cannot read the Iceberg table {name} ({first_line(error)}).") from error


def _load(location: str) -> Table:
    if location.startswith(CATALOG):
        catalog, _, table = location.removeprefix(CATALOG).partition("/")
        if "." not in table:
            raise DnbError(f"{shown(location)} names no table. Write it as {CATALOG}CATALOG/NAMESPACE.TABLE.")
        return load_catalog(catalog).load_table(table)
    url = portable(location).rstrip("/")
    file = url if url.endswith(".metadata.json") else _newest_metadata(url)
    return StaticTable.from_metadata(file, {"py-io-impl": f"{__name__}.{StoreFileIO.__name__}"})


def _newest_metadata(table: str) -> str:
    """The metadata file with the highest number. A version hint can lag behind, and so is not asked."""
    folder = Folder(f"{table}/metadata")
    numbered = sorted((int(found[1]), name) for name in folder.files() if (found := _METADATA_FILE.fullmatch(name)))
    numbers = [number for number, _ in numbered]
    # A commit that failed leaves a second file of its number, and so does a table that was made again in its place.
    if not numbers or numbers.count(numbers[-1]) > 1 or numbers.count(0) > 1:
        raise DnbError(
            f"Only its catalog knows which metadata file of {shown(table)} is current. Give that file, or "
            f"{CATALOG}CATALOG/NAMESPACE.TABLE."
        )
    return folder.url(numbered[-1][1])


def _reshaped(table: Table) -> frozenset[str]:
    """The columns within which a field has been renamed or dropped."""
    now = {field.field_id: field for field in table.schema().fields}
    return frozenset(
        now[old.field_id].name
        for schema in table.schemas().values()
        for old in schema.fields
        if old.field_id in now and not _inner_names(old) <= _inner_names(now[old.field_id])
    )


def _inner_names(field: NestedField) -> set[tuple[str, int]]:
    return set() if field.field_type.is_primitive else set(index_by_name(field.field_type).items())


def _deleted_rows(table: Table, tasks: list[FileScanTask], name: str) -> dict[str, bytes]:
    """By data file. A delete file may also name data files to which it does not apply."""
    files = {file.file_path: file for task in tasks for file in task.delete_files}
    if other := {file.file_format for file in files.values()} - {FileFormat.PARQUET, FileFormat.PUFFIN}:
        raise unsupported(name, f"{other.pop().name} delete files")
    read = at_once(locate(table.location())[0], [partial(_positions, table, file) for file in files.values()])
    found, none = dict(zip(files, read, strict=True)), np.zeros(0, np.int64)
    return {
        path: deletion_bits(np.concatenate([found[file.file_path].get(path, none) for file in task.delete_files]))
        for task in tasks
        if task.delete_files and (path := task.file.file_path)
    }


def _positions(table: Table, deletes: DataFile) -> Mapping[str, np.ndarray]:
    with table.io.new_input(deletes.file_path).open() as file:
        content = file.read()
    if deletes.file_format == FileFormat.PUFFIN:
        vectors = deletion_vectors_from_puffin_file(PuffinFile(content))
        return {one.referenced_data_file: one.to_vector().to_numpy().astype(np.int64) for one in vectors}
    rows = pq.ParquetFile(pa.BufferReader(content)).read(["file_path", "pos"])
    grouped = rows.group_by("file_path").aggregate([("pos", "list")])
    return {
        path.as_py(): some.values.to_numpy()
        for path, some in zip(grouped["file_path"], grouped["pos_list"], strict=True)
    }


def _scalar(value: Any, type_: pa.DataType) -> pa.Scalar:
    """Iceberg holds dates and times as integers, which Arrow takes, and a UUID as one or as its bytes."""
    return pa.scalar(getattr(value, "bytes", value), getattr(type_, "storage_type", type_))

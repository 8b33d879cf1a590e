"""The newest version of a Delta table."""

import os
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dnb.errors import DnbError
from dnb.io.storage.faults import first_line
from dnb.io.storage.listing import Listing
from dnb.io.storage.locations import accessing, locate, portable, shown
from dnb.io.tables.files import LiveFile, snapshot_listing, unsupported
from dnb.io.tables.snapshot import ColumnMapping, Snapshot, TableFile, deletion_bits

_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"


def delta_files(location: str) -> Listing:
    """The live files of the table in a folder."""
    name, url = shown(location), portable(location).rstrip("/")
    try:
        with accessing(location):
            table = DeltaTable(url, storage_options=_storage_options(url))
            features = {one.removesuffix("-preview") for one in table.protocol().reader_features or ()}
            if unknown := features - _READER_FEATURES:
                raise unsupported(name, f"the Delta feature {', '.join(sorted(unknown))}")
            actions = pa.table(table.get_add_actions(flatten=True))
            deleted = _deleted_rows(table, actions)
    except DeltaError as error:
        raise DnbError(f"Cannot read the Delta table {name} ({first_line(error)}).") from error

    schema, metadata = pa.schema(table.schema().to_arrow()), table.metadata()
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    columns = _mapping([field for field in schema if field.name not in metadata.partition_columns], mode)
    partitions = {column: actions[f"partition.{column}"] for column in metadata.partition_columns if len(actions)}
    files, root = [], unquote(table.table_uri)
    for at, (path, size) in enumerate(zip(*actions.select(["path", "size_bytes"]).to_pydict().values(), strict=True)):
        path = unquote(path)
        is_absolute = path.startswith(("/", "file:")) or "://" in path
        values = {column: cells[at] for column, cells in partitions.items()}
        content = TableFile(columns, values, deleted.pop(_key(path if is_absolute else root + path), b""))
        partition = {column: value.as_py() for column, value in values.items()}
        files.append(LiveFile(path if is_absolute else f"{url}/{path}", size, partition, content))
    if deleted:
        raise unsupported(name, f"a deletion vector for {next(iter(deleted))}, a file that is not among its own")
    snapshot = Snapshot.of(f"Delta version {table.version()}", schema)
    return snapshot_listing(name, url, snapshot, files, mode != "none" and columns.by_name)


def _storage_options(url: str) -> dict[str, str]:
    """The settings that lead the library's own client to the server that the data is read from."""
    filesystem, _ = locate(url)
    options, endpoint = {}, os.environ.get("AWS_ENDPOINT_URL", "")
    if getattr(filesystem, "connection_string", None):
        client = filesystem.service_client
        endpoint, _, signature = client.url.partition("?")
        options = {
            "azure_storage_endpoint": endpoint.rstrip("/"),
            "azure_storage_account_name": client.account_name,
            "azure_storage_account_key": getattr(client.credential, "account_key", None),
            "azure_storage_sas_key": signature,
        }
    if endpoint.startswith("http://"):
        options["allow_http"] = "true"
    return {name: value for name, value in options.items() if value}


def _mapping(fields: list[pa.Field], mode: str) -> ColumnMapping:
    if mode == "none":
        return ColumnMapping({}, {field.name.lower(): field.name for field in fields})
    return ColumnMapping(
        {int(field.metadata[b"delta.columnMapping.id"]): field.name for field in fields if mode == "id"},
        {field.metadata[_PHYSICAL_NAME].decode().lower(): field.name for field in fields},
        frozenset(field.name for field in fields if _is_reshaped(field.type)),
    )


def _is_reshaped(type_: pa.DataType) -> bool:
    return any(
        (field.metadata or {}).get(_PHYSICAL_NAME, field.name.encode()).decode() != field.name
        or _is_reshaped(field.type)
        for field in map(type_.field, range(type_.num_fields))
    )


def _deleted_rows(table: DeltaTable, actions: pa.Table) -> dict[str, bytes]:
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    # The library gives no vectors for a table with widened types, so it is asked only if some file has one.
    if not len(actions) or actions["deletion_vector.storageType"].null_count == len(actions):
        return {}
    return {
        _key(unquote(path.as_py())): deletion_bits(np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False)))
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for path, kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _key(url: str) -> str:
    """A file's URL without its scheme, which has several spellings."""
    return url.removeprefix("file:").rpartition("://")[2].lstrip("/")

"""Delta and Iceberg tables behind one interface, with the deletes that their Python libraries cannot write."""

import json
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyroaring import BitMap

_DELETION_VECTOR_MAGIC = 1681511377


class Delta:
    def __init__(self, folder, rows, partition_by=(), **configuration):
        self.location = str(folder / "my table")
        settings = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name"} | configuration
        write_deltalake(self.location, rows, partition_by=list(partition_by) or None, configuration=settings)

    @property
    def table(self):
        return DeltaTable(self.location)

    @property
    def snapshot(self):
        return f"Delta version {self.table.version()}"

    def append(self, rows):
        write_deltalake(self.location, rows, mode="append")

    def compact(self):
        write_deltalake(self.location, self.scan(), mode="overwrite")

    def scan(self):
        rows = pa.table(QueryBuilder().register("t", self.table).execute("select * from t").read_all())
        return rows.cast(pa.schema(field.remove_metadata() for field in pa.schema(self.table.schema().to_arrow())))

    def commit(self, *actions):
        path = Path(self.location, "_delta_log", f"{self.table.version() + 1:020}.json")
        path.write_text("\n".join(map(json.dumps, actions)))

    def actions(self, kind):
        logs = sorted(Path(self.location, "_delta_log").glob("*.json"))
        return [one[kind] for log in logs for one in map(json.loads, log.read_text().splitlines()) if kind in one]

    def alter(self, changes, *features):
        metadata, protocol = self.actions("metaData")[-1], self.actions("protocol")[-1]
        schema = json.loads(metadata["schemaString"])
        schema["fields"] = [field | changes.get(field["name"], {}) for field in schema["fields"]]
        protocol |= {key: sorted({*protocol[key], *features}) for key in ("readerFeatures", "writerFeatures")}
        self.commit({"protocol": protocol}, {"metaData": metadata | {"schemaString": json.dumps(schema)}})

    def rename(self, names):
        self.alter({old: {"name": new} for old, new in names.items()})

    def delete(self, positions):
        """From the newest file, by a deletion vector as the Delta protocol describes it."""
        add, path = self.actions("add")[-1], Path(self.location, f"{uuid.uuid4()}.bin")
        vector = struct.pack("<IQI", _DELETION_VECTOR_MAGIC, 1, 0) + BitMap(positions).serialize()
        path.write_bytes(b"\x01" + struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector)))
        where = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1}
        described = where | {"sizeInBytes": len(vector), "cardinality": len(positions)}
        self.commit({"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": described}})


class Iceberg:
    def __init__(self, folder, rows, partition_by=(), **properties):
        self.catalog = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}
        (catalog := load_catalog("lake", **self.catalog)).create_namespace("sales")
        self.table = catalog.create_table("sales.orders", rows.schema, properties=properties)
        with self.table.update_spec() as spec:
            for one in partition_by:
                spec.add_identity(one) if isinstance(one, str) else spec.add_field(*one)
        self.location = self.table.location().removeprefix("file://")
        self.append(rows)

    @property
    def snapshot(self):
        return f"Iceberg snapshot {self.table.current_snapshot().snapshot_id}"

    def append(self, rows):
        self.table.append(rows)

    def compact(self):
        self.table.overwrite(self.scan())

    def scan(self):
        return self.table.scan().to_arrow()

    def rename(self, names):
        for step in ({old: f"{new}_" for old, new in names.items()}, {f"{new}_": new for new in names.values()}):
            with self.table.update_schema() as schema:
                for old, new in step.items():
                    schema.rename_column(old, new)

    def delete(self, positions, content=DataFileContent.POSITION_DELETES):
        """From the newest file, by a delete file."""
        newest = max((task.file for task in self.table.scan().plan_files()), key=_written_at)
        path = Path(self.location, "data", f"{uuid.uuid4()}-deletes.parquet")
        pq.write_table(pa.table({"file_path": [newest.file_path] * len(positions), "pos": list(positions)}), path)
        file = DataFile.from_args(
            content=content,
            file_path=f"file://{path}",
            file_format=FileFormat.PARQUET,
            partition=newest.partition,
            record_count=len(positions),
            file_size_in_bytes=path.stat().st_size,
        )
        file.spec_id = newest.spec_id
        with self.table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(file)


def _written_at(file):
    return Path(file.file_path.removeprefix("file://")).stat().st_mtime_ns

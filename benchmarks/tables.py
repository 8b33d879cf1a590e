"""Delta and Iceberg tables against their own files as plain Parquet."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import convert_to_deltalake
from pyiceberg.catalog import load_catalog

import dnb
from benchmarks.measure import best
from benchmarks.results import Result, Speed
from benchmarks.workloads import LABEL, Workloads

_MOST_SLOWDOWN = 1.2


def table_train(workloads: Workloads) -> Iterator[Result]:
    table = workloads.table("mixed")

    def seconds(data: object) -> float:
        return best(lambda: dnb.train(data, target=LABEL, structure="nb"))

    with workloads.scratch() as scratch, dnb.local_cluster():
        floor = best(lambda: pq.read_table(table.path))
        for name, made in {"Delta": as_delta, "Iceberg": as_iceberg}.items():
            own, plain = seconds(made(table.files, scratch)), seconds(table.path)
            yield Speed(
                f"{table}, as {name}: NB train", own, "dnb on Parquet", plain, floor, round(1 / _MOST_SLOWDOWN, 2)
            )


def as_delta(files: Sequence[Path], scratch: Path) -> str:
    """The location of a table of copies of some files."""
    (folder := scratch / "delta").mkdir()
    for file in files:
        shutil.copy(file, folder)
    convert_to_deltalake(folder)
    return str(folder)


def as_iceberg(files: Sequence[Path], scratch: Path) -> str:
    """The location of a table of some files, which stay where they are."""
    catalog = load_catalog("lake", uri=f"sqlite:///{scratch}/catalog.db", warehouse=f"file://{scratch}")
    catalog.create_namespace("lake")
    (table := catalog.create_table("lake.rows", pq.read_schema(files[0]))).add_files(list(map(str, files)))
    return table.location()

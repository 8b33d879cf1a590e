"""Delta and Iceberg tables against their own files as plain Parquet."""

import shutil
from collections.abc import Iterator

import pyarrow.parquet as pq
from deltalake import convert_to_deltalake
from pyiceberg.catalog import load_catalog

import dnb
from benchmarks.measure import best
from benchmarks.results import Result, Speed
from benchmarks.workloads import LABEL, Workloads

_MOST_SLOWDOWN = 1.2


def table_train(workloads: Workloads) -> Iterator[Result]:
    files = workloads.table("mixed").files
    work = f"{sum(pq.read_metadata(file).num_rows for file in files) / 1e6:g}M rows: NB train"
    with workloads.scratch() as scratch, dnb.local_cluster():
        for folder in (scratch / "plain", scratch / "delta"):
            folder.mkdir()
            copies = [shutil.copy(file, folder) for file in files]
        convert_to_deltalake(scratch / "delta")
        catalog = load_catalog("lake", uri=f"sqlite:///{scratch}/catalog.db", warehouse=f"file://{scratch}")
        catalog.create_namespace("lake")
        (iceberg := catalog.create_table("lake.rows", pq.read_schema(files[0]))).add_files(list(map(str, copies)))

        def seconds(data: object) -> float:
            return best(lambda: dnb.train(data, target=LABEL, structure="nb"))

        floor = best(lambda: pq.read_table(scratch / "plain"))
        for name, data in {"Delta": scratch / "delta", "Iceberg": iceberg.location()}.items():
            own, plain = seconds(data), seconds(scratch / "plain")
            yield Speed(
                f"`mixed` as {name}, {work}", own, "dnb on plain Parquet", plain, floor, round(1 / _MOST_SLOWDOWN, 2)
            )

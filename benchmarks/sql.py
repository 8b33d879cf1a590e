"""How large the exported query of a small model is, and how many rows an engine scores with it in a CPU second."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet as pq

import dnb
from benchmarks import databases
from benchmarks.accuracy import NO_SETS, SMALL_MODEL, file_of
from benchmarks.results import Figure, LeftOut, Result
from benchmarks.workloads import LABEL, Workloads

_TABLES = "adult", "bank-marketing", "census-income-test", "nycflights13", "protein"
_ROWS = 200_000
_LEAST_RATE, _MOST_BYTES = 29_000, 400_000


def measure(workloads: Workloads) -> Iterator[Result]:
    if workloads.sets is None or not databases.has_postgres():
        yield LeftOut("SQL export", NO_SETS if workloads.sets is None else databases.NO_POSTGRES)
        return
    with databases.postgres() as socket_folder:
        for name in _TABLES:
            table = pq.read_table(file_of(workloads.sets, name))
            model, rows = dnb.train(table, LABEL, max_size=SMALL_MODEL), table.take(np.arange(_ROWS) % len(table))
            work, size = f"`{name}`, {model.inspect()['size']:,} numbers", len(model.to_sql().encode())
            yield Figure(f"{work}: bytes over {_MOST_BYTES:,}", f"{size:,}", size / _MOST_BYTES, at_most=1)
            with databases.in_duckdb(rows) as database:
                duckdb = _rate(database, model.to_sql(keep=[LABEL]), time.process_time)
            yield Figure(
                f"{work}: DuckDB over {_LEAST_RATE:,}", f"{duckdb:,.0f} rows", duckdb / _LEAST_RATE, at_least=1
            )
            with databases.in_postgres(socket_folder, rows) as database:
                server = psutil.Process(database.info.backend_pid)
                rate = _rate(database, model.to_sql(dialect="postgres"), lambda one=server: sum(one.cpu_times()[:2]))
            yield Figure(f"{work}: {_LEAST_RATE:,} over PostgreSQL", f"{rate:,.0f} rows", _LEAST_RATE / rate, at_most=3)
            yield Figure(f"{work}: DuckDB over PostgreSQL", f"{rate:,.0f} rows", duckdb / rate)


def _rate(database: Any, query: str, cpu_seconds: Callable[[], float]) -> float:
    """Rows a CPU second, from parsing the query to storing its result."""
    start = cpu_seconds()
    database.execute(f"CREATE TEMPORARY TABLE scores AS {query}")
    return _ROWS / (cpu_seconds() - start)

"""SQL engines with a cap on their memory. Each holds some rows as the table `input`, and runs queries on it."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import psycopg
import pyarrow as pa
from psycopg import sql

MOST_BYTES = 1 << 30
TIME_ZONE = "Asia/Kathmandu"  # No whole number of hours from UTC, so that a query cannot depend on it unseen.
NO_POSTGRES = "needs PostgreSQL's server programs"
_NOBODY = 65534


@contextmanager
def in_duckdb(rows: pa.Table) -> Iterator[Any]:
    settings = {"autoinstall_known_extensions": False, "memory_limit": f"{MOST_BYTES}B", "temp_directory": ""}
    with duckdb.connect(config=settings) as database:
        database.execute(f"SET TimeZone = '{TIME_ZONE}'")
        database.from_arrow(rows).create("input")
        yield database


@contextmanager
def in_sqlite(rows: pa.Table) -> Iterator[Any]:
    """Times and decimals are stored as text, as is the custom."""
    columns = (one.cast(pa.string()) if _is_text_in_sqlite(one.type) else one for one in rows.columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"PRAGMA hard_heap_limit = {MOST_BYTES}")
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in rows.column_names)
        database.execute(f"CREATE TABLE input ({names})")
        values = zip(*(one.to_pylist() for one in columns), strict=True)
        database.executemany(f"INSERT INTO input VALUES ({', '.join('?' * rows.num_columns)})", values)
        yield database


@contextmanager
def in_postgres(socket_folder: str, rows: pa.Table) -> Iterator[Any]:
    columns = (
        sql.SQL("{} {}").format(sql.Identifier(one.name), sql.SQL(_postgres_type(one.type))) for one in rows.schema
    )
    with psycopg.connect(host=socket_folder, user="dnb", dbname="postgres") as database:
        database.execute(sql.SQL("CREATE TEMPORARY TABLE input ({})").format(sql.SQL(", ").join(columns)))
        with database.cursor().copy("COPY input FROM STDIN") as copy:
            for row in zip(*(one.to_pylist() for one in rows.columns), strict=True):
                copy.write_row(row)
        yield database


def has_postgres() -> bool:
    return _program("postgres") is not None


@contextmanager
def postgres() -> Iterator[str]:
    """The folder of a fresh server's socket. It listens on no address."""
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            os.chown(folder, _NOBODY, _NOBODY)
            options |= {"user": _NOBODY, "group": _NOBODY}
        subprocess.run(
            [_program("initdb"), "--no-sync", "-U", "dnb", "-E", "UTF8", "--no-locale", "data"], check=True, **options
        )
        settings = ["listen_addresses=", f"unix_socket_directories={folder}", f"timezone={TIME_ZONE}"]
        with subprocess.Popen(
            [_program("postgres"), "-D", "data", *(f"--{one}" for one in settings)],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES)),
            **options,
        ) as server:
            try:
                while server.poll() is None and not _answers(folder):
                    time.sleep(0.05)
                yield folder
            finally:
                server.send_signal(signal.SIGQUIT)


def _program(name: str) -> Any:
    """Debian keeps the server's programs off the PATH."""
    return shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)


def _answers(socket_folder: str) -> bool:
    with suppress(psycopg.OperationalError), psycopg.connect(host=socket_folder, user="dnb", dbname="postgres"):
        return True
    return False


def _is_text_in_sqlite(type_: pa.DataType) -> bool:
    return pa.types.is_temporal(type_) or pa.types.is_decimal(type_)


def _postgres_type(type_: pa.DataType) -> str:
    if pa.types.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    exact = {pa.float32(): "real", pa.float64(): "float8", pa.bool_(): "boolean", pa.date32(): "date"}
    return exact.get(
        type_, "bigint" if pa.types.is_integer(type_) else "numeric" if pa.types.is_decimal(type_) else "text"
    )

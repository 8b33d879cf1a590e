"""Passes as Spark jobs: `mapInArrow` folds each piece, and rounds of shuffles merge the partials.

Only DataFrame calls are used, so it runs the same through Spark Connect. The driver collects a single row.
"""

import json
import os
import pickle
import re
import socket
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, cast

import pyarrow as pa

from dnb import errors
from dnb.counting.reduction import Batch, FrameScan, Partial, Reduction, Result, Scan
from dnb.engines import tasks
from dnb.engines.builds import build_reporter, check_builds
from dnb.engines.dask import DaskEngine
from dnb.engines.frames import audited, checked
from dnb.engines.progress import Progress, log_progress
from dnb.errors import DnbError, PassingError

_FAN_IN = 8
_PARTIALS = "number long, partial binary"
_OUR_ERROR = re.compile(r"dnb-error:([0-9a-f]+);")


@dataclass(frozen=True)
class SparkEngine:
    """Runs on a Spark session, which it never stops."""

    session: Any
    progress: Progress = log_progress

    def map(self, scan: Scan | FrameScan, function: Callable[[Iterable[Batch]], Result], title: str) -> list[Result]:
        """Apply `function` to disjoint streams of batches that cover the scan."""
        return self.reduce(scan, tasks.collecting(function), title)

    def working(self, title: str) -> AbstractContextManager[object]:
        """Show that the driver is at work between passes."""
        return self.progress(title, None)

    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""
        if not isinstance(scan, FrameScan) and scan.in_memory:
            return DaskEngine(None, self.progress).reduce(scan, reduction, title)
        slots = self._slots
        if isinstance(scan, FrameScan):
            with self.progress(title, scan.rows):
                fold = partial(_fold_partition, audited(reduction), scan.batches)
                folded = scan.frame.mapInArrow(partial(_marking_errors, fold), _PARTIALS)
                return cast(Result, checked(scan, self._merged(folded, audited(reduction), _partitions(scan.frame))))
        pieces = scan.split(slots)
        with self.progress(title, sum(piece.rows for piece in pieces)):
            fold = partial(_fold_pieces, reduction, list(zip(pieces, tasks.lanes(pieces, slots), strict=True)))
            numbers = self.session.range(0, len(pieces), 1, len(pieces))
            return cast(
                Result,
                self._merged(numbers.mapInArrow(partial(_marking_errors, fold), _PARTIALS), reduction, len(pieces)),
            )

    def _merged(self, partials: Any, reduction: Reduction[Any, Any], count: int) -> Any:
        while count > _FAN_IN:
            count = -(-count // _FAN_IN)
            grouped = partials.selectExpr(f"number div {_FAN_IN} as parent", "number", "partial").repartition(
                count, "parent"
            )
            partials = grouped.sortWithinPartitions("number").mapInArrow(
                partial(_marking_errors, partial(_combine, reduction)), _PARTIALS
            )
        last = partials.repartition(1).sortWithinPartitions("number")
        (row,) = self._collect(last.mapInArrow(partial(_marking_errors, partial(_finish, reduction)), _PARTIALS))
        return pickle.loads(row["partial"])

    @cached_property
    def _slots(self) -> int:
        """How many tasks run at once. Finding out also checks each executor's dnb."""
        report = build_reporter()

        def probe(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield pa.record_batch(
                {"host": [socket.gethostname()], "build": [report()], "rows": [sum(map(len, batches))]}
            )

        rows = self._collect(self.session.range(1 << 14).mapInArrow(probe, "host string, build string, rows long"))
        check_builds({f"The Spark executor on {row['host']}": row["build"] for row in rows})
        return len(rows)

    def _collect(self, frame: Any) -> Any:
        self.session.addTag(tag := f"dnb-{uuid.uuid4().hex}")
        try:
            with spark_errors():
                return frame.collect()
        except KeyboardInterrupt:
            with suppress(Exception):  # The same Ctrl-C may already have ended a local JVM.
                self.session.interruptTag(tag)
            raise
        finally:
            with suppress(Exception):
                self.session.removeTag(tag)


@contextmanager
def spark_session(address: str | None) -> Iterator[Any]:
    """The active session, unless `address` names a master or Connect URL; else one that is stopped afterwards."""
    try:
        from pyspark.sql import SparkSession
    except ImportError as error:
        raise DnbError("--engine spark needs pyspark. In dnb's folder, run: pip install '.[spark]'") from error

    active = SparkSession.getActiveSession()
    connect = address is not None and address.startswith("sc://")
    if active is not None and not (address and connect):
        if address not in (None, active.conf.get("spark.master", None)):
            raise DnbError(
                f"This process already has a Spark session, so it cannot open {address}. Leave out the address."
            )
        yield active
        return
    builder, master = SparkSession.Builder().appName("dnb"), address or "local[*]"
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config(map={"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"})
    try:
        if connect:
            _check_reachable(master)
            session = builder.remote(master).create()
        else:
            quiet = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
            session = builder.master(master).config(map=quiet).getOrCreate()
    except DnbError:
        raise
    except Exception as error:
        raise DnbError(
            f"Cannot start Spark at {master.partition(';')[0]} ({_first_line(error)}). Check the address, and that "
            "Java 17 or later is installed."
        ) from error
    try:
        yield session
    finally:
        with suppress(Exception):
            session.stop()


@contextmanager
def spark_errors() -> Iterator[None]:
    """Bring dnb's own errors back out of Spark's, and shorten the rest to their cause."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
        if ours := _OUR_ERROR.search(str(error)):
            kind, *arguments = json.loads(bytes.fromhex(ours[1]))
            raise getattr(errors, kind)(*arguments) from None
        raise PassingError(f"The Spark job failed: {_first_line(error)}. See the executors' logs.") from error


def _check_reachable(url: str) -> None:
    """Connect would retry a dead address for ten minutes."""
    host, _, port = url.removeprefix("sc://").partition("/")[0].partition(":")
    try:
        socket.create_connection((host, int(port or 15002)), timeout=10).close()
    except OSError as error:
        raise PassingError(
            f"Cannot reach Spark Connect at {host}:{port or 15002} ({error}). Check that it is running."
        ) from error


def _partitions(frame: Any) -> int:
    try:
        return int(frame.rdd.getNumPartitions())
    except (AttributeError, NotImplementedError):  # Connect has no RDDs.
        return int(frame.selectExpr("spark_partition_id() as id").selectExpr("max(id)").first()[0] or 0) + 1


def _first_line(error: Exception) -> str:
    lines = [line.strip(" :.") for line in str(error).splitlines() if line.strip()]
    return next((line for line in reversed(lines) if re.match(r"\w+Error: ", line)), " ".join(lines[:2]))[:300]


def _marking_errors(
    task: Callable[[Iterator[pa.RecordBatch]], Iterable[tuple[int, Any]]], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    try:
        for number, value in task(batches):
            yield pa.record_batch({"number": [number], "partial": [pickle.dumps(value, pickle.HIGHEST_PROTOCOL)]})
    except DnbError as error:
        raise RuntimeError(f"dnb-error:{json.dumps([type(error).__name__, *error.args]).encode().hex()};") from error


def _fold_pieces(
    reduction: Reduction[Any, Any], pieces: list[Any], batches: Iterator[pa.RecordBatch]
) -> Iterator[tuple[int, Any]]:
    for number in (number for batch in batches for number in batch["id"].to_pylist()):
        yield number, tasks.fold_piece(reduction, *pieces[number])


def _fold_partition(
    reduction: Reduction[Any, Any],
    read: Callable[[Iterable[Any], int], Iterator[Batch]],
    batches: Iterator[pa.RecordBatch],
) -> Iterator[tuple[int, Any]]:
    from pyspark import TaskContext

    number = cast(Any, TaskContext.get()).partitionId()
    yield number, reduction.fold(read(batches, number))


def _combine(reduction: Reduction[Any, Any], batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    for parent, rows in groupby(_rows(batches), lambda row: row["parent"]):
        yield parent, reduction.combine([pickle.loads(row["partial"]) for row in rows])


def _finish(reduction: Reduction[Any, Any], batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    yield (
        0,
        tasks.finish(reduction, *([pickle.loads(row["partial"]) for row in _rows(batches)] or [reduction.fold([])])),
    )


def _rows(batches: Iterator[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    return (row for batch in batches for row in batch.to_pylist())

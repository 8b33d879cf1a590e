"""Three cuts through features × ways × inputs, which is too large to run whole."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import dnb
from benchmarks import servers, spark
from benchmarks.everywhere import flows, tables
from benchmarks.everywhere import ways as way
from benchmarks.everywhere.features import FEATURES, contest
from benchmarks.measure import briefly
from benchmarks.results import LeftOut, Result
from benchmarks.workloads import Table, Workloads
from dnb.engines.spark.jobs import quietly

_TRAINING = ("train nb", "train tan", "train kdb", "train auto")
_ON_ROWS = (*_TRAINING, "update tan", "score tan", "score auto", "reasons", "evaluate", "report", "cross-validate nb")
_ON_FILES = (*_ON_ROWS, "export tan", "load auto")
_OF_AUTO = ("train constrained", "contributions", "segments", "export auto as SQL", "export auto as ONNX")

Opener = Callable[[Table, Path], way.Library]


def features(workloads: Workloads) -> Iterator[Result]:
    """Every feature from Parquet, or CSV, on small, medium and large tables."""
    sized = [tables.generated(workloads, "mixed", times * tables.MEDIUM_ROWS) for times in (1, 10)]
    _warm_up(workloads)
    for table in [*tables.public(workloads, "credit-g", "nycflights13"), *sized]:
        yield from _row(workloads, table, "Parquet", way.parquet, _ON_FILES)
    for table in [*tables.public(workloads, "credit-g", "nycflights13"), *tables.foreign(workloads)]:
        yield from _row(workloads, table, "Parquet", way.parquet, [*_OF_AUTO, "export nb as a scorecard"])
    for table in [*tables.public(workloads, "credit-g", "nycflights13"), sized[0]]:
        yield from _row(workloads, table, "CSV", way.csv, ["ingest", "train nb", "score tan"])
    for table in [*tables.public(workloads, "sms-spam"), tables.messages(workloads)]:
        yield from _row(workloads, table, "Parquet", way.parquet, ["text"])


def inputs(workloads: Workloads) -> Iterator[Result]:
    """Training and scoring from Parquet, on other shapes, layouts and public tables."""
    _warm_up(workloads)
    for table in [
        *tables.public(workloads, "adult", "letter", "census-income-test"),
        *tables.other_shapes(workloads),
        *tables.foreign(workloads),
    ]:
        yield from _row(workloads, table, "Parquet", way.parquet, ["train nb", "train tan", "train auto", "score tan"])
    for table in tables.every_layout(workloads):
        yield from _row(workloads, table, "Parquet", way.parquet, ["train nb", "train tan", "score tan"])


def ways(workloads: Workloads) -> Iterator[Result]:
    """Every feature through every way in that has it, on the medium table."""
    table, messages = tables.generated(workloads, "mixed"), tables.messages(workloads)

    def through(name: str, opener: Opener, names: Iterable[str]) -> Iterator[Result]:
        yield from _row(workloads, table, name, opener, names)
        yield from _row(workloads, messages, name, opener, ["text"])

    _warm_up(workloads)
    for kind in ("pandas", "pandas objects", "Polars", "Arrow"):
        yield from through(kind, partial(way.in_memory, kind), _ON_ROWS)
    yield from through("the estimator", partial(way.in_memory, "the estimator"), _ON_ROWS[:7])
    yield from through("a Dask frame", way.dask_frame, _ON_ROWS)
    with dnb.local_cluster():
        yield from through("a LocalCluster", way.parquet, _ON_ROWS)
    for name, opener in {"Delta": way.delta, "Iceberg": way.iceberg}.items():
        yield from _row(workloads, table, name, opener, ["train nb", "train tan", "score auto", "evaluate"])
    if servers.has_s3():
        with servers.distant_s3() as store:
            yield from through("S3", partial(way.s3, store), _ON_FILES)
            yield from flows.nights(workloads, table, store)
    else:
        yield LeftOut("from S3, and the flows", servers.NO_S3)
    yield from through("the command line", way.command_line, (name for name in _ON_FILES if name != "update tan"))
    yield from _row(workloads, table, "the command line", partial(way.csv, kind=way.CommandLine), ["ingest"])
    if not spark.has_spark():
        yield LeftOut("on Spark", spark.NO_SPARK)
    elif any(_is_wanted(workloads, table, name, one) for name in ("Spark", "a Spark frame") for one in _ON_ROWS):
        with quietly(), spark.local_session() as session:
            for opener in way.spark_frame, way.spark_files:  # on a table that gives every core a task
                _warm_up(workloads, partial(opener, session), ("train tan", "evaluate"), tables.MEDIUM_ROWS)
            yield from through(
                "Spark", partial(way.spark_files, session), (one for one in _ON_ROWS if one != "update tan")
            )
            yield from through("a Spark frame", partial(way.spark_frame, session), _ON_ROWS)


def _row(workloads: Workloads, table: Table, name: str, opener: Opener, names: Iterable[str]) -> Iterator[Result]:
    if not (wanted := [feature for feature in names if _is_wanted(workloads, table, name, feature)]):
        return
    with workloads.scratch() as scratch:
        opened = opener(table, scratch)
        floor = _floor_seconds(opened)
        for feature in wanted:
            yield contest(_title(table, name, feature), FEATURES[feature](table, opened), opened, floor)


def _floor_seconds(opened: way.Library) -> float:
    """From a file, strings are decoded as text or as codes, whichever is quicker. In memory, as codes."""
    forms = (False, True) if opened.writes_scores else (False,)
    return min(briefly(partial(opened.rows.decode, as_text=as_text)) for as_text in forms)


def _title(table: Table, name: str, feature: str) -> str:
    return f"{table}, {name}: {feature}"


def _is_wanted(workloads: Workloads, table: Table, name: str, feature: str) -> bool:
    return re.search(workloads.only, _title(table, name, feature)) is not None


@cache
def _warm_up(
    workloads: Workloads, opener: Opener = way.parquet, names: Iterable[str] = _ON_ROWS, rows: int = 20_000
) -> None:
    """Load both sides' code, so that work which is timed only once does not pay for it."""
    table = tables.generated(workloads, "mixed", rows)
    with workloads.scratch() as scratch:
        opened = opener(table, scratch)
        for name in names:
            feature = FEATURES[name](table, opened)
            feature.ours()
            feature.theirs(time.time() + 0.2)

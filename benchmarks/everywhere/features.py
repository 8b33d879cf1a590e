"""Each feature as dnb does it, and as the fastest peer that we know of does the nearest thing."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from benchmarks import peers
from benchmarks.everywhere.ways import CommandLine, Library
from benchmarks.measure import briefly, watched
from benchmarks.results import Contest
from benchmarks.workloads import LABEL, Table

FOLDS = 5
ROUNDS = 100
REASONS = 3
_MODEL_ROWS = 100_000


@dataclass(frozen=True)
class Feature:
    ours: Callable[[], object]
    peer: str | None = None
    theirs: Callable[[float], object] = print  # given the time at which to give up
    most_floors: float | None = None
    reads_rows: bool = True


def train_nb(table: Table, way: Library) -> Feature:
    columns = [[name] for name in table.features]
    return Feature(partial(way.train, "nb"), "Polars counts", partial(peers.polars_counts, way.rows, columns), 2.5)


def train_paired(structure: str, table: Table, way: Library) -> Feature:
    pairs = partial(peers.polars_counts, way.rows, list(combinations(table.features, 2)))
    most_floors = 10 if structure == "tan" and len(table.features) == 30 else None
    return Feature(partial(way.train, structure), "Polars pair counts", pairs, most_floors)


def train_auto(table: Table, way: Library) -> Feature:
    return Feature(
        partial(way.train, "auto"), "LightGBM", lambda until: peers.LightGbm(way.rows.table()).fit(ROUNDS, until)
    )


def train_constrained(table: Table, way: Library) -> Feature:
    """Pairs at most; and with two classes, the first column of numbers is monotone, for LightGBM too."""
    numbers = [one.name for one in table.schema if pa.types.is_floating(one.type) or pa.types.is_integer(one.type)]
    rising = [name for name in numbers if name != LABEL][: len(_model(table, "nb").classes) == 2]
    ours = partial(way.train, "auto", max_interaction=2, increasing=rising)
    return Feature(ours, "LightGBM", lambda until: peers.LightGbm(way.rows.table(), rising=rising).fit(ROUNDS, until))


def train_text(table: Table, way: Library) -> Feature:
    return Feature(
        partial(way.train, "nb", text="text"), "scikit-learn", lambda _: peers.multinomial_nb(way.rows, "text")
    )


def update(table: Table, way: Library) -> Feature:
    model = _model(table, "tan")
    groups = [*([name] for name in table.features), *model.edges]
    return Feature(partial(way.update, model), "Polars counts", partial(peers.polars_counts, way.rows, groups))


def score(structure: str, table: Table, way: Library) -> Feature:
    theirs = partial(_sklearn(table).score, way.rows, way.out if way.writes_scores else None)
    return Feature(partial(way.score, _model(table, structure), 0), "scikit-learn NB", theirs)


def reasons(table: Table, way: Library) -> Feature:
    theirs = partial(_boosted(table).explain, way.rows)
    return Feature(partial(way.score, _model(table, "auto"), REASONS), "LightGBM contributions", theirs)


def contributions(table: Table, way: Library) -> Feature:
    theirs = partial(_boosted(table).explain, way.rows)
    return Feature(partial(_model(table, "auto").contributions, way.data), "LightGBM contributions", theirs)


def segments(table: Table, way: Library) -> Feature:
    """By the column of fewest values. The peer gives its metrics only for all the rows."""
    by = min(table.features, key=lambda name: len(_sample(table, _MODEL_ROWS)[name].unique()))
    ours = partial(dnb.evaluate, _model(table, "auto"), way.data, by=by)
    return Feature(ours, "scikit-learn NB", partial(_sklearn(table).evaluate, way.rows))


def export(method: str, structure: str, table: Table, way: Library) -> Feature:
    return Feature(getattr(_model(table, structure), method), reads_rows=False)


def evaluate(table: Table, way: Library, report: bool = False) -> Feature:
    ours = partial(way.evaluate, _model(table, "auto"), f"{way.out}/report.html" if report else None)
    return Feature(ours, "scikit-learn NB", partial(_sklearn(table).evaluate, way.rows))


def cross_validate(table: Table, way: Library) -> Feature:
    theirs = partial(_sklearn(table).cross_validate, way.rows, FOLDS)
    return Feature(partial(way.cross_validate, FOLDS), "scikit-learn NB", theirs)


def ingest(table: Table, way: Library) -> Feature:
    return Feature(way.ingest, "Polars", lambda _: peers.polars_ingest(way.rows, Path(way.out, "peer")))


def from_file(job: str, structure: str, table: Table, way: Library) -> Feature:
    _model(table, structure).save(file := f"{way.out}/{structure}.dnb")
    return Feature(partial(getattr(way, job), file), reads_rows=False)


FEATURES: dict[str, Callable[[Table, Library], Feature]] = {
    "train nb": train_nb,
    "train tan": partial(train_paired, "tan"),
    "train kdb": partial(train_paired, "kdb"),
    "train auto": train_auto,
    "train constrained": train_constrained,
    "update tan": update,
    "score tan": partial(score, "tan"),
    "score auto": partial(score, "auto"),
    "reasons": reasons,
    "contributions": contributions,
    "evaluate": evaluate,
    "segments": segments,
    "report": partial(evaluate, report=True),
    "cross-validate nb": cross_validate,
    "export tan": partial(from_file, "export", "tan"),
    "export auto as SQL": partial(export, "to_sql", "auto"),
    "export auto as ONNX": partial(export, "to_onnx", "auto"),
    "export nb as a scorecard": partial(export, "to_scorecard", "nb"),
    "load auto": partial(from_file, "load", "auto"),
    "ingest": ingest,
    "text": train_text,
}


def contest(work: str, feature: Feature, way: Library, floor_seconds: float) -> Contest:
    """Time both sides. Against a whole process, the peer and the floor are charged for starting one."""
    seconds, is_process = briefly(feature.ours), isinstance(way, CommandLine)
    floor = floor_seconds + is_process * _start_seconds("pyarrow") if feature.reads_rows else None
    peak = way.peak_bytes if isinstance(way, CommandLine) else None
    if feature.peer is None:
        return Contest(work, seconds, floor, peak_bytes=peak)
    patience = max(2.5 * seconds, min(10 * seconds, 3), 1)
    theirs = briefly(lambda: feature.theirs(time.time() + patience))
    charged = theirs + is_process * _start_seconds(feature.peer.split()[0])
    return Contest(work, seconds, floor, feature.peer, charged, theirs >= patience, feature.most_floors, peak)


@cache
def _start_seconds(tool: str) -> float:
    module = {"scikit-learn": "sklearn.naive_bayes", "pyarrow": "pyarrow.parquet"}.get(tool, tool.lower())
    return briefly(lambda: watched(sys.executable, "-c", f"import {module}"))


@cache
def _model(table: Table, structure: str) -> dnb.Model:
    return dnb.train(_sample(table, _MODEL_ROWS), LABEL, structure=structure)


@cache
def _sklearn(table: Table) -> peers.SklearnNB:
    return peers.SklearnNB(table)


@cache
def _boosted(table: Table) -> peers.LightGbm:
    boosted = peers.LightGbm(_sample(table, _MODEL_ROWS // 5))
    boosted.fit(ROUNDS)
    return boosted


@cache
def _sample(table: Table, count: int) -> pa.Table:
    rows = pq.read_table(table.files[0])
    return rows.take(np.arange(0, len(rows), max(len(rows) // count, 1)))

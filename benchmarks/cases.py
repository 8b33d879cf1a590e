"""What is measured, and against which target. To add a case, write a function and list it in CASES."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

import dnb
from benchmarks import (
    accuracy,
    constraints,
    flights,
    graphs,
    nights,
    nights_at_scale,
    peers,
    scale,
    scale_files,
    spark,
    sql,
    tables,
    text,
)
from benchmarks.everywhere import grid, growth, start_up
from benchmarks.measure import Footprint, best, footprint, once
from benchmarks.results import GIB, Latency, LeftOut, Loss, Memory, Result, Speed
from benchmarks.rows import Parquet
from benchmarks.workloads import LABEL, Table, Workloads

Case = Callable[[Workloads], Iterator[Result]]
Job = Callable[[Table, Path], Footprint]


def nb_train(workloads: Workloads, *, shape: str, target: float) -> Iterator[Result]:
    table = workloads.table(shape)
    yield Speed(
        work=f"{table}: NB train",
        seconds=_train_seconds(table, "nb"),
        peer="Polars count tables",
        peer_seconds=best(lambda: peers.polars_counts(Parquet(table.files), [[name] for name in table.features])),
        floor_seconds=_floor_seconds(table),
        target=target,
    )


def tan_train(workloads: Workloads) -> Iterator[Result]:
    table = workloads.table("categorical")
    yield Speed(
        work=f"{table}: TAN train",
        seconds=_train_seconds(table, "tan"),
        peer="DuckDB pair counts",
        peer_seconds=once(lambda: peers.duckdb_pair_counts(table)),
        floor_seconds=_floor_seconds(table),
        target=25,
    )


def auto_train(workloads: Workloads) -> Iterator[Result]:
    table, test = workloads.table("categorical"), workloads.test_table("categorical")
    models, boosted = [], []

    def boost() -> None:
        boosted.append(peers.LightGbm(Parquet(table.files).table()))
        boosted[0].fit(rounds=100)

    with dnb.local_cluster():
        seconds = best(lambda: models.append(dnb.train(str(table.path), target=LABEL, structure="auto")))
        loss = dnb.evaluate(models[-1], str(test.path))["log_loss"]
    peer = "LightGBM, 100 rounds"
    yield Speed(f"{table}: auto train", seconds, peer, once(boost), _floor_seconds(table), target=8)
    yield Loss(f"{test}: auto test log loss", loss, peer, boosted.pop().log_loss(pq.read_table(test.files)), target=1)


def auto_train_small(workloads: Workloads) -> Iterator[Result]:
    work = "`adult`, all rows: auto train"
    if workloads.sets is None:
        yield LeftOut(work, accuracy.NO_SETS)
        return
    data = str(accuracy.file_of(workloads.sets, "adult"))
    with dnb.local_cluster():
        seconds = best(lambda: dnb.train(data, target=LABEL, structure="auto"))
    yield Latency(work, seconds, limit_seconds=2)


def score(workloads: Workloads, shape: str, structure: str, target: float) -> Iterator[Result]:
    table = workloads.table(shape)
    work, floor = f"{table}: {structure} score and write", _floor_seconds(table)
    with workloads.scratch() as scratch:
        with dnb.local_cluster():
            data, out = str(table.path), str(scratch / "dnb")
            model = dnb.train(data, target=LABEL, structure=structure)
            seconds = best(lambda: dnb.score(model, data, out=out, overwrite=True))
        scorer = peers.SklearnNB(table)
        yield Speed(
            work, seconds, "scikit-learn NB", best(lambda: scorer.score(Parquet(table.files), scratch)), floor, target
        )
    if structure == "auto":
        (boosted := peers.LightGbm(pq.read_table(table.files[0]))).fit(rounds=100)
        peer_seconds = once(lambda: [boosted.predict(Parquet([file]).table()) for file in table.files])
        yield Speed(work, seconds, "the predictions of LightGBM, 100 rounds", peer_seconds, floor, target=5)


def one_record(workloads: Workloads) -> Iterator[Result]:
    rows = pq.read_table(workloads.table("categorical").files[0]).slice(0, 100_000)
    model, records = dnb.train(rows, LABEL), rows.drop_columns(LABEL).slice(0, 2000).to_pylist()
    seconds = best(lambda: list(map(model.predict_proba, records))) / len(records)
    yield Latency("`categorical`: auto, one record of 30 columns", seconds, 100e-6)


def flat_memory(workloads: Workloads, *, work: str, job: Job) -> Iterator[Result]:
    """Ten times the rows must take the same memory."""
    table = workloads.table("categorical")
    baseline = _warm_footprint(workloads, table, job)
    yield Memory(f"{table}: {work}, peak memory", baseline, GIB)
    with workloads.linked(table.shape, copies=10) as long, workloads.scratch() as scratch:
        yield Memory(f"{long}: {work}, peak memory", job(long, scratch), GIB, baseline)


def bounded_memory(workloads: Workloads, *, shape: str, work: str, job: Job) -> Iterator[Result]:
    """A table whose pair counts are huge must still fit."""
    table = workloads.table(shape)
    yield Memory(f"{table}: {work}, peak memory", _warm_footprint(workloads, table, job), 3 * GIB)


def _train_seconds(table: Table, structure: str) -> float:
    with dnb.local_cluster():
        return best(lambda: dnb.train(str(table.path), target=LABEL, structure=structure))


def _floor_seconds(table: Table) -> float:
    return best(Parquet(table.files).decode)


def _warm_footprint(workloads: Workloads, table: Table, job: Job) -> Footprint:
    """A run on one file comes first, so that the measured process finds its kernels compiled."""
    with workloads.linked(table.shape, files=1) as head, workloads.scratch() as scratch:
        job(head, scratch)
    with workloads.scratch() as scratch:
        return job(table, scratch)


def _train_nb(table: Table, scratch: Path) -> Footprint:
    return footprint("train", table.path, LABEL, "nb", scratch / "model.dnb")


def _train_tan(table: Table, scratch: Path) -> Footprint:
    return footprint("train", table.path, LABEL, "tan", scratch / "model.dnb")


def _train_auto(table: Table, scratch: Path) -> Footprint:
    return footprint("train", table.path, LABEL, "auto", scratch / "model.dnb")


def _score_tan(table: Table, scratch: Path) -> Footprint:
    """The model is trained in another process, and on one file, which gives tables of the same size."""
    footprint("train", table.files[0], LABEL, "tan", scratch / "model.dnb")
    return footprint("score", scratch / "model.dnb", table.path, scratch / "scores")


CASES: dict[str, Case] = {
    "headlines": accuracy.headlines,
    "start-up": start_up.measure,
    "features": grid.features,
    "inputs": grid.inputs,
    "ways": grid.ways,
    "growth": growth.measure,
    "nb-train": partial(nb_train, shape="categorical", target=4),
    "nb-train-mixed": partial(nb_train, shape="mixed", target=2),
    "tan-train": tan_train,
    "tan-score": partial(score, shape="categorical", structure="tan", target=6),
    "auto-score": partial(score, shape="mixed", structure="auto", target=3),
    "auto-train": auto_train,
    "auto-train-adult": auto_train_small,
    "table-train": tables.table_train,
    "csv-train": partial(text.csv_train, shape="categorical"),
    "csv-train-mixed": partial(text.csv_train, shape="mixed"),
    "words-train": text.words_train,
    "one-record": one_record,
    "onnx": graphs.measure,
    "constraints": constraints.measure,
    "sql": sql.measure,
    "flights-forward": flights.forward,
    "nights-flights": nights.flights_year,
    "nights-orders": nights.orders_year,
    "nights-rare-class": nights.rare_class,
    "nights-forgetting": nights.forgetting,
    "incremental": nights_at_scale.incremental,
    "spark-nb": spark.naive_bayes,
    "scale-billion": scale.billion_rows,
    "scale-workers": scale.two_workers,
    "scale-costs": scale.costs,
    "scale-files": scale_files.local,
    "scale-files-s3": scale_files.on_s3,
    "memory-nb-train": partial(flat_memory, work="NB train", job=_train_nb),
    "memory-tan-train": partial(flat_memory, work="TAN train", job=_train_tan),
    "memory-tan-score": partial(flat_memory, work="TAN score and write", job=_score_tan),
    "memory-csv": text.csv_memory,
    "memory-wide": partial(bounded_memory, shape="wide", work="TAN train", job=_train_tan),
    "memory-many-classes": partial(bounded_memory, shape="many-classes", work="TAN train", job=_train_tan),
    "memory-ids": partial(bounded_memory, shape="ids", work="TAN train", job=_train_tan),
    "memory-auto-wide": partial(bounded_memory, shape="wide", work="auto train", job=_train_auto),
    "memory-auto-many-classes": partial(bounded_memory, shape="many-classes", work="auto train", job=_train_auto),
}

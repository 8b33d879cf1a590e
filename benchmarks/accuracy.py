"""`auto` beside LightGBM with early stopping: test log loss and training time, on public and on generated tables.

The folder of public tables holds sets/NAME.parquet, each with its label in `class`, and accuracy.csv, with the
columns `set` and `group`.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from benchmarks.measure import briefly, once
from benchmarks.peers import LightGbm
from benchmarks.results import Accuracy, Figure, LeftOut, Loss, Result, Speed
from benchmarks.rows import InMemory, Parquet
from benchmarks.workloads import LABEL, Workloads

NO_SETS = "no --sets folder was given"
LARGE_ROWS = 10_000  # With fewer, the calibration error is mostly noise.
LEAST_PROBABILITY = 1e-15
SMALL_MODEL = 10_000
TARGETS = {"business": (0.96, 1.0), "interaction": (0.95, 1.1)}  # for the ratio of losses: the mean, and the worst


def public_sets(workloads: Workloads) -> Iterator[Result]:
    if workloads.sets is None:
        yield LeftOut("public sets: auto test log loss", NO_SETS)
        return
    groups: dict[str, list[Accuracy]] = defaultdict(list)
    for listed in csv.DictReader((workloads.sets / "accuracy.csv").read_text().splitlines()):
        name, group = listed["set"], listed["group"]
        train, test = split(pq.read_table(file_of(workloads.sets, name)))
        groups[group].append(result := _measure(f"`{name}`", train, test, TARGETS[group][1]))
        yield result
        if group == "business":
            loss = float(row_losses(dnb.train(train, LABEL, max_size=SMALL_MODEL), test).mean())
            yield Loss(f"`{name}`: at most {SMALL_MODEL:,} numbers", loss, "LightGBM", result.peer_loss, 1.01)
    for group, results in groups.items():
        ratio = geometric_mean(result.ratio for result in results)
        yield Figure(f"{group} sets: loss over LightGBM's", "geometric mean", ratio, at_most=TARGETS[group][0])
    speed = geometric_mean(result.speed for results in groups.values() for result in results)
    yield Figure("all sets: speed over LightGBM's", "geometric mean", speed, at_least=2)


def at_scale(workloads: Workloads, shape: str, most_ratio: float) -> Iterator[Result]:
    table, test = workloads.table(shape), pq.read_table(workloads.test_table(shape).files)
    models, peers = [], []
    with dnb.local_cluster():
        seconds = briefly(lambda: models.append(dnb.train(str(table.path), LABEL)))
    peer_seconds = once(lambda: peers.append(LightGbm(Parquet(table.files).table(), leaves=255).fit_stopping_early()))
    found = dnb.evaluate(models[-1], test)
    peer = peers[-1].log_loss(test), peer_seconds
    yield Accuracy(
        f"{table}, against 255 leaves", found.log_loss, seconds, *peer, most_ratio, 6, found.calibration_error
    )
    scoring, theirs = briefly(lambda: models[-1].predict_proba(test)), briefly(lambda: peers[-1].predict(test))
    floor = briefly(InMemory(test).decode)
    yield Speed(f"`{shape}`, {len(test):,} other rows in memory: predict", scoring, "LightGBM", theirs, floor, 2)


def headlines(workloads: Workloads) -> Iterator[Result]:
    """All that the README claims."""
    yield from public_sets(workloads)
    yield from at_scale(workloads, "smooth", most_ratio=1.003)
    yield from at_scale(workloads, "clicks", most_ratio=0.95)


def file_of(folder: Path, name: str) -> Path:
    return folder / "sets" / f"{name}.parquet"


def row_losses(model: dnb.Model, test: pa.Table) -> np.ndarray:
    """Each row's log loss in nats. An unknown label has the least probability."""
    labels, given = test[LABEL].to_numpy(), np.zeros(len(test))
    for label, column in zip(model.classes, model.predict_proba(test).columns, strict=True):
        given += column.to_numpy() * (labels == label)
    return -np.log(given.clip(LEAST_PROBABILITY))


def split(table: pa.Table) -> tuple[pa.Table, pa.Table]:
    order, cut = np.random.RandomState(0).permutation(len(table)), len(table) * 3 // 4
    return table.take(order[:cut]), table.take(order[cut:])


def _measure(name: str, train: pa.Table, test: pa.Table, most_ratio: float) -> Accuracy:
    models, peers = [], []
    seconds = briefly(lambda: models.append(dnb.train(train, LABEL)))
    peer_seconds = briefly(lambda: peers.append(LightGbm(train).fit_stopping_early()))
    losses, naive = (row_losses(model, test) for model in (models[-1], dnb.train(train, LABEL, structure="nb")))
    return Accuracy(
        work=name,
        loss=float(losses.mean()),
        seconds=seconds,
        peer_loss=peers[-1].log_loss(test),
        peer_seconds=peer_seconds,
        most_ratio=most_ratio,
        least_speed=1,
        calibration_error=float(dnb.evaluate(models[-1], test)["calibration_error"]),
        calibration_limit=0.02 if len(train) + len(test) > LARGE_ROWS else inf,
        most_loss=float(naive.mean() + 2 * np.std(losses - naive) / np.sqrt(len(test))),
    )

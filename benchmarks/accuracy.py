"""Test log loss on public tables, beside the figures recorded for other tools on the same split.

The folder holds sets/NAME.parquet, each with its label in `class`, and accuracy.csv, with the columns
`set`, `group`, `lightgbm` and `khiops`.
"""

import csv
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from benchmarks.results import Accuracy, LeftOut, Loss, Result
from benchmarks.workloads import LABEL, Workloads

NO_SETS = "no --sets folder was given"
LARGE_ROWS = 10_000
LEAST_PROBABILITY = 1e-15
GROUP_TARGETS = {("business", "LightGBM"): 0.99, ("interaction", "Khiops"): 0.65}


def public_sets(workloads: Workloads) -> Iterator[Result]:
    if workloads.sets is None:
        yield LeftOut("public sets: auto test log loss", NO_SETS)
        return
    groups: dict[str, dict[str, Accuracy]] = defaultdict(dict)
    for recorded in csv.DictReader((workloads.sets / "accuracy.csv").read_text().splitlines()):
        result = _measure(pq.read_table(file_of(workloads.sets, recorded["set"])), recorded)
        groups[recorded["group"]][recorded["set"]] = result
        yield result
    for group, results in groups.items():
        yield from _summaries(group, results)


def file_of(folder: Path, name: str) -> Path:
    return folder / "sets" / f"{name}.parquet"


def row_losses(model: dnb.Model, test: pa.Table) -> np.ndarray:
    """Each row's log loss in nats, clipped as the peers' were. An unknown label has the least probability."""
    labels, given = test[LABEL].to_numpy(), np.zeros(len(test))
    for label, column in zip(model.classes, model.predict_proba(test).columns, strict=True):
        given += column.to_numpy() * (labels == label)
    return -np.log(given.clip(LEAST_PROBABILITY))


def _measure(table: pa.Table, recorded: dict[str, str]) -> Accuracy:
    order, cut = np.random.RandomState(0).permutation(len(table)), len(table) * 3 // 4
    train, test = table.take(order[:cut]), table.take(order[cut:])
    naive = row_losses(dnb.train(train, LABEL, structure="nb"), test)
    dnb.train(train.slice(0, 1000), LABEL, structure="auto")  # loads the kernels
    start = time.perf_counter()
    model = dnb.train(train, LABEL, structure="auto")
    seconds = time.perf_counter() - start
    losses = row_losses(model, test)
    return Accuracy(
        work=f"`{recorded['set']}`: auto log loss on a random quarter",
        loss=float(losses.mean()),
        nb_loss=float(naive.mean()),
        noise=float(2 * np.std(losses - naive) / np.sqrt(len(test))),
        lightgbm_loss=float(recorded["lightgbm"]),
        khiops_loss=float(recorded["khiops"]),
        calibration_error=float(dnb.evaluate(model, test)["calibration_error"]),
        calibration_limit=0.02 if len(table) > LARGE_ROWS else None,
        seconds=seconds,
    )


def _summaries(group: str, results: dict[str, Accuracy]) -> Iterator[Loss]:
    """The ratio of two geometric means is the geometric mean of the ratios."""
    loss = geometric_mean(result.loss for result in results.values())
    for peer, peer_loss in {
        "LightGBM": geometric_mean(result.lightgbm_loss for result in results.values()),
        "Khiops": geometric_mean(result.khiops_loss for result in results.values()),
    }.items():
        yield Loss(f"{group} sets: geometric mean", loss, peer, peer_loss, GROUP_TARGETS.get((group, peer)))
    if group == "business":
        name, worst = max(results.items(), key=lambda item: item[1].khiops_ratio)
        yield Loss(f"{group} sets: the worst against Khiops, `{name}`", worst.loss, "Khiops", worst.khiops_loss, 1.02)

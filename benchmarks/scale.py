"""More rows and more workers, and the costs from which docs/clusters.md estimates a large cluster."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, LocalCluster

import dnb
from benchmarks.measure import Footprint, best, footprint
from benchmarks.results import GIB, Figure, Memory, Result
from benchmarks.workloads import LABEL, Table, Workloads
from dnb.dataset.reduction import Reduction
from dnb.engines import tasks
from dnb.engines.dask.engine import DaskEngine
from dnb.io.opening import open_source
from dnb.learn.train import train_model
from dnb.options import TrainOptions

EMPTY_PIECES = 500


def billion_rows(workloads: Workloads) -> Iterator[Result]:
    """Memory is held against 10M rows, and time against 100M, where start-up no longer counts for much."""
    _trained(workloads, copies=1)  # compiles the kernels
    (small, first), (medium, second), (large, third) = (_trained(workloads, copies) for copies in (1, 10, 100))
    yield Memory(f"{small}: NB train, peak memory", first, GIB)
    yield Memory(f"{large}: NB train, peak memory", third, GIB, first)
    found = f"{third.seconds:.1f} s against {second.seconds:.1f} s"
    yield Figure(f"{large}: time per row, over that of {medium}", found, third.seconds / second.seconds / 10, 1.2)


def two_workers(workloads: Workloads) -> Iterator[Result]:
    """Each worker is a process with one thread."""
    with workloads.linked("categorical", copies=3) as table:
        one, two = (_train_seconds(table, workers) for workers in (1, 2))
        yield Figure(f"{table}: TAN train, two workers", f"{two:.2f} s against {one:.2f} s", one / two, at_least=1.7)


def costs(workloads: Workloads) -> Iterator[Result]:
    """Each ratio is the figure that its work names."""
    table, engine = workloads.table("categorical"), _Metered()
    source = open_source(table.path)
    train_model(source, TrainOptions(target=LABEL, structure="kdb"), engine)
    for title, folding, merging, size in engine.passes:
        found = f"a partial of {size / 1e6:.2f} MB; four merge in {merging * 1e3:.1f} ms"
        yield Figure(f"{table}: {title}, core-seconds per 10M rows", found, folding * 1e7 / source.rows)
    yield Figure("Dask scheduler and driver, CPU milliseconds per piece", f"{EMPTY_PIECES} pieces", _scheduling() * 1e3)


def _scheduling() -> float:
    """The CPU seconds that a piece costs this process, which holds the scheduler but no worker."""
    with _workers(1) as client:
        DaskEngine(client).map(_Nothing(1), list, "Nothing")
        start = time.process_time()
        DaskEngine(client).map(_Nothing(EMPTY_PIECES), list, "Nothing")
        return (time.process_time() - start) / EMPTY_PIECES


def _trained(workloads: Workloads, copies: int) -> tuple[str, Footprint]:
    with workloads.linked("categorical", copies=copies) as table, workloads.scratch() as scratch:
        return str(table), footprint("train", table.path, LABEL, "nb", scratch / "model.dnb")


def _train_seconds(table: Table, workers: int) -> float:
    with _workers(workers) as client:
        return best(lambda: dnb.train(str(table.path), LABEL, structure="tan", cluster=client))


@contextmanager
def _workers(count: int) -> Iterator[Client]:
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, memory_limit=0, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@dataclass(frozen=True)
class _Metered(DaskEngine):
    """Runs each pass on one thread, and notes its title, the seconds to fold and to merge, and a partial's size."""

    passes: list[tuple[str, float, float, int]] = field(default_factory=list)

    def reduce(self, scan: Any, reduction: Reduction, title: str) -> Any:
        partials = []
        folding = best(lambda: partials.append(tasks.fold_piece(reduction, scan, 1)))
        sent = pickle.dumps(partials[0])
        merging = best(lambda: pickle.dumps(reduction.combine([pickle.loads(sent) for _ in range(4)])))
        self.passes.append((title, folding, merging, len(sent)))
        return reduction.finalise(partials[0])


@dataclass(frozen=True)
class _Nothing:
    """A scan, and each of its pieces, that leaves only the cost of scheduling."""

    pieces: int
    rows, in_memory = 0, False

    def split(self, threads: int) -> list["_Nothing"]:
        return [self] * self.pieces

    def batches(self, *, use_threads: bool) -> Iterator[Any]:
        yield from ()

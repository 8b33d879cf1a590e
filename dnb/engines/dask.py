"""Passes as Dask graphs: a task per piece, under a tree of merges."""

import sys
import uuid
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import dask.threaded
from dask.system import CPU_COUNT as CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

from dnb.counting.reduction import Batch, Partial, Piece, Reduction, Result, Scan
from dnb.engines import tasks
from dnb.engines.progress import Advance, Progress, log_progress
from dnb.errors import PassingError

if TYPE_CHECKING:
    from distributed import Client

_FAN_IN = 4
_MOST_LANES = 16
_SECONDS_FOR_A_WORKER = 60


@dataclass(frozen=True)
class DaskEngine:
    """Runs on a client's cluster or, without one, on Dask's threads in this process."""

    client: "Client | None" = None
    progress: Progress = log_progress

    def map(self, scan: Scan, function: Callable[[Iterable[Batch]], Result], title: str) -> list[Result]:
        """Apply `function` to disjoint streams of batches that cover the scan."""
        return self.reduce(scan, tasks.collecting(function), title)

    def working(self, title: str) -> AbstractContextManager[object]:
        """Show that the driver is at work between passes."""
        return self.progress(title, None)

    def reduce(self, scan: Scan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""
        client = None if scan.in_memory else self.client
        threads = CPU_COUNT if client is None else _threads(client)
        pieces = scan.split(threads)
        with self.progress(title, sum(piece.rows for piece in pieces)) as advance:
            if client is None and len(pieces) == 1 and scan.in_memory:
                return tasks.finish(reduction, tasks.fold_piece(reduction, pieces[0], 1))
            graph = _Graph(reduction, pieces, threads)
            return cast(Result, _on_threads(graph, advance) if client is None else _on_cluster(graph, advance, client))


def active_client() -> "Client | None":
    """The Dask client that this process has made its default, if any."""
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client

    try:
        return cast("Client", default_client())
    except ValueError:
        return None


class _Graph:
    def __init__(self, reduction: Reduction[Any, Any], pieces: Sequence[Piece], threads: int) -> None:
        token, total = uuid.uuid4().hex, max(1, sum(piece.rows for piece in pieces))
        shared = DataNode(f"dnb-pass-{token}", reduction)  # A worker gets one copy, however many tasks it runs.
        self.nodes: dict[Any, Any] = {shared.key: shared}

        def add(key: Any, function: Callable[..., Any], *arguments: Any) -> Any:
            self.nodes[key] = Task(key, function, TaskRef(shared.key), *arguments)
            return key

        self.leaf_rows = {}
        for index, piece in enumerate(pieces):
            lanes = min(max(round(threads * piece.rows / total), 1), _MOST_LANES)
            self.leaf_rows[add((f"dnb-fold-{token}", index), tasks.fold_piece, piece, lanes)] = piece.rows
        level = list(self.leaf_rows)
        while len(level) > _FAN_IN:
            level = [
                add((f"dnb-combine-{token}", len(self.nodes)), tasks.combine, *map(TaskRef, level[at : at + _FAN_IN]))
                for at in range(0, len(level), _FAN_IN)
            ]
        self.root = add(f"dnb-finish-{token}", tasks.finish, *map(TaskRef, level))


def _on_threads(graph: _Graph, advance: Advance) -> Any:
    def after_task(key: Any, *_: Any) -> None:
        advance(graph.leaf_rows.get(key, 0))

    # A pool of our own, so that when one task fails the others have ended before anyone cleans up.
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return dask.threaded.get(graph.nodes, graph.root, pool=pool, callbacks=[(None, None, None, after_task, None)])


def _on_cluster(graph: _Graph, advance: Advance, client: "Client") -> Any:
    from distributed import KilledWorker, as_completed

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # It is the model, and it goes once.
        futures = client.get(graph.nodes, [graph.root, *graph.leaf_rows], sync=False)
    root = futures[0]
    try:
        for future in as_completed(futures, loop=client.loop):
            if future is root or future.status != "finished":
                return future.result()
            advance(graph.leaf_rows[future.key])
            future.release()  # Held any longer, every partial would stay in memory to the end.
    except KilledWorker as error:
        raise PassingError(
            "Workers keep dying on the same task, most often for lack of memory. See their logs, and give "
            "each 1 GiB a thread."
        ) from error
    finally:
        for future in futures:
            future.release()


def _threads(client: "Client") -> int:
    if not (threads := sum(client.nthreads().values())):
        try:
            client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
        except TimeoutError as error:
            raise PassingError(
                f"The Dask cluster has had no workers for {_SECONDS_FOR_A_WORKER} s. Start some, with `dask worker`."
            ) from error
        threads = sum(client.nthreads().values())
    return int(threads)

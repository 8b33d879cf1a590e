"""Passes as Dask graphs: a task per piece, under a tree of merges."""

import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

import cloudpickle
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

from dnb.builds import build_reporter, check_builds
from dnb.dataset.batch import runs_of
from dnb.dataset.reduction import Engine, FrameScan, Partial, Reduction, Result, Scan
from dnb.engines import tasks
from dnb.engines.audit import audit_result, audited
from dnb.engines.dask.clusters import how_to_get_workers
from dnb.engines.timeout import WorkerTimeout
from dnb.errors import TransientError
from dnb.progress import Advance, Progress, log_progress

if TYPE_CHECKING:
    from distributed import Client

_FAN_IN = 4
_COPIED_BYTES = 1 << 23

_checked: "WeakKeyDictionary[Client, set[str]]" = WeakKeyDictionary()


@dataclass(frozen=True)
class DaskEngine(Engine):
    """Runs on a client's cluster or, without one, on Dask's threads in this process."""

    client: "Client | None" = None
    progress: Progress = log_progress
    driver_threads = CPU_COUNT

    @property
    def is_cluster(self) -> bool:
        """Whether it has a client."""
        return self.client is not None

    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""
        if isinstance(scan, FrameScan):
            if self.client is not None:
                _checked_workers(self.client)
            graph = _Graph.of_frame(audited(reduction), scan)
            return cast(Result, audit_result(scan, self._run(graph, self.client, title)))
        client = None if scan.in_memory else self.client
        threads = CPU_COUNT if client is None else sum(_checked_workers(client).values()) or CPU_COUNT
        shares = tasks.threads_for(pieces := scan.split(threads), threads)
        if client is None and len(pieces) == 1:
            return tasks.reduce_here(reduction, pieces[0], shares[0], self.progress, title)
        # Dask spreads only tasks that far outnumber its threads. A few go to the worker that holds what they share.
        few = client is not None and len(pieces) <= 2 * threads
        copied = few and len(cloudpickle.dumps(reduction)) <= _COPIED_BYTES
        leaves = [(tasks.fold_piece, *task, task[0].rows) for task in zip(pieces, shares, strict=True)]
        return cast(Result, self._run(_Graph(reduction, leaves, {}, copied), client, title))

    def _run(self, graph: "_Graph", client: "Client | None", title: str) -> Any:
        with self.progress(title, sum(graph.leaf_rows.values())) as advance:
            return _on_threads(graph, advance) if client is None else _on_cluster(graph, advance, client)


class _Graph:
    """Each leaf is a task's function and arguments, and its rows. `before` are the tasks that those refer to.

    If `copied`, each task carries the reduction itself.
    """

    def __init__(self, reduction: Reduction[Any, Any], leaves: Sequence[Any], before: Any, copied: bool) -> None:
        token = uuid.uuid4().hex
        shared = DataNode(f"dnb-pass-{token}", reduction)  # A worker gets one copy, however many tasks it runs.
        self.nodes = {**before, **({} if copied else {shared.key: shared})}

        def add(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
            key = f"dnb-{name}-{token}", len(self.nodes)
            self.nodes[key] = Task(key, function, reduction if copied else TaskRef(shared.key), *arguments)
            return key

        self.leaf_rows = {add("fold", *task): rows for *task, rows in leaves}
        level = list(self.leaf_rows)
        while len(level) > _FAN_IN:
            level = [add("combine", tasks.combine, *map(TaskRef, run)) for run in runs_of(level, lambda _: 1, _FAN_IN)]
        self.root = add("finish", tasks.finish, *map(TaskRef, level))

    @classmethod
    def of_frame(cls, reduction: Reduction[Any, Any], scan: FrameScan) -> "_Graph":
        frame = scan.frame.optimize()
        keys = frame.__dask_keys__()
        rows = (scan.rows * (at + 1) // len(keys) - scan.rows * at // len(keys) for at in range(len(keys)))
        leaves = [(tasks.fold_partition, scan.batches, TaskRef(key), at, next(rows)) for at, key in enumerate(keys)]
        return cls(reduction, leaves, dict(frame.__dask_graph__()), copied=False)


def _on_threads(graph: _Graph, advance: Advance) -> Any:
    def after_task(key: Any, *_: Any) -> None:
        advance(graph.leaf_rows.get(key, 0))

    # A pool of our own, so that when one task fails the others have ended before anyone cleans up.
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return dask.threaded.get(graph.nodes, graph.root, pool=pool, callbacks=[(None, None, None, after_task, None)])


def _on_cluster(graph: _Graph, advance: Advance, client: "Client") -> Any:
    from distributed import KilledWorker

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # It is the model, and it goes once.
        futures = client.get(graph.nodes, [graph.root, *graph.leaf_rows], sync=False)
    try:
        for future in _as_completed(futures, client):
            if future is futures[0]:  # A leaf's failure fails the root too, and a lost leaf is computed again.
                result = future.result()
                _checked_workers(client)  # One that joined midway may have counted with another build.
                return result
            advance(graph.leaf_rows[future.key])
            future.release()  # Held any longer, every partial would stay in memory to the end.
    except (KilledWorker, ImportError) as error:
        _checked_workers(client)  # One that joined midway may lack dnb.
        raise TransientError(
            f"Workers keep failing on the same task ({type(error).__name__}), most often for lack of memory. See "
            "their logs, and give each 1 GiB a thread."
        ) from error
    except (CancelledError, OSError) as error:
        raise TransientError("The Dask scheduler dropped the job. Check that it is running, and try again.") from error
    finally:
        for future in futures:
            future.release()


def _as_completed(futures: Sequence[Any], client: "Client") -> Iterator[Any]:
    done: SimpleQueue[Any] = SimpleQueue()
    for future in futures:
        future.add_done_callback(done.put)
    timeout = WorkerTimeout("Dask", how_to_get_workers(client))
    while True:
        try:
            yield done.get(timeout=1)
        except Empty:
            if timeout.has_passed(len(_checked_workers(client))):
                raise timeout.error() from None


def _checked_workers(client: "Client") -> dict[str, int]:
    """Each worker's threads. Any that is new is first asked which dnb it has, as is the scheduler."""
    try:
        threads, known = dict(client.nthreads()), _checked.setdefault(client, set())
        if new := sorted(threads.keys() - known):
            reports = client.run(build_reporter(), workers=new, on_error="ignore")
            check_builds({f"The Dask worker {address}": build for address, build in reports.items()})
            known.update(reports)
        if "scheduler" not in known:
            check_builds({"The Dask scheduler": client.run_on_scheduler(build_reporter())})
    except OSError as error:
        raise TransientError(f"Lost the Dask scheduler ({error}). Check that it is running, and try again.") from error
    known.add("scheduler")
    return threads

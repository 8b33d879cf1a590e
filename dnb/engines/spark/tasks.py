"""What runs in Spark's Python workers. Each of them imports this, so it imports neither Dask nor the driver's side."""

import gc
import json
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any, cast
from zipimport import zipimporter

import pyarrow as pa

from dnb import errors
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Reduction
from dnb.engines import tasks

PARTIALS = "number long, size long, start long, partial binary"  # a row for each slice of a pickled value
_SLICE_BYTES = 1 << 18  # The JVM copies a row many times.

Batches = Iterator[pa.RecordBatch]
Numbered = Iterator[tuple[int, Any]]
Task = Callable[[Batches], Numbered]


def run(task: Task, batches: Batches) -> Batches:
    """A task's results as rows of `PARTIALS`. Only an error's text reaches the driver, so ours are spelt into it."""
    try:
        for number, value in task(batches):
            yield from _sliced(number, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except errors.DnbError as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        arguments = error.args if kind is type(error) else [str(error)]
        raise RuntimeError(f"dnb-error:{json.dumps([kind.__name__, *arguments]).encode().hex()};") from error
    _forget_archives()
    _freeze_imports(len(sys.modules))


def values(rows: Iterable[Any]) -> list[Any]:
    """The values that `run` made these rows of. The slices of each must be together, and in order."""
    by_value = groupby(rows, lambda row: row["number"])
    return [pickle.loads(b"".join(row["partial"] for row in slices)) for _, slices in by_value]


def fold_pieces(reduction: Reduction[Any, Any], pieces: Sequence[bytes], batches: Batches) -> Numbered:
    """Fold the pieces that the rows number. Every task is sent them all, and unpickles only its own."""
    for row in _rows(batches):
        yield row["id"], tasks.fold_piece(reduction, *pickle.loads(pieces[row["id"]]))


def fold_partition(
    reduction: Reduction[Any, Any], read: Callable[[Iterable[Any], int], Iterator[Batch]], batches: Batches
) -> Numbered:
    """Fold one partition of a DataFrame."""
    from pyspark import TaskContext

    number = cast(Any, TaskContext.get()).partitionId()
    yield number, reduction.fold(read(batches, number))


def combine(reduction: Reduction[Any, Any], batches: Batches) -> Numbered:
    """Merge each run of partials that have one parent."""
    for parent, rows in groupby(_rows(batches), lambda row: row["parent"]):
        yield parent, reduction.combine(values(rows))


def finish(reduction: Reduction[Any, Any], batches: Batches) -> Numbered:
    """Merge the last partials and finalise."""
    yield 0, tasks.finish(reduction, *(values(_rows(batches)) or [reduction.fold([])]))


def _sliced(number: int, content: bytes) -> Batches:
    for start in range(0, len(content), _SLICE_BYTES):
        part = content[start : start + _SLICE_BYTES]
        yield pa.record_batch({"number": [number], "size": [len(content)], "start": [start], "partial": [part]})


def _forget_archives() -> None:
    """Before each task, pyspark has every cached importer of its zips and jars read the whole index again.

    That can cost more than the task. Python makes an importer anew when it needs one.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


@cache
def _freeze_imports(modules: int) -> None:
    """After each task, pyspark collects garbage, and would search all that numba and the other imports have made.

    That delays the next task. Those objects are set aside once, and again only if there are more `modules`.
    """
    gc.collect()
    gc.freeze()


def _rows(batches: Batches) -> Iterator[dict[str, Any]]:
    return (row for batch in batches for row in batch.to_pylist())

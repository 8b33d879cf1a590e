"""What one task does with its piece, on any engine."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, cast

from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Partial, Reduction, Result, Scan
from dnb.progress import Progress
from dnb.retries import TASK_RETRIES

_MOST_THREADS = 16
_THREAD_ROWS = 1 << 13  # the fewest that repay a thread


def threads_for(pieces: Sequence[Scan], threads: int) -> list[int]:
    """How many threads each piece is worth.

    A row group cannot be entered midway, so one that is more than a thread's share of the work is read
    once, and several threads take turns at its batches.
    """
    total = max(1, sum(piece.rows for piece in pieces))
    return [max(min(round(threads * one.rows / total), one.rows // _THREAD_ROWS, _MOST_THREADS), 1) for one in pieces]


def small_piece(scan: Scan) -> Scan | None:
    """The only piece of a scan that no second thread could help with, or None."""
    pieces = scan.split(_MOST_THREADS) if 0 < scan.rows < 2 * _THREAD_ROWS else []
    return pieces[0] if len(pieces) == 1 else None


def reduce_here(
    reduction: Reduction[Partial, Result], piece: Scan, threads: int, progress: Progress, title: str
) -> Result:
    """Make a pass of one piece, in this process."""
    with progress(title, piece.rows) as advance:
        folded = fold_piece(reduction, piece, threads)
        advance(piece.rows)
        return finish(reduction, folded)


def fold_piece(reduction: Reduction[Partial, Any], piece: Scan, threads: int) -> Partial:
    """Fold a piece on some threads. If the storage fails for a while, start the piece again."""
    return TASK_RETRIES.call(partial(_fold, reduction, piece, threads))


def fold_partition(
    reduction: Reduction[Partial, Any], read: Callable[[Iterable[Any], int], Iterator[Batch]], table: Any, number: int
) -> Partial:
    """Fold one partition of a DataFrame."""
    return reduction.fold(read([table], number))


def _fold(reduction: Reduction[Partial, Any], piece: Scan, threads: int) -> Partial:
    with closing(cast(Any, piece.batches(use_threads=threads > 1))) as batches:
        if threads == 1:
            return reduction.fold(batches)
        turn, stopped = threading.Lock(), threading.Event()

        def take() -> Batch | None:
            with turn:
                return None if stopped.is_set() else next(batches, None)

        def fold_some(_: int) -> Partial:
            try:
                return reduction.fold(iter(take, None))
            except BaseException:
                stopped.set()
                raise

        with ThreadPoolExecutor(threads) as pool:
            try:
                return reduction.combine(list(pool.map(fold_some, range(threads))))
            finally:
                stopped.set()  # After Ctrl-C the threads take no more.


def combine(reduction: Reduction[Partial, Any], *partials: Partial) -> Partial:
    """Merge some partials."""
    return reduction.combine(partials)


def finish(reduction: Reduction[Partial, Result], *partials: Partial) -> Result:
    """Merge the last partials, and finalise."""
    return reduction.finalise(partials[0] if len(partials) == 1 else reduction.combine(partials))

"""What one task does with its piece, on any engine."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, cast

from dnb.counting.batch import Batch
from dnb.counting.reduction import Partial, Piece, Reduction, Result
from dnb.engines.progress import logger
from dnb.errors import PassingError, SourceChangedError

_SECONDS_BEFORE_RETRIES = (1, 3, 9, 27)
_MOST_LANES = 16
_LANE_ROWS = 1 << 13  # the fewest that repay a thread


def lanes(pieces: Sequence[Piece], threads: int) -> list[int]:
    """How many threads each piece is worth.

    A row group cannot be entered midway, so one that is more than a thread's share of the work is read
    once, and several threads take turns at its batches.
    """
    total = max(1, sum(piece.rows for piece in pieces))
    return [max(min(round(threads * one.rows / total), one.rows // _LANE_ROWS, _MOST_LANES), 1) for one in pieces]


def fold_piece(reduction: Reduction[Partial, Any], piece: Piece, lanes: int) -> Partial:
    """Fold a piece on `lanes` threads. If the storage fails for a while, start the piece again."""
    for seconds in _SECONDS_BEFORE_RETRIES:
        try:
            return _fold(reduction, piece, lanes)
        except SourceChangedError:
            raise
        except PassingError as error:
            logger.warning("Trying again in %d s: %s", seconds, error)
            time.sleep(seconds)
    return _fold(reduction, piece, lanes)


def fold_partition(
    reduction: Reduction[Partial, Any], read: Callable[[Iterable[Any], int], Iterator[Batch]], table: Any, number: int
) -> Partial:
    """Fold one partition of a DataFrame."""
    return reduction.fold(read([table], number))


def _fold(reduction: Reduction[Partial, Any], piece: Piece, lanes: int) -> Partial:
    with closing(cast(Any, piece.batches(use_threads=lanes > 1))) as batches:
        if lanes == 1:
            return reduction.fold(batches)
        turn, stopped = threading.Lock(), threading.Event()

        def take() -> Batch | None:
            with turn:
                return None if stopped.is_set() else next(batches, None)

        def lane(_: int) -> Partial:
            try:
                return reduction.fold(iter(take, None))
            except BaseException:
                stopped.set()
                raise

        with ThreadPoolExecutor(lanes) as pool:
            try:
                return reduction.combine(list(pool.map(lane, range(lanes))))
            finally:
                stopped.set()  # After Ctrl-C the lanes take no more.


def combine(reduction: Reduction[Partial, Any], *partials: Partial) -> Partial:
    """Merge some partials."""
    return reduction.combine(partials)


def finish(reduction: Reduction[Partial, Result], *partials: Partial) -> Result:
    """Merge the last partials, and finalise."""
    return reduction.finalise(partials[0] if len(partials) == 1 else reduction.combine(partials))

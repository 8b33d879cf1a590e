"""Changing each batch of a scan as it is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dnb.dataset.batch import Batch
from dnb.dataset.reduction import FrameScan, Piece, Scan

Change = Callable[[Batch], Batch]


def mapped(scan: Scan | FrameScan, change: Change) -> Scan | FrameScan:
    """The scan, with `change` applied on the workers."""
    if isinstance(scan, FrameScan):
        return replace(scan, batches=partial(_changed, scan.batches, change))
    return _MappedScan(scan, change)


def _changed(read: Callable[..., Iterator[Batch]], change: Change, *where: Any, **how: Any) -> Iterator[Batch]:
    for batch in read(*where, **how):
        yield change(batch)


@dataclass(frozen=True)
class _MappedScan:
    scan: Scan
    change: Change

    @property
    def in_memory(self) -> bool:
        return self.scan.in_memory

    def split(self, threads: int) -> list[Piece]:
        return [_MappedPiece(piece, self.change) for piece in self.scan.split(threads)]


@dataclass(frozen=True)
class _MappedPiece:
    piece: Piece
    change: Change

    @property
    def rows(self) -> int:
        return self.piece.rows

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        return _changed(self.piece.batches, self.change, use_threads=use_threads)

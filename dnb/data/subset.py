"""Some rows of a source, such as a fold or a holdout."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.counting.reduction import Batch, FrameScan, Piece, Scan
from dnb.data.source import Source


class Selector(Protocol):
    """Says which rows belong."""

    @property
    def columns(self) -> Sequence[str]:
        """What it reads to decide."""

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        """A mask over the batch."""


class Subset(Source):
    """Its batches are the source's, with `selected` set, so that rows keep their places. `rows` counts them all."""

    def __init__(self, source: Source, selector: Selector, name: str) -> None:
        self._source, self._selector = source, selector
        self.name, self.rows, self.columns, self.categoricals = name, source.rows, source.columns, source.categoricals

    @property
    def base(self) -> Source:
        """The source that this one is a subset of."""
        return self._source.base

    def own_type_of(self, column: str) -> pa.DataType:
        """The type in which to copy a column to an output."""
        return self._source.own_type_of(column)

    def has(self, column: str) -> bool:
        """Whether the column can be read."""
        return self._source.has(column)

    def type_of(self, column: str) -> pa.DataType:
        """The plain type in which a column is read."""
        return self._source.type_of(column)

    def expect(self, types: Mapping[str, pa.DataType]) -> None:
        """Take these types for columns that have none of their own."""
        self._source.expect(types)

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """As for the whole source."""
        return self._source.absent(columns)

    def scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        """Some of the columns, ready for an engine."""
        scan = self._source.scan([*columns, *self._selector.columns])
        if isinstance(scan, FrameScan):
            return replace(scan, batches=partial(_selected, scan.batches, self._selector))
        return _SelectedScan(scan, self._selector)


def selecting(batch: Batch, mask: NDArray[np.bool_]) -> Batch:
    """The batch, with no more than these of its rows selected."""
    return replace(batch, selected=mask if batch.selected is None else mask & batch.selected)


def _selected(read: Callable[..., Iterator[Batch]], selector: Selector, *where: Any, **how: Any) -> Iterator[Batch]:
    for batch in read(*where, **how):
        yield selecting(batch, selector(batch))


@dataclass(frozen=True)
class _SelectedScan:
    scan: Scan
    selector: Selector

    @property
    def in_memory(self) -> bool:
        return self.scan.in_memory

    def split(self, threads: int) -> list[Piece]:
        return [_SelectedPiece(piece, self.selector) for piece in self.scan.split(threads)]


@dataclass(frozen=True)
class _SelectedPiece:
    piece: Piece
    selector: Selector

    @property
    def rows(self) -> int:
        return self.piece.rows

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        return _selected(self.piece.batches, self.selector, use_threads=use_threads)

"""Some rows of a source, such as a fold or a holdout."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.counting.batch import Batch
from dnb.counting.reduction import FrameScan, Scan
from dnb.data.scans import mapped
from dnb.data.source import Source


class Selector(Protocol):
    """Says which rows belong."""

    @property
    def columns(self) -> Sequence[str]:
        """What it reads to decide."""

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        """A mask over the batch."""


@dataclass(frozen=True)
class AllOf:
    """Selects the rows that each of some others does."""

    selectors: Sequence[Selector]

    @property
    def columns(self) -> list[str]:
        """What they read."""
        return [name for selector in self.selectors for name in selector.columns]

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        """A mask over the batch."""
        return np.asarray(np.all([selector(batch) for selector in self.selectors], axis=0))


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

    def expect(self, types: Mapping[str, pa.DataType]) -> None:
        """Take these types for columns that have none of their own."""
        self._source.expect(types)

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """As for the whole source."""
        return self._source.absent(columns)

    def scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        """Some of the columns, ready for an engine."""
        return mapped(self._source.scan([*columns, *self._selector.columns]), partial(_selected, self._selector))

    def _scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        return self.scan(columns)

    def _type_of(self, column: str) -> pa.DataType:
        return self._source.type_of(column)

    @cached_property
    def _readable(self) -> Collection[str]:
        return self._source._readable


def selecting(batch: Batch, mask: NDArray[np.bool_]) -> Batch:
    """The batch, with no more than these of its rows selected."""
    return replace(batch, selected=mask if batch.selected is None else mask & batch.selected)


def _selected(selector: Selector, batch: Batch) -> Batch:
    return selecting(batch, selector(batch))

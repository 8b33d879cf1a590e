"""Some rows of a source, such as a fold or a holdout."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.dataset.batch import Batch
from dnb.dataset.reduction import FrameScan, Scan
from dnb.dataset.source import Source, mapped


class Selector(Protocol):
    """Says which rows of a batch belong to a subset."""

    @property
    def columns(self) -> Sequence[str]:
        """The columns that the choice depends on."""

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        """A mask over the batch."""


@dataclass(frozen=True)
class AllOf:
    """Selects the rows that each of some others does."""

    selectors: Sequence[Selector]

    @property
    def columns(self) -> list[str]:
        """The columns that any of the selectors reads."""
        return [name for selector in self.selectors for name in selector.columns]

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        """A mask over the batch."""
        return np.asarray(np.all([selector(batch) for selector in self.selectors], axis=0))


class Subset(Source):
    """Some rows of a source. Batches mark them as `selected`, so they keep their places, and `rows` counts all."""

    def __init__(self, source: Source, selector: Selector, name: str) -> None:
        self._source, self._selector = source, selector
        self.name, self.rows, self.columns, self.categoricals = name, source.rows, source.columns, source.categoricals

    @property
    def base(self) -> Source:
        """The source that this one is a subset of."""
        return self._source.base

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """For each column that parts of the whole source lack, how many rows read it as null."""
        return self._source.absent(columns)

    def _scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        return mapped(self._source.scan([*columns, *self._selector.columns]), partial(_selected, self._selector))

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

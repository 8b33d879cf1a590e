"""Rows whose cells have been turned into small integers, to be counted or scored."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import Outcomes
from dnb.counting.words import Bag
from dnb.dataset.batch import Batch
from dnb.jit import Integers


class CodedRows(NamedTuple):
    """Rows as they are counted: the codes (view, row) of some views, and the outcomes."""

    codes: Integers
    outcomes: Outcomes


Coder = Callable[[Batch], CodedRows]


class Codes(NamedTuple):
    """Rows as a model scores them: each column's own codes (column, row), and by column each text's words."""

    matrix: Integers
    bags: Mapping[int, Bag]

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.matrix.shape[1])

    def take(self, rows: slice | Integers) -> "Codes":
        """The codes of some of the rows."""
        return Codes(np.ascontiguousarray(self.matrix[:, rows]), {at: bag.take(rows) for at, bag in self.bags.items()})

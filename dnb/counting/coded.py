"""Rows whose features are already small integers, as the later passes count them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dnb.counting.batch import Batch
from dnb.counting.jit import Integers
from dnb.counting.labels import Outcomes
from dnb.counting.words import Bag


class CodedRows(NamedTuple):
    """Codes (feature, row) and outcomes.

    A feature of size K has the codes 0 to K - 1. The code K is its *void*: nothing is known of that cell.
    """

    codes: Integers
    outcomes: Outcomes


Coder = Callable[[Batch], CodedRows]


class Codes(NamedTuple):
    """Rows as a model scores them: each column's own codes (column, row), and by column each text's words."""

    matrix: Integers
    bags: Mapping[int, Bag]

    @property
    def rows(self) -> int:
        """How many there are."""
        return int(self.matrix.shape[1])

    def take(self, rows: slice | Integers) -> "Codes":
        """Some of them."""
        return Codes(np.ascontiguousarray(self.matrix[:, rows]), {at: bag.take(rows) for at, bag in self.bags.items()})

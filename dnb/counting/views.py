"""A view shows a column at some resolution, by merging its codes. Views are the axes of every table.

A column of size K has the codes 0 to K - 1, K for a missing cell and K + 1 for a value that training never saw.
A view of size S has the codes 0 to S - 1, and S for *unknown*: a cell that gives no evidence.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dnb.counting.hashing import KeyIndex
from dnb.counting.labels import Outcomes, translate
from dnb.counting.words import Bag
from dnb.jit import Integers

Axes = tuple[int, ...]
"""The views that a table is laid out by, as positions in a list of views."""


@dataclass(frozen=True, eq=False)
class View:
    """A view of the column at position `column`. `codes` gives the view's code for each of the column's."""

    column: int
    codes: Integers
    size: int
    others: int | None = None  # the code that a value met in an update joins; None gives it one of its own

    @classmethod
    def merging(cls, column: int, codes: Integers, *, knows_missing: bool, others: int | None = None) -> "View":
        """The view that gives a column's values these codes. Missing cells get one more, or else are unknown."""
        missing = int(codes.max(initial=-1 if others is None else others)) + 1
        size = missing + knows_missing
        return cls(column, np.append(codes, [missing, size]).astype(np.int64), size, others)

    @classmethod
    def plain(cls, column: int, size: int) -> "View":
        """The view that naive Bayes has: each value apart, with missing cells and unseen values unknown."""
        return cls.merging(column, np.arange(size), knows_missing=False)

    @classmethod
    def whole(cls, column: int, size: int) -> "View":
        """The view that keeps all of a column's codes apart, missing and unseen included."""
        return cls(column, np.arange(size + 2), size + 1)

    def of(self, columns: Integers) -> Integers:
        """The view's codes for some rows, from the codes (column, row) of their columns."""
        codes = np.empty(columns.shape[1], columns.dtype)
        translate(columns[self.column], self.codes.astype(columns.dtype), codes)
        return codes

    def over(self, old_codes: Integers) -> "View":
        """The same view of another vocabulary, given the old code of each of its values, or that of unseen."""
        codes, is_new = self.codes[old_codes], old_codes == len(self.codes) - 1
        if self.others is None:
            codes = KeyIndex().add(np.where(is_new, self.size + np.arange(len(codes)), codes)).astype(np.int64)
        else:
            codes = np.where(is_new, self.others, codes)
        return self.merging(self.column, codes, knows_missing=bool(self.codes[-2] < self.size), others=self.others)


def code_type(views: Sequence[View]) -> type[np.integer[Any]]:
    """The narrowest type that kernels take for the codes of all these views."""
    return np.uint16 if all(view.size < 1 << 16 for view in views) else np.uint32


class CodedRows(NamedTuple):
    """Rows as they are counted: the codes (view, row) of some views, and the outcomes."""

    codes: Integers
    outcomes: Outcomes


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
        matrix = np.ascontiguousarray(self.matrix[:, rows]) if isinstance(rows, slice) else self.matrix.take(rows, 1)
        return Codes(matrix, {at: bag.take(rows) for at, bag in self.bags.items()})

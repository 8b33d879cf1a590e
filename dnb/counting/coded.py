"""Rows whose features are already small integers, as the later passes count them."""

from collections.abc import Callable
from typing import NamedTuple

from dnb.counting.jit import Integers
from dnb.counting.labels import Outcomes
from dnb.counting.reduction import Batch


class CodedRows(NamedTuple):
    """Codes (feature, row) and outcomes.

    A feature of size K has the codes 0 to K - 1. The code K is its *void*: nothing is known of that cell.
    """

    codes: Integers
    outcomes: Outcomes


Coder = Callable[[Batch], CodedRows]

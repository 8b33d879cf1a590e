"""Rows of totals, which a spreadsheet has before or after its table. A name alone does not make one."""

import re
from collections.abc import Sequence
from math import isclose

from dnb.io.text.layout import Row

_AMOUNT = re.compile(r"[$£€]?(-?\d[\d,]*(?:\.\d+)?)")
_TOTAL = re.compile(r"(?i)((grand|overall) )?(totals?|all|sum|summe|gesamt|totale|totaal)\W*(\(.*\))?")
_STATISTIC = re.compile(r"(?i)(average|avg|mean|median|count|min|max)\W*")


def is_total(row: Row, others: Sequence[Row], are_all: bool, target: int | None) -> bool:
    """Whether a row is named as a total, or not named at all, and adds up the `others`, or has a label of its own."""
    columns = [[other[at] for other in others if len(other) == len(row)] for at in range(len(row))]
    is_new = [cell not in column for cell, column in zip(row, columns, strict=True)]
    is_named = any(new and _TOTAL.fullmatch(cell) for cell, new in zip(row, is_new, strict=True))
    if is_named and len(row) > 1 and (sum(map(bool, row)) == 1 or (target is not None and any(is_new[target:][:1]))):
        return True
    has_no_name = not row[0] and is_new[0]
    return (is_named or has_no_name) and any(_adds_up(*pair, are_all) for pair in zip(row, columns, strict=True))


def may_follow_total(row: Row) -> bool:
    """Whether a row could be a footnote, or another summary."""
    return (
        not row[0] or sum(map(bool, row)) == 1 or any(map(_TOTAL.fullmatch, row)) or any(map(_STATISTIC.fullmatch, row))
    )


def _adds_up(cell: str, column: Sequence[str], are_all: bool) -> bool:
    found = (_AMOUNT.fullmatch(one) for one in column)
    amounts, own = [float(one[1].replace(",", "")) for one in found if one], _AMOUNT.fullmatch(cell)
    if own is None or sum(map(bool, amounts)) < 2:
        return False
    total = float(own[1].replace(",", ""))
    return isclose(total, sum(amounts), rel_tol=1e-4) if are_all else total > sum(amounts) > 20 * max(amounts)

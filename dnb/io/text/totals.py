"""Rows of totals, which a spreadsheet has around its table and after each group. A name alone does not make one."""

import io
import re
from collections.abc import Sequence
from itertools import islice, pairwise
from math import isclose

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.errors import listing
from dnb.io.text.layout import Layout, Row
from dnb.io.text.streams import Text
from dnb.names import folded

_MOST_ROWS_SUMMED, _MOST_SUMMARIES, _TAIL_BYTES = 10_000, 6, 1 << 13
_TIMES_THE_LARGEST = 20  # A sum of the first rows that is so much is more than any one row could hold.
_AMOUNT = re.compile(r"[$£€]?(-?\d[\d,]*(?:\.\d+)?)")
_WORD = "(?:totals?|sum|summe|gesamt|ergebnis|totale|totaal)"
_TOTAL = re.compile(rf"(?i)((grand|overall) ?|gesamt)?({_WORD}|all)\W*(\(.*\))?")
_TOTAL_OF = re.compile(rf"(?i) {_WORD}$|^{_WORD} ")  # after or before another name, as in a product's too
_STATISTIC = re.compile(r"(?i)(average|avg|mean|median|count|min|max)\W*")


class Totals:
    """Finds a text's totals, and adds them to `notes`. A total above the table ends on its line `lines_above`."""

    def __init__(self, text: Text, layout: Layout, target: str | None, notes: list[str]) -> None:
        self._name, self._layout, self._notes, self.lines_above = text.name, layout, notes, 0
        self._labels = [at for at, name in enumerate(layout.names) if target and folded(name) == folded(target)][:1]
        lines = io.StringIO(text.sample, newline="")
        self._head = list(islice(lines, layout.lines_before, layout.lines_before + _MOST_ROWS_SUMMED))
        self._are_all = text.is_whole and not lines.read(1)
        line, first = next(layout.rows(self._head), (0, None))
        if first and _is_summary(first) and self._is_total(first, slice(1, None)):
            self.lines_above, self._head = line, self._head[line:]
        self._groups = self._grouping_columns()
        if self._groups:
            notes.append(f"Subtotals in {text.name}, such as {next(iter(self._groups.values()))!r}, were left out.")

    def without_subtotals(self, table: pa.Table) -> pa.Table:
        """A block without the rows that sum up a group, such as `Oslo Total` after the last of `Oslo`."""
        for at in self._groups:
            cells = table[at].combine_chunks()
            groups = pc.replace_substring_regex(cells, _TOTAL_OF.pattern, "")
            above = pc.fill_null_forward(pa.concat_arrays([pa.nulls(1, cells.type), cells]))[:-1]
            is_subtotal = pc.and_(pc.not_equal(groups, cells), pc.equal(groups, above).fill_null(True))
            table = table.filter(pc.invert(is_subtotal).fill_null(True))
        return table

    def bytes_below(self, block: np.ndarray) -> int:
        """How many of the last bytes hold a row of totals, and any summaries or footnotes below it."""
        summaries, above, size = list[tuple[Row, int]](), list[Row](), 0
        for line in reversed(block[-_TAIL_BYTES:].tobytes().splitlines(keepends=True)[1:]):
            rows, size = [row for _, row in self._layout.rows([line.decode(errors="replace")])], size + len(line)
            if line.count(b'"') % 2 or len(summaries) == _MOST_SUMMARIES or not all(map(_is_summary, rows)):
                above = rows
                break
            summaries += [(row, size) for row in rows]
        from_the_top = reversed(list(enumerate(summaries, 1)))
        return next((size for count, (row, size) in from_the_top if self._is_total(row, slice(-count), above)), 0)

    def _grouping_columns(self) -> dict[int, str]:
        """Those in which each name like a subtotal's ends a group's rows and adds them up, with the first such name."""
        if not pc.match_substring_regex(pa.scalar("".join(self._head)), rf"(?i)\b{_WORD}\b").as_py():
            return {}
        rows, found = [row for _, row in self._layout.rows(self._head) if len(row) == len(self._layout.names)], {}
        for at, cells in enumerate(zip(*rows, strict=True)):
            ends = np.flatnonzero(pc.match_substring_regex(pa.array(cells), _TOTAL_OF.pattern)).tolist()
            groups = [(rows[end], rows[start + 1 : end]) for start, end in pairwise([-1, *ends])]
            if groups and not groups[-1][1]:  # the grand total
                groups.pop()
            if sum(len(group) > 1 for _, group in groups) > 1 and all(_is_subtotal(*group, at) for group in groups):
                found[at] = cells[ends[0]]
        return found

    def _is_total(self, row: Row, summed: slice, above: Sequence[Row] = ()) -> bool:
        """Whether a row is named as a total, or not named at all, and adds up the others, or has a label of its own."""
        others = [other for _, other in self._layout.rows(self._head)][summed]
        columns = [[other[at] for other in others if len(other) == len(row)] for at in range(len(row))]
        new = [at for at, cell in enumerate(row) if cell not in columns[at]]
        own = [row[at] for at in self._labels if at in new and all(one[at : at + 1] != [row[at]] for one in above)]
        is_mean = bool(_amounts(own)) and any(_STATISTIC.fullmatch(row[at]) for at in new) and "." in own[0]
        is_named, is_unnamed = is_mean or any(_TOTAL.fullmatch(row[at]) for at in new), not row[0] and 0 in new
        is_no_row = len(row) > 1 and (_is_one_cell(row) or bool(own))
        may_be = is_named or is_unnamed or (bool(own) and any(_TOTAL_OF.search(row[at]) for at in new))
        is_total = (is_named and is_no_row) or (may_be and any(map(self._adds_up, row, columns)))
        if is_total:
            self._notes.append(f"A row of totals in {self._name} ({listing(row, 3)}) was left out.")
        return is_total

    def _adds_up(self, cell: str, column: Sequence[str]) -> bool:
        total, amounts = _amounts([cell]), _amounts(column)
        if not total or np.count_nonzero(amounts) < 2:
            return False
        if self._are_all:
            return isclose(total[0], sum(amounts), rel_tol=1e-4)
        return total[0] > sum(amounts) > _TIMES_THE_LARGEST * max(amounts)


def _is_subtotal(row: Row, group: list[Row], at: int) -> bool:
    members = [other for other in group if other[at]]  # An inner subtotal leaves the outer group's name out.
    sums = ((_amounts([cell]), _amounts(cells)) for cell, *cells in zip(row, *members, strict=True))
    adds_up = any(any(total) and isclose(total[0], sum(amounts), rel_tol=1e-4) for total, amounts in sums)
    return adds_up and {other[at] for other in members} == {_TOTAL_OF.sub("", row[at])}


def _is_summary(row: Row) -> bool:
    """Whether a row could be a total, another statistic or a footnote."""
    is_named = any(_TOTAL.fullmatch(cell) or _TOTAL_OF.search(cell) or _STATISTIC.fullmatch(cell) for cell in row)
    return is_named or not row[0] or _is_one_cell(row)


def _is_one_cell(row: Row) -> bool:
    return row.count("") == len(row) - 1


def _amounts(cells: Sequence[str]) -> list[float]:
    return [float(found[1].replace(",", "")) for found in map(_AMOUNT.fullmatch, cells) if found]

"""A chain's term in each scored row, from counts that leave out every row related to it.

Without that, a large table would memorise the labels and earn a large weight for it.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from dnb.counting.labels import add_counts
from dnb.counting.views import View
from dnb.counting.words import Bag
from dnb.jit import Integers, fast_kernel, kernel
from dnb.learn.auto.groups import Groups
from dnb.learn.auto.rows import Rows
from dnb.learn.auto.softmax import log32
from dnb.model.counted.chains import Chain, alone, pseudo_rows

WORD_ALPHA = 0.3  # tuned: added to the count of every word in every class
_CACHED_BYTES = 1 << 28
_DENSE_COUNTS = 1 << 15  # So many fit the cache, and need no renumbering.
_ONE = 1 << 16  # Weights are counted in whole parts of an observation, which is fast and subtracts exactly.
_LEAST_SHARE = np.float32(1e-9)


class Table(NamedTuple):
    """A chain's cells, and what it says of the scored rows."""

    cells: Integers  # by row
    cell_count: int
    shares: np.ndarray  # (class, row)
    term: np.ndarray  # (class, row): the log-odds of each class but the first, against it


class HeldOut:
    """Builds the tables of chains over some views, and remembers the latest."""

    def __init__(self, rows: Rows, views: Sequence[View]) -> None:
        self.rows, self.views, self.prior = rows, views, rows.prior.astype(np.float32)
        self.pseudo_rows, self.scored = pseudo_rows(rows.prior), np.arange(rows.scored, dtype=np.uint32)
        shares = np.repeat(self.prior[:, None], rows.scored, axis=1)
        self._weights = np.rint(rows.counted * _ONE).astype(np.int64)
        self._root = Table(np.zeros(len(rows.counted), np.uint32), 1, shares, shares[:0])
        self.table = lru_cache(max(8, _CACHED_BYTES // (2 * shares.nbytes + self._root.cells.nbytes)))(self._table)
        self.codes = lru_cache(max(8, _CACHED_BYTES // self._root.cells.nbytes))(self._codes)

    def unrelated(self, table: Table, codes: Integers, size: int, chosen: Integers) -> tuple[Integers, int, np.ndarray]:
        """Split a table's cells by some codes.

        Gives the new cells, their number, and for the `chosen` rows the unrelated counts (class, row) there.
        """
        most = min(_DENSE_COUNTS, len(codes)) // len(self.prior)
        cells, count = _split(table.cells, table.cell_count, codes, size, chosen, most)
        return cells, count, self._count(cells, count, self._weights, chosen)

    def _count(self, cells: Integers, count: int, weights: Integers, chosen: Integers) -> np.ndarray:
        rows = self.rows
        return _count_unrelated(
            cells, count, rows.outcomes.labels, weights, len(self.prior), chosen, tuple(rows.groups)
        )

    def term(self, chain: Chain) -> np.ndarray:
        """The log-odds (class, row) that a chain adds."""
        view, _, strength = chain[0]
        return self.word_term(view, strength) if view in self.rows.codes.bags else self.table(chain).term

    def naive_term(self, view: View, alpha: float) -> np.ndarray:
        """The term that plain naive Bayes has for a view."""
        rows, codes = self.rows, view.of(self.rows.codes.matrix)
        counts = self.unrelated(self._root, codes, view.size + 1, self.scored)[2]
        is_known = codes < view.size
        totals = self._class_totals if is_known.all() else self._totals(is_known)
        is_known = is_known[: rows.scored] & counts.any(axis=0)
        evidence = np.log((counts + np.float32(alpha)) / (totals + np.float32(alpha * view.size)))
        return np.asarray((evidence[1:] - evidence[:1]) * is_known)

    def word_term(self, text: int, alpha: float) -> np.ndarray:
        """The multinomial term of a text."""
        rows, bag, classes = self.rows, self.rows.codes.bags[text], len(self.prior)
        size = self.views[text].size
        owners = bag.owners()[is_known := bag.codes < size]
        words = Bag(np.searchsorted(owners, np.arange(len(bag.starts))), bag.codes[is_known])
        chosen, lengths = np.arange(words.starts[rows.scored], dtype=np.uint32), np.diff(words.starts)
        groups = rows.groups if len(rows.groups.signs) else Groups.of_each_row(len(lengths))
        counts = _count_unrelated(
            words.codes,
            size,
            rows.outcomes.labels[owners],
            self._weights[owners],
            classes,
            chosen,
            tuple(groups.of(words)),
        )
        totals = self._totals(lengths).take(owners[chosen], axis=1)
        evidence = np.log((counts + alpha) / (totals + alpha * size)) * counts.any(axis=0)
        return np.array([np.bincount(owners[chosen], one, rows.scored) for one in evidence[1:] - evidence[:1]], "f4")

    @cached_property
    def _class_totals(self) -> np.ndarray:
        return self._totals(np.ones(len(self.rows.counted)))

    def _totals(self, amounts: np.ndarray) -> np.ndarray:
        """For each scored row, the sums (class, row) of a whole amount over the unrelated rows."""
        return self._count(self._root.cells, 1, self._weights * amounts.astype(np.int64), self.scored)

    def _codes(self, view: int) -> Integers:
        return self.views[view].of(self.rows.codes.matrix)

    def _table(self, chain: Chain) -> Table:
        if not chain:
            return self._root
        before, (view, naive, strength) = self.table(chain[:-1]), chain[-1]
        cells, count, counts = self.unrelated(before, self.codes(view), self.views[view].size, self.scored)
        base = naive_base(before.shares, self.table(alone(view)).shares, self.prior) if naive else before.shares
        return Table(cells, count, *_shrink(counts, base, np.float32(strength * self.pseudo_rows)))


@kernel
def _split(
    cells: Integers, cell_count: int, codes: Integers, size: int, chosen: Integers, most: int
) -> tuple[Integers, int]:
    """Each row's new cell. If there could be over `most`, only those of the chosen rows get a number."""
    split, width = np.empty(len(cells), np.uint32), np.uint32(size)
    for row in range(len(cells)):
        split[row] = cells[row] * width + codes[row]
    if cell_count * size <= most:
        return split, cell_count * size
    numbers, used = np.zeros(cell_count * size, np.uint32), np.uint32(0)
    for row in chosen:
        number = numbers[split[row]]
        used = np.uint32(used + (number == 0))
        numbers[split[row]] = number if number else used
    for row in range(len(cells)):
        split[row] = numbers[split[row]]
    return split, int(np.int64(used)) + 1


@kernel
def _count_unrelated(
    cells: Integers, cell_count: int, labels: Integers, weights: Integers, classes: int, chosen: Integers, groups: Any
) -> np.ndarray:
    """For the chosen rows, the counts (class, row) of their cell without the row itself, or without its groups."""
    counts, result = np.zeros((cell_count, classes), np.int64), np.empty((classes, len(chosen)), np.float32)
    add_counts(cells, labels, weights, counts)
    orders, ends, signs = groups
    if not len(signs):
        for start in range(0, len(chosen), 1024):
            block = chosen[start : start + 1024]
            for label in range(np.uint64(classes)):
                out = result[label, start:]
                for at in range(len(block)):
                    out[at] = _observations(counts[cells[block[at]], label])
            for at, row in enumerate(block):
                result[labels[row], np.uint64(start + at)] = _observations(
                    counts[cells[row], labels[row]] - weights[row]
                )
        return result
    others = np.empty((classes, len(chosen)), np.int64)
    for label in range(classes):
        for at in range(len(chosen)):
            others[label, at] = counts[cells[chosen[at]], label]
    for partition in range(len(signs)):
        _subtract_groups(
            cells, labels, weights, chosen, orders[partition], ends[partition], signs[partition], counts, others
        )
    for label in range(classes):
        for at in range(len(chosen)):
            result[label, at] = _observations(others[label, at])
    return result


@kernel
def _observations(parts: int) -> np.float32:
    return np.float32(parts) * np.float32(1 / _ONE)


@kernel
def _subtract_groups(
    cells: Integers,
    labels: Integers,
    weights: Integers,
    chosen: Integers,
    order: Integers,
    ends: np.ndarray,
    sign: int,
    scratch: Integers,
    others: Integers,
) -> None:
    """Count each group in turn, and take its counts from `others` in each of its rows that is chosen."""
    places, start = np.zeros(len(cells), np.uint32), 0
    for at in range(len(chosen)):
        places[chosen[at]] = at + 1
    scratch[:] = 0
    for end in range(len(order)):
        scratch[cells[order[end]], labels[order[end]]] += weights[order[end]]
        if ends[end]:
            for at in range(start, end + 1):
                row = order[at]
                if places[row]:
                    for label in range(len(others)):
                        others[label, places[row] - 1] -= sign * scratch[cells[row], label]
            for at in range(start, end + 1):
                scratch[cells[order[at]], labels[order[at]]] = 0
            start = end + 1


@fast_kernel
def naive_base(before: np.ndarray, own: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The shares (class, row) if a view's `own` evidence is independent of that `before`."""
    base, total = np.empty_like(before), np.zeros(before.shape[1], np.float32)
    for label in range(len(base)):
        for row in range(len(total)):
            base[label, row] = max(before[label, row] * own[label, row] / prior[label], _LEAST_SHARE)
            total[row] += base[label, row]
    for label in range(len(base)):
        for row in range(len(total)):
            base[label, row] /= total[row]
    return base


@fast_kernel
def _shrink(counts: np.ndarray, base: np.ndarray, m: np.float32) -> tuple[np.ndarray, np.ndarray]:
    """A level's shares and term, as `dnb.model.counted.chains` defines them."""
    classes, rows = counts.shape
    shares, term, total = np.empty_like(counts), np.empty((classes - 1, rows), np.float32), np.full(rows, m)
    for label in range(classes):
        for row in range(rows):
            total[row] += counts[label, row]
    for label in range(classes):
        for row in range(rows):
            shares[label, row] = max((counts[label, row] + m * base[label, row]) / total[row], _LEAST_SHARE)
    for label in range(1, classes):
        for row in range(rows):
            term[label - 1, row] = log32(shares[label, row] * base[0, row] / (base[label, row] * shares[0, row]))
    return shares, term

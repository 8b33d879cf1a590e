"""A chain's term on the sample, as each row would get it had it been left out of the counts.

Without that, a large table would memorise the labels and earn a large weight for it. Rows are left out by
*stratum*: each alone, when the stratum is its label, or with its whole fold. Either way the rows of one cell and
stratum, a *slot*, get the same term, so it is computed once for them all.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dnb.counting.hashing import KeyIndex
from dnb.counting.labels import Outcomes, add_rows
from dnb.counting.views import View
from dnb.counting.words import Bag
from dnb.dataset.arrays import one_of_each
from dnb.jit import Floats, Integers
from dnb.model.counted.chains import Chain, alone, base_shares, pseudo_rows, shrunk_shares

_CACHED_BYTES = 1 << 29
WORD_ALPHA = 0.3


@dataclass(frozen=True, eq=False)
class Table:
    """A chain's held-out shares and term, on the sample."""

    slots: Integers  # by row
    cells: Integers  # by slot, numbered from 0
    shares: np.ndarray  # (slot, class)
    term: np.ndarray  # (class, slot): log-odds of each class but the first, against it

    def values(self) -> np.ndarray:
        """The term's value (class, row) in each row of the sample."""
        return self.term.take(self.slots, axis=1)


class SampleCodes:
    """Any view's codes on the sample, derived from those of the columns (column, row) when first needed."""

    def __init__(self, columns: Integers, views: Sequence[View]) -> None:
        self._columns, self._views = columns, views
        self.sizes = [view.size for view in views]
        self._known: dict[int, Integers] = {}

    def __getitem__(self, index: int) -> Integers:
        if index not in self._known:
            self._known[index] = self._views[index].of(self._columns)
        return self._known[index]

    def pattern(self, index: int) -> bytes:
        """A digest that two views share if they group the rows alike, whatever they call the groups."""
        return hashlib.sha1(KeyIndex(self.sizes[index] + 1).add(self[index].astype(np.int64)).data).digest()


AllCounts = Callable[[Chain, Integers], Floats]
"""Gives the counts (row, class), over all the data, of a chain's cells at some rows of the sample."""


class HeldOut:
    """Builds held-out tables, and remembers the latest. They count the sample itself, unless `all_counts` is given."""

    def __init__(
        self,
        codes: SampleCodes,
        outcomes: Outcomes,
        folds: Integers | None,
        prior: Floats,
        texts: Mapping[Chain, np.ndarray],
        all_counts: AllCounts | None = None,
    ) -> None:
        self.codes, self.sizes, self.outcomes, self.prior = codes, codes.sizes, outcomes, prior
        self.by_label, self.pseudo_rows = folds is None, pseudo_rows(prior)
        self.texts, self._all_counts = texts, all_counts
        slots = (outcomes.labels if folds is None else folds).astype(np.uint32)
        shares = np.tile(prior, (int(slots.max()) + 1, 1)).astype(np.float32)
        self._root = Table(slots, np.zeros(len(shares), np.int64), shares, np.zeros(0))
        self.table = lru_cache(max(8, _CACHED_BYTES // (4 * len(slots) * (1 + outcomes.class_count))))(self._table)
        self.lift = lru_cache(None)(self._lift)

    def values(self, chain: Chain) -> np.ndarray:
        """A chain's term (class, row). Those of texts were given."""
        return self.texts[chain] if chain in self.texts else self.table(chain).values()

    def _lift(self, view: int) -> tuple[Integers, np.ndarray]:
        """Each row's slot in a view's own table, and Q(c | code) / P(c) as (slot, class)."""
        table = self._table(alone(view))
        return table.slots, (table.shares / self.prior).astype(np.float32)

    def _table(self, chain: Chain) -> Table:
        if not chain:
            return self._root
        before, level = self.table(chain[:-1]), chain[-1]
        codes, size = self.codes[level.view], np.int64(self.sizes[level.view])
        index = KeyIndex(len(before.cells) * self.sizes[level.view])
        slots = index.add(before.slots * size + codes)
        earlier, code = np.divmod(index.keys, size)
        cells = KeyIndex().add(before.cells[earlier] * size + code).astype(np.int64)

        own, examples = self.outcomes.count(slots, len(code)), one_of_each(slots, len(code))
        if self._all_counts is None:
            add_rows(own, cells, by_cell := np.zeros_like(own))
            counts = by_cell.take(cells, axis=0)
        else:
            counts = self._all_counts(chain, examples)
        others = np.maximum(counts - (own > 0 if self.by_label else own), 0)

        lift = None
        if level.naive:
            own_slots, lifts = self.lift(level.view)
            lift = lifts.take(own_slots[examples], axis=0)
        base = base_shares(before.shares.take(earlier, axis=0), lift)
        shares = shrunk_shares(others, base, level.strength * self.pseudo_rows)
        term = np.log((shares / base).T, dtype=np.float32)
        return Table(slots, cells, shares.astype(np.float32), term[1:] - term[:1])


def held_out_words(bag: Bag, counts: Floats, outcomes: Outcomes, folds: Integers | None) -> np.ndarray:
    """The log-odds (class, row) against the first class, from counts (word, class) over all the rows."""
    rows, size = len(outcomes.labels), len(counts)
    known = bag.codes < size
    owners, words = bag.owners()[known], bag.codes[known].astype(np.int64)
    strata = owners if folds is None else folds[owners].astype(np.int64)
    index = KeyIndex()
    slots = index.add(strata * size + words)
    stratum, word = np.divmod(index.keys, size)

    own = outcomes[owners].count(slots, len(word))
    others = np.maximum(counts[word] - own, 0)
    lengths = counts.sum(axis=0) - outcomes[owners].count(strata, rows + 16)[stratum]
    factors = np.log((others + WORD_ALPHA) / (np.maximum(lengths, 0) + WORD_ALPHA * size))
    is_seen = others.sum(axis=1, keepdims=True) > 1e-9  # A word that only this row has is unseen.
    factors = (factors[:, 1:] - factors[:, :1]) * is_seen
    return np.array([np.bincount(owners, column[slots], rows) for column in factors.T], np.float32)

"""A text's multinomial term on the sample, as each row would get it had it been left out of the counts."""

import numpy as np

from dnb.counting.hashing import KeyIndex
from dnb.counting.labels import Outcomes
from dnb.counting.words import Bag
from dnb.jit import Floats, Integers

WORD_ALPHA = 0.3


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
    factors = (factors[:, 1:] - factors[:, :1]) * (
        others.sum(axis=1, keepdims=True) > 1e-9
    )  # A word of its own is unseen.
    return np.array([np.bincount(owners, column[slots], rows) for column in factors.T], np.float32)

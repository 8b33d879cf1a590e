"""Fitted word weights: a text's residual term, in which each word is a cell."""

from collections.abc import Mapping

import numpy as np

from dnb.counting.words import Bag
from dnb.jit import Floats, Integers, kernel
from dnb.learn.auto.residual.boosting import Booster
from dnb.learn.auto.softmax import LEAST_CHANCE

_STEP, _L2 = 0.2, 30.0  # tuned, on two tables of short messages


def fit_words(texts: Mapping[int, Bag], booster: Booster, scores: dict[int, np.ndarray]) -> None:
    """Move the `scores` (word, class) of each text one step. `texts` are from `rows_by_word`."""
    for column, bag in texts.items():
        own = scores.setdefault(column, np.zeros((len(bag.starts), len(booster.probabilities))))
        by_row = np.ascontiguousarray(booster.probabilities.T, np.float64)
        _step(*bag, booster.labels, booster.weights, own, by_row)
        booster.probabilities[:] = by_row.T + LEAST_CHANCE


def rows_by_word(bag: Bag, size: int, rows: int) -> Bag:
    """For each of `size` words, those of the first `rows` rows that have it, once for each time that they do."""
    bag = bag.take(slice(rows))
    order = np.argsort(bag.codes, kind="stable")
    return Bag(np.searchsorted(bag.codes[order], np.arange(size + 1)), bag.owners()[order])


@kernel
def _step(
    starts: Integers,
    rows: Integers,
    labels: Integers,
    weights: Floats,
    scores: Floats,
    probabilities: Floats,
) -> None:
    """A short Newton step for each word in turn, with the probabilities laid out (row, class)."""
    classes = scores.shape[1]
    gradient, hessian, factors = np.empty(classes), np.empty(classes), np.empty(classes)
    for word in range(len(starts) - 1):
        own = rows[starts[word] : starts[word + 1]]
        gradient[:], hessian[:] = 0, 0
        for row in own:
            gradient[labels[row]] += weights[row]
            for label in range(classes):
                chance = probabilities[row, label]
                gradient[label] -= weights[row] * chance
                hessian[label] += weights[row] * chance * (1 - chance)
        for label in range(classes):
            change = _STEP * gradient[label] / (hessian[label] + _L2)
            scores[word, label] += change
            factors[label] = np.exp(change)
        for row in own:
            total = 0.0
            for label in range(classes):
                probabilities[row, label] *= factors[label]
                total += probabilities[row, label]
            for label in range(classes):
                probabilities[row, label] /= total

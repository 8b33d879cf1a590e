"""From log-odds to probabilities, and to the classes in the lead."""

import numpy as np

from dnb.jit import Floats, Integers, kernel


@kernel
def posteriors(log_odds: Floats, intercept: Floats) -> tuple[Floats, Integers]:
    """Probabilities (class, row) and the likeliest class, from log-odds (row, class) against the first class."""
    rows, others = log_odds.shape
    probabilities, likeliest = np.empty((others + 1, rows)), np.zeros(rows, np.int32)
    if others == 1:  # One exponential a row, not two.
        for row in range(rows):
            score = log_odds[row, 0] + intercept[1] - intercept[0]
            odds, best = np.exp(-abs(score)), int(score > 0)
            probabilities[best, row], probabilities[1 - best, row] = 1 / (1 + odds), odds / (1 + odds)
            likeliest[row] = best
        return probabilities, likeliest

    shares = np.empty(others + 1)
    for row in range(rows):
        top, best = 0.0, 0
        shares[0] = 0.0
        for label in range(1, others + 1):
            score = shares[label] = log_odds[row, label - 1] + intercept[label] - intercept[0]
            best = label if score > top else best
            top = max(score, top)
        total = 0.0
        for label in range(others + 1):
            shares[label] = np.exp(shares[label] - top)
            total += shares[label]
        for label in range(others + 1):
            probabilities[label, row] = shares[label] / total
        likeliest[row] = best
    return probabilities, likeliest


@kernel
def top_two(log_odds: Floats, intercept: Floats) -> Integers:
    """The likeliest class and the runner-up (2, row), from the arguments of `posteriors`."""
    between = np.zeros((2, len(log_odds)), np.int32)
    for row in range(len(log_odds)):
        first, second = 0.0, -np.inf
        for label in range(1, len(intercept)):
            score = log_odds[row, label - 1] + intercept[label] - intercept[0]
            if score > first:
                first, second, between[0, row], between[1, row] = score, first, label, between[0, row]
            elif score > second:
                second, between[1, row] = score, label
    return between

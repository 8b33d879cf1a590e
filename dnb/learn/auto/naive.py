"""Each column on its own, in the learning rows: what naive Bayes makes of it, and its ranks for residual terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import over_classes
from dnb.learn.auto.constraints import monotone_view
from dnb.learn.auto.held_out import HeldOut
from dnb.learn.auto.residual.ranks import MOST_RANKED_VALUES, Ranks, rank_numbers, rank_values
from dnb.learn.auto.softmax import softmax
from dnb.learn.auto.views import naive_view
from dnb.model.encoders import Encoder
from dnb.options import DEFAULT_ALPHA

_LEAST_TESTED = 0.05  # the share of rows whose value some unrelated row has too


class NaiveBayes(NamedTuple):
    """The columns that naive Bayes may use, and its probabilities (class, row) in the scored rows, each held out."""

    columns: list[int]
    probabilities: np.ndarray
    features: list[Ranks]


def naive_bayes(held: HeldOut, encoders: Sequence[Encoder], signs: Mapping[int, int]) -> NaiveBayes:
    """Plain naive Bayes, with cuts that have not seen the check.

    It leaves out a column whose values each belong to one group of related rows: nothing shows that they carry over.
    """
    rows, columns, features = held.rows, [], []
    log_odds, learning = np.repeat(rows.prior_odds, rows.scored, axis=1), replace(rows.outcomes, weights=rows.counted)
    for at, encoder in enumerate(encoders):
        view, ranks = held.views[at], None
        if encoder.is_numeric or (not encoder.is_text and encoder.coding.size <= MOST_RANKED_VALUES):
            counts = learning.count(rows.codes.matrix[at], encoder.coding.size + 1)
            view = naive_view(at, encoder, counts)
            if at in signs:  # An update could bring the other truth value, which cuts would take for missing.
                is_whole = encoder.is_numeric or encoder.coding.size > 1
                ranks = rank_numbers(view, over_classes(counts))._replace(sign=signs[at]) if is_whole else None
                view = monotone_view(view, counts, signs[at])
            else:
                ranks = rank_numbers(view, over_classes(counts)) if encoder.is_numeric else rank_values(at, counts)
        term = held.word_term(at, DEFAULT_ALPHA) if encoder.is_text else held.naive_term(view, DEFAULT_ALPHA)
        present = np.count_nonzero(rows.codes.matrix[at, : rows.scored] < encoder.coding.size)
        if encoder.is_numeric or not len(rows.groups.signs) or np.count_nonzero(term[0]) >= _LEAST_TESTED * present:
            log_odds += term
            columns.append(at)
            features += [ranks] if ranks and np.ptp(ranks.of_code[:-1]) else []
    return NaiveBayes(columns, softmax(log_odds), features)

"""What a fitted model does with each column. It needs no rows.

Figures are log-odds, relative to a typical training row. An array of them has a last axis with an entry for each
class: its log-odds against the others, or with two classes simply against the other. `default_class` is the one to
show of two. A *feature* is a position in `model.encoders`: a column, or a part of the dates in one.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dnb.jit import Floats, Integers
from dnb.model.encoders import Bins, Vocabulary
from dnb.model.explanations.attribution import attribution_of
from dnb.model.explanations.compared import fixed_pair
from dnb.model.explanations.naming import MISSING, RARE, UNSEEN, category_name, in_natural_order
from dnb.model.explanations.ranges import exact_ranges
from dnb.model.fitted import FittedModel


class Effect(NamedTuple):
    """A feature's effect, with a line for each value, range or word in natural order, and then any special ones."""

    name: str
    column: str
    kinds: list[str]  # range, value or word; and then rare (any value that is not listed), missing or unseen
    labels: list[str]  # for a person: `Oslo`, `30 to 39`, `≥ 0.85`, `(missing)`
    values: list[Any]  # a value or word itself; else None
    lows: Floats  # a range holds low <= x < high, and the outer ones end at infinity; else NaN
    highs: Floats
    shares: Floats  # of the training rows; for a word, how often it comes in a row
    log_odds: Floats  # (line, class); a word's counts each time that it occurs


def feature_effect(model: FittedModel, feature: int, against: int | None = None) -> Effect:
    """A feature's mean contribution, by value. Neighbouring ranges with the same effect are one.

    In a model without interactions that is exactly each row's contribution. With `against`, log-odds are against
    that class.
    """
    encoder, attribution = model.encoders[feature], attribution_of(model)
    coding, scores, shares = encoder.coding, attribution.effects[feature], attribution.shares[feature]
    special = {"missing": (MISSING, coding.size), "unseen": (UNSEEN, coding.size + 1)}
    codes: Integers
    if isinstance(coding, Bins):
        codes = np.flatnonzero(np.append(True, np.abs(np.diff(scores[:-2], axis=0)).max(axis=1) > 1e-13))
        kind, ranges, values = "range", exact_ranges(encoder, codes), [None] * len(codes)
        labels, bounds = [one.label() for one in ranges], np.array([one[:2] for one in ranges])
        listed_shares = np.add.reduceat(shares[:-2], codes)
        del special["unseen"]
    else:
        codes = in_natural_order(encoder, np.arange(len(coding.values)))
        kind, values = "word" if encoder.is_text else "value", coding.values.take(codes).to_pylist()
        labels, bounds = list(map(category_name, values)), np.full((len(codes), 2), np.nan)
        listed_shares = shares[codes]
        if encoder.is_text:
            special = {"unseen": (UNSEEN, coding.size)}
        elif isinstance(coding, Vocabulary) and coding.pooled:
            special = {"rare": (RARE, coding.size - 1), "missing": special["missing"]}
    more_labels, more_codes = map(list, zip(*special.values(), strict=True))
    lows, highs = np.vstack([bounds, np.full((len(special), 2), np.nan)]).T
    scores = scores[np.append(codes, more_codes).astype(np.int64)]
    return Effect(
        encoder.name,
        encoder.input.column,
        [kind] * len(codes) + list(special),
        labels + more_labels,
        values + [None] * len(special),
        lows,
        highs,
        np.append(listed_shares, shares[more_codes]),
        against_others(model, scores) if against is None else scores - scores[:, [against]],
    )


def effects_table(model: FittedModel, between: tuple[int, int] | None = None) -> pa.Table:
    """The effects of all features, the most important first. Of more than two classes, each has its own lines."""
    between = fixed_pair(model, between)
    shown, against = (range(len(model.classes)), None) if between is None else (between[:1], between[1])
    tables = []
    for feature in np.argsort(-feature_importances(model), kind="stable").tolist():
        effect = feature_effect(model, feature, against)
        count = len(effect.labels)
        lines = {
            "column": pa.repeat(effect.column, count),
            "feature": pa.repeat(effect.name, count),
            "kind": pa.array(effect.kinds),
            "value": pa.array(effect.labels),
            "low": pa.array(effect.lows, from_pandas=True),
            "high": pa.array(effect.highs, from_pandas=True),
            "share": pa.array(effect.shares),
        }
        for label in shown:
            own = {"class": pa.repeat(model.classes[label], count), "log_odds": effect.log_odds[:, label]}
            tables.append(pa.table(lines | own))
    return pa.concat_tables(tables).combine_chunks()


def feature_importances(model: FittedModel) -> Floats:
    """By feature, about how far its contribution typically is from 0: its root mean square over the training rows.

    That includes its part in interactions. Of many classes, it is over the pairs of them.
    """
    attribution = attribution_of(model)
    squares = list(map(attribution.mean_square, attribution.effects, attribution.shares))
    return np.asarray(np.sqrt(attribution.interaction_variances + squares).round(12))


def column_importances(model: FittedModel) -> dict[str, float]:
    """The importance of each input column, the greatest first. The parts of a date count as independent."""
    squares = dict.fromkeys(model.column_types, 0.0)
    for encoder, importance in zip(model.encoders, feature_importances(model).tolist(), strict=True):
        squares[encoder.input.column] += importance**2
    return {name: squares[name] ** 0.5 for name in sorted(squares, key=lambda name: -squares[name])}


def against_others(model: FittedModel, scores: Floats) -> Floats:
    """Each class's score less the mean of the others', which count by their shares of the training rows."""
    shares = model.counts.classes.shares
    return np.asarray((scores - (scores @ shares)[..., None]) / (1 - shares))

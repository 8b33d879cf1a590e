"""What a fitted model does with each column and each pair of columns. It needs no rows.

Figures are log-odds, relative to a typical training row. An array of them has a last axis with an entry for each
class: its log-odds against the others, or with two classes simply against the other. `default_class` is the one to
show of two. A *feature* is a position in `model.encoders`: a column, or a part of the dates in one.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dnb.counting.tables import ContingencyTable
from dnb.dataset.inputs import PART_VALUES
from dnb.jit import Floats, Integers
from dnb.model.encoders import Bins, Encoder, Vocabulary
from dnb.model.explanations.attribution import Attribution, attribution_of
from dnb.model.explanations.compared import default_class as default_class
from dnb.model.explanations.compared import fixed_pair
from dnb.model.explanations.naming import MISSING, RARE, UNSEEN, category_name
from dnb.model.explanations.ranges import MOST_RANGES, broad_ranges, exact_ranges
from dnb.model.explanations.splits import Side, Split, splits
from dnb.model.fitted import FittedModel

_OTHERS = "(others)"
_PAIRS_TRIED = 4  # for each that is wanted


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


class Interaction(NamedTuple):
    """Two features, value against value, over a few broad ranges or the commonest values of each."""

    names: tuple[str, str]
    labels: tuple[list[str], list[str]]  # of the rows, which are the first feature's, and of the columns
    shares: Floats  # (row, column) of the training rows; as if independent, unless the two were counted together
    log_odds: Floats  # (row, column, class): what the two add together, beyond their effects
    total: Floats  # (row, column, class): that and their two effects
    strength: float  # the root mean square of `log_odds`, to compare with an importance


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
        codes = _natural_order(encoder)
        kind, values = "word" if encoder.is_text else "value", coding.values.take(codes).to_pylist()
        labels, bounds, listed_shares = (
            list(map(category_name, values)),
            np.full((len(codes), 2), np.nan),
            shares[codes],
        )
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


def strongest_pairs(model: FittedModel, count: int) -> list[Interaction]:
    """Up to `count` pairs of features that interact, the strongest first. An additive model has none."""
    attribution, promise = attribution_of(model), defaultdict[tuple[int, int], float](float)
    for split in splits(model, attribution.joint_terms):
        size = attribution.mean_square(split.interaction, split.shares) ** 0.5 / (len(split.sides) - 1)
        for pair in combinations(sorted(side.column for side in split.sides), 2):
            promise[pair] += size
    found = _interactions(model, nlargest(_PAIRS_TRIED * count + 16, promise, key=promise.__getitem__))
    return sorted((one for one in found if one.strength > 1e-9), key=lambda one: -one.strength)[:count]


def interaction(model: FittedModel, first: int, second: int) -> Interaction:
    """How two features, neither of them a text, act together."""
    return _interactions(model, [(first, second)])[0]


class _Grid(NamedTuple):
    """A feature in a few broad parts."""

    labels: list[str]
    shares: Floats  # (code, part): a code's share of the training rows, in the part that holds it

    def given(self, side: Side) -> Floats:
        """How the rows of each of a side's groups fall into the parts (group, part)."""
        mass = np.column_stack([np.bincount(side.groups, part, len(side.shares)) for part in self.shares.T])
        return _ratio(mass.astype(np.float64), side.shares[:, None])

    def means(self, scores: Floats) -> Floats:
        """The mean (part, class) of some scores by code."""
        return _ratio(self.shares.T @ scores, self.shares.sum(axis=0)[:, None])


def _grid(encoder: Encoder, at: int, attribution: Attribution) -> _Grid:
    coding, shares = encoder.coding, attribution.shares[at]
    if isinstance(coding, Bins):
        ranges, parts = broad_ranges(encoder, at, attribution)
        labels = [one.label() for one in ranges]
    else:
        order = _natural_order(encoder)
        kept = order[np.sort(np.argsort(-shares[order], kind="stable")[: MOST_RANGES + 1])]
        labels = [*map(category_name, coding.values.take(kept).to_pylist()), _OTHERS]
        parts = np.arange(coding.size)[:, None] == kept
        parts = np.column_stack([parts, ~parts.any(axis=1)])
    labels.append(MISSING)
    table = np.pad(parts * shares[:-2, None], ((0, 2), (0, 1)))
    table[-2, -1] = shares[-2]
    occupied = np.flatnonzero(table.any(axis=0))
    return _Grid([labels[part] for part in occupied], table[:, occupied])


def _interactions(model: FittedModel, pairs: Sequence[tuple[int, int]]) -> list[Interaction]:
    attribution = attribution_of(model)
    grids = {at: _grid(model.encoders[at], at, attribution) for at in {at for pair in pairs for at in pair}}
    shares = {pair: np.outer(*(grids[at].shares.sum(axis=0) for at in pair)) for pair in pairs}
    scores = {pair: np.zeros((*shares[pair].shape, len(model.classes))) for pair in pairs}
    finest = dict.fromkeys(pairs, 0)
    terms = [term for term in attribution.joint_terms if any(map(set(model.encoders_in(term)).issuperset, pairs))]
    for split in splits(model, terms):
        places, values = {side.column: at for at, side in enumerate(split.sides)}, split.interaction
        given = {at: grids[at].given(split.sides[place]) for at, place in places.items() if at in grids}
        for pair in (pair for pair in pairs if pair[0] in places and pair[1] in places):
            mass, sums = _by_parts(split, [places[at] for at in pair], [given[at] for at in pair], values)
            scores[pair] += _ratio(sums, mass[..., None])
            if model.is_counted(split.term) and (groups := len(given[pair[0]]) * len(given[pair[1]])) > finest[pair]:
                shares[pair], finest[pair] = mass, groups

    def described(first: int, second: int) -> Interaction:
        own, mass = scores[first, second], shares[first, second]
        down, across = (grids[at].means(attribution.effects[at]) for at in (first, second))
        return Interaction(
            (model.encoders[first].name, model.encoders[second].name),
            (grids[first].labels, grids[second].labels),
            mass,
            against_others(model, own),
            against_others(model, own + down[:, None] + across),
            attribution.mean_square(own.reshape(mass.size, -1), mass.ravel()) ** 0.5,
        )

    return [described(*pair) for pair in pairs]


def _by_parts(split: Split, sides: Sequence[int], given: Sequence[Floats], values: Floats) -> tuple[Floats, Floats]:
    """The share of the rows in each pair of two sides' parts, and the sum there of some values by cell."""
    weighted = np.column_stack([split.shares, values * split.shares[:, None]])
    shape = len(given[0]), len(given[1])
    table = ContingencyTable.summed(shape, np.ravel_multi_index(tuple(split.groups[sides]), shape), weighted)
    down, across = (parts[codes] for parts, codes in zip(given, table.codes(), strict=True))
    sums = np.array([(across * part[:, None]).T @ table.counts for part in down.T])
    return sums[..., 0], sums[..., 1:]


def _ratio(sums: Floats, shares: Floats) -> Floats:
    return np.asarray(sums / np.where(shares > 0, shares, 1))


def against_others(model: FittedModel, scores: Floats) -> Floats:
    """Each class's score less the mean of the others', which count by their shares of the training rows."""
    shares = model.counts.classes.shares
    return np.asarray((scores - (scores @ shares)[..., None]) / (1 - shares))


def _natural_order(encoder: Encoder) -> Integers:
    """The codes of a feature's values: by the calendar, or as sorted but with `9 months` before `10 months`."""
    assert not isinstance(encoder.coding, Bins)
    keys = encoder.coding.values.to_pylist()
    if encoder.input.part in PART_VALUES:
        calendar = PART_VALUES[encoder.input.part].to_pylist()
        first = calendar.index("Mon") if "Mon" in calendar else 0
        keys = [(calendar.index(value) - first) % len(calendar) for value in keys]
    elif keys and isinstance(keys[0], str):
        keys = [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), value) for value in keys]
    else:
        keys = list(range(len(keys)))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)

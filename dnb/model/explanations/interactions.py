"""How pairs of features act together in a fitted model. Figures are as in `dnb.model.explanations.effects`."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import add_rows
from dnb.jit import Floats, Integers, fast_kernel
from dnb.model.encoders import Bins, Encoder
from dnb.model.explanations.attribution import Attribution, attribution_of
from dnb.model.explanations.effects import against_others
from dnb.model.explanations.naming import MISSING, category_name, in_natural_order
from dnb.model.explanations.ranges import MOST_RANGES, broad_ranges
from dnb.model.explanations.splits import Side, means_of, splits
from dnb.model.fitted import FittedModel

_OTHERS = "(others)"
_MOST_VALUES = MOST_RANGES + 1
_PAIRS_TRIED, _MORE_TRIED = 4, 16  # for each that is wanted, and besides


class Interaction(NamedTuple):
    """Two features, value against value, over a few broad ranges or the commonest values of each."""

    names: tuple[str, str]
    labels: tuple[list[str], list[str]]  # of the rows, which are the first feature's, and of the columns
    shares: Floats  # (row, column) of the training rows; as if independent, unless the two were counted together
    log_odds: Floats  # (row, column, class): what the two add together, beyond their effects
    strength: float  # the root mean square of `log_odds`, to compare with an importance


def strongest_pairs(model: FittedModel, count: int) -> list[Interaction]:
    """Up to `count` pairs of features that interact, the strongest first. An additive model has none."""
    rough = attribution_of(model).pair_strengths
    found = _interactions(model, nlargest(_PAIRS_TRIED * count + _MORE_TRIED, rough, key=rough.__getitem__))
    return sorted((one for one in found if one.strength > 1e-9), key=lambda one: -one.strength)[:count]


def _interactions(model: FittedModel, pairs: Sequence[tuple[int, int]]) -> list[Interaction]:
    """How each of some pairs of features acts together. The earlier of the two comes first, and neither is a text."""
    attribution = attribution_of(model)
    grids = {at: _grid(model.encoders[at], at, attribution) for at in {at for pair in pairs for at in pair}}
    shares = {pair: np.outer(*(grids[at].shares.sum(axis=0) for at in pair)) for pair in pairs}
    scores = {pair: np.zeros((*shares[pair].shape, len(model.classes))) for pair in pairs}
    finest = dict.fromkeys(pairs, 0)

    pairs_in = {
        term: [pair for pair in combinations(sorted(model.encoders_in(term)), 2) if pair in scores]
        for term in attribution.joint_terms
    }
    for split in splits(model, [term for term, own in pairs_in.items() if own]):
        groups = {side.column: own for side, own in zip(split.sides, split.groups, strict=True)}
        given = {side.column: grids[side.column].given(side) for side in split.sides if side.column in grids}
        weighted = np.column_stack([split.shares, split.interaction * split.shares[:, None]])
        for first, second in pairs_in[split.term]:
            sums = _sums_by_parts(weighted, groups[first], given[first], groups[second], given[second])
            mass, fineness = sums[..., 0], len(given[first]) * len(given[second])
            scores[first, second] += means_of(sums[..., 1:], mass)
            if model.is_counted(split.term) and fineness > finest[first, second]:
                shares[first, second], finest[first, second] = mass, fineness

    def described(first: int, second: int) -> Interaction:
        own, mass = scores[first, second], shares[first, second]
        return Interaction(
            (model.encoders[first].name, model.encoders[second].name),
            (grids[first].labels, grids[second].labels),
            mass,
            against_others(model, own),
            attribution.mean_square(own.reshape(mass.size, -1), mass.ravel()) ** 0.5,
        )

    return [described(*pair) for pair in pairs]


class _Grid(NamedTuple):
    """A feature in a few broad parts."""

    labels: list[str]
    shares: Floats  # (code, part): a code's share of the training rows, in the part that holds it

    def given(self, side: Side) -> Floats:
        """How the rows of each of a side's groups fall into the parts (group, part)."""
        mass = np.zeros((len(side.shares), len(self.labels)))
        add_rows(self.shares, side.groups, mass)
        return means_of(mass, side.shares)


def _grid(encoder: Encoder, at: int, attribution: Attribution) -> _Grid:
    coding, shares = encoder.coding, attribution.shares[at]
    if isinstance(coding, Bins):
        ranges, parts = broad_ranges(encoder, at, attribution)
        labels = [one.label() for one in ranges]
    else:
        kept = _commonest(encoder, shares[: len(coding.values)])
        labels = [*map(category_name, coding.values.take(kept).to_pylist()), _OTHERS]
        parts = np.arange(coding.size)[:, None] == kept
        parts = np.column_stack([parts, ~parts.any(axis=1)])
    labels.append(MISSING)
    table = np.zeros((len(shares), len(labels)))
    table[:-2, :-1], table[-2, -1] = parts * shares[:-2, None], shares[-2]
    occupied = np.flatnonzero(table.any(axis=0))
    return _Grid([labels[part] for part in occupied], table.take(occupied, axis=1))


def _commonest(encoder: Encoder, shares: Floats) -> Integers:
    """The codes of a feature's few commonest values in natural order, which also settles ties."""
    least = np.sort(shares)[-_MOST_VALUES:].min(initial=np.inf)
    codes = in_natural_order(encoder, np.flatnonzero(shares >= least))
    return codes[np.sort(np.argsort(-shares[codes], kind="stable")[:_MOST_VALUES])]


@fast_kernel
def _sums_by_parts(values: Floats, firsts: Integers, down: Floats, seconds: Integers, across: Floats) -> Floats:
    """The sums (part, part, item) of some values (cell, item).

    For each of two features it is given every cell's group, and how the groups fall into the parts (group, part).
    """
    by_group = np.zeros((len(down), values.shape[1], across.shape[1]))
    for cell in range(len(values)):
        first, second = np.uint64(firsts[cell]), np.uint64(seconds[cell])
        for item in range(values.shape[1]):
            for column in range(across.shape[1]):
                by_group[first, item, column] += values[cell, item] * across[second, column]
    sums = np.zeros((down.shape[1], across.shape[1], values.shape[1]))
    for group in range(len(down)):
        for row in range(down.shape[1]):
            if down[group, row]:
                for item in range(values.shape[1]):
                    for column in range(across.shape[1]):
                        sums[row, column, item] += down[group, row] * by_group[group, item, column]
    return sums

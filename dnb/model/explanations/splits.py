"""How one term's score is centred on the training rows, and split among the columns that it reads.

A counted term knows the joint counts of its columns. Each column gets the term's mean among the rows with its value,
and an equal share of what is left; of two columns, those are Shapley values. A residual term knows only each column's
own counts, so its columns get their Shapley values as if they were independent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import add_rows, over_classes
from dnb.counting.views import Axes
from dnb.jit import Floats, Integers, kernel
from dnb.model.fitted import FittedModel
from dnb.model.residual import cut_places
from dnb.model.terms import Term


@dataclass(frozen=True, eq=False)
class Side:
    """A column as a term sees it: the codes that none of the term's views tell apart are one group."""

    column: int
    groups: Integers  # by the column's code
    shares: Floats  # by group: its share of the training rows


class Split(NamedTuple):
    """A term of several columns, over the cells that training rows fall in. Scores have a last axis of classes."""

    term: Term
    sides: Sequence[Side]
    groups: Integers  # (side, cell)
    shares: Floats  # by cell: its share of the training rows
    mean: Floats
    scores: Floats  # by cell, less the mean
    effects: Sequence[Floats]  # by side, then group: the mean of what the column gets, in the rows of that group
    own: Sequence[Floats] = ()  # of a counted term, by side, then group: what the column gets before the equal share
    parts: Sequence[Floats] = ()  # of a residual term, by side, then cell: what the column gets

    @property
    def interaction(self) -> Floats:
        """By cell, what the term adds to the effects of its columns."""
        return np.asarray(self.scores - sum(map(_rows, self.effects, self.groups)))


def code_shares(model: FittedModel) -> list[Floats]:
    """By encoder, the share of the training rows that have each code. A word's is how often it comes in a row."""
    total = model.counts.classes.weights.sum()
    return [np.append(over_classes(model.counts.columns[at]) / total, 0.0) for at in range(len(model.encoders))]


def splits(model: FittedModel, terms: Sequence[Term]) -> Iterator[Split]:
    """The split of each of some terms, which must all read several columns."""
    side_of = cache(partial(_side, model, code_shares(model)))
    for term in terms:
        axes: dict[int, list[int]] = defaultdict(list)
        for axis, view in enumerate(term.views):
            axes[model.views[view].column].append(axis)
        split = _split_counted if model.is_counted(term) else _split_residual
        yield split(model, term, tuple(map(tuple, axes.values())), side_of)


def term_scores(term: Term, codes: Mapping[int, Integers], unknown: Callable[[int], int]) -> Floats:
    """A term's scores (row, class) against the first class, from its views' codes and each view's unknown code."""
    total = np.zeros((len(codes[term.views[0]]), term.lookups[0].scores.shape[1]))
    for lookup in (lookup for lookup in term.lookups if len(lookup.scores)):
        places = cells = np.ravel_multi_index([codes[view] for view in lookup.views], lookup.shape)
        applies = np.ones(len(cells), np.bool_)
        if lookup.cells is not None:
            places = np.searchsorted(lookup.cells, cells).clip(max=len(lookup.cells) - 1)
            applies = lookup.cells[places] == cells
        for gate in lookup.gates:
            applies &= codes[gate] != unknown(gate)
        total += _rows(lookup.scores, places) * applies[:, None]
    return np.asarray(total - total[:, :1])


def _side(model: FittedModel, shares: Sequence[Floats], views: Axes, shape: tuple[int, ...]) -> Side:
    column = model.views[views[0]].column
    groups = np.ravel_multi_index([model.views[view].codes for view in views], shape)
    return Side(column, groups, np.bincount(groups, shares[column], prod(shape)).astype(np.float64))


def _split_counted(model: FittedModel, term: Term, axes: Sequence[Axes], side_of: Callable[..., Side]) -> Split:
    table = model.counts.table(term.views)
    codes, shapes = table.codes(), [tuple(table.shape[axis] for axis in some) for some in axes]
    sides = [side_of(tuple(term.views[at] for at in some), shape) for some, shape in zip(axes, shapes, strict=True)]
    groups = np.array(list(map(np.ravel_multi_index, ([codes[at] for at in some] for some in axes), shapes)))
    shares = over_classes(table.counts) / model.counts.classes.weights.sum()
    scores = term_scores(term, dict(zip(term.views, codes, strict=True)), model.counts.sizes.__getitem__)
    mean = shares @ scores

    def by_group(at: int, values: Floats, outside: Floats | float = 0.0) -> Floats:
        """The mean of the cells' values in each group of a side, given the sum in the rows that the table lacks."""
        sums = np.zeros((len(sides[at].shares), values.shape[1]))
        add_rows(values * shares[:, None], groups[at], sums)
        return np.asarray((sums + outside) / np.where(sides[at].shares, sides[at].shares, 1)[:, None])

    own = [by_group(at, scores) - mean for at in range(len(sides))]
    together, effects = sum(map(_rows, own, groups)), []
    for at, side in enumerate(sides):
        others = together - _rows(own[at], groups[at])
        # Rows with an unknown value are not in the table. The others' mean there is what makes it 0 over all rows.
        lacking = np.maximum(side.shares - np.bincount(groups[at], shares, len(side.shares)), 0)
        outside = np.outer(lacking / lacking.sum(), -shares @ others) if lacking.sum() > 1e-9 else 0.0
        effects.append(own[at] - by_group(at, others, outside) / len(sides))
    return Split(term, sides, groups, shares, mean, scores - mean, effects, own=own)


def _split_residual(model: FittedModel, term: Term, axes: Sequence[Axes], side_of: Callable[..., Side]) -> Split:
    (lookup,), (groups, masks) = term.lookups, _layout(axes)
    sides = [side_of(tuple(term.views[at] for at in some), (2,) * len(some)) for some in axes]
    scores = np.zeros((groups.shape[1], len(model.classes)))
    scores[cut_places(lookup)] = lookup.scores - lookup.scores[:, :1]
    chances = np.array([side.shares[own] for side, own in zip(sides, groups, strict=True)])
    shares = chances.prod(axis=0)
    scores -= (mean := shares @ scores)
    parts, dependences = _shapley(scores, chances, masks, *_quadrature(len(sides))), _partial(scores, chances, groups)
    effects = [own[: len(side.shares)] for own, side in zip(dependences, sides, strict=True)]
    return Split(term, sides, groups, shares, mean, scores, effects, parts=list(parts))


@cache
def _layout(axes: Sequence[Axes]) -> tuple[Integers, Integers]:
    """For a table of cuts, and each column's axes in it: the groups (side, cell), and each side's bits in a cell."""
    depth = sum(map(len, axes))
    bits = np.indices((2,) * depth).reshape(depth, -1)
    groups = [np.ravel_multi_index(tuple(bits[list(some)]), (2,) * len(some)) for some in axes]
    return np.array(groups), np.array([sum(1 << depth - 1 - axis for axis in some) for some in axes])


@cache
def _quadrature(players: int) -> tuple[Floats, Floats]:
    """Gauss's nodes and weights on (0, 1), which are exact for a polynomial of a degree below `players`."""
    nodes, weights = np.polynomial.legendre.leggauss((players + 1) // 2)
    return (nodes + 1) / 2, weights / 2


def _rows(table: Floats, places: Integers) -> Floats:
    return np.asarray(table.take(places, axis=0))


@kernel
def _shapley(scores: Floats, chances: Floats, masks: Integers, nodes: Floats, weights: Floats) -> Floats:
    """The Shapley values (side, cell, class) of a centred table, without a visit to every subset of the sides.

    Each part of the table's functional ANOVA is shared equally by its n sides. Keeping a share t of every side's
    variation scales that part by t**n, so the integral of the result over t, divided by t, scales it by 1 / n.
    """
    shared, parts = np.zeros_like(scores), np.empty((len(masks), len(scores), scores.shape[1]))
    for node in range(len(nodes)):
        damped = scores.copy()
        for side in range(len(masks)):
            _mix_with_mean(damped, chances[side], masks[side], nodes[node], 1 - nodes[node])
        damped *= weights[node] / nodes[node]
        shared += damped
    for side in range(len(masks)):
        parts[side] = shared
        _mix_with_mean(parts[side], chances[side], masks[side], 1.0, -1.0)
    return parts


@kernel
def _mix_with_mean(scores: Floats, chances: Floats, mask: int, of_score: float, of_mean: float) -> None:
    """Replace each score by a weighted sum of itself and its mean over the bits of `mask`."""
    means = np.zeros_like(scores)
    for cell in range(len(scores)):
        for label in range(1, scores.shape[1]):
            means[cell & ~mask, label] += chances[cell] * scores[cell, label]
    for cell in range(len(scores)):
        for label in range(1, scores.shape[1]):
            scores[cell, label] = of_score * scores[cell, label] + of_mean * means[cell & ~mask, label]


@kernel
def _partial(scores: Floats, chances: Floats, groups: Integers) -> Floats:
    """The partial dependence (side, group, class): the table's mean over the other sides."""
    means = np.zeros((len(groups), groups.max() + 1, scores.shape[1]))
    for side in range(len(groups)):
        for cell in range(len(scores)):
            chance = 1.0
            for other in range(len(groups)):
                chance *= chances[other, cell] if other != side else 1.0
            for label in range(1, scores.shape[1]):
                means[side, groups[side, cell], label] += chance * scores[cell, label]
    return means

"""How one term's score is centred on the training rows, and split among the columns that it reads.

A counted term knows the joint counts of its columns. Each column gets the term's mean among the rows with its value,
and an equal share of what is left; of two columns, those are Shapley values. A residual term knows only each column's
own counts, so its columns get their Shapley values as if they were independent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import over_classes
from dnb.counting.views import Axes
from dnb.jit import Floats, Integers, kernel
from dnb.model.explanations.shapley import CutGame, partial_dependences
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
    rest: Floats | None = None  # of a counted term, by cell: what is shared equally
    game: CutGame | None = None  # of a residual term

    @property
    def interaction(self) -> Floats:
        """By cell, what the term adds to the effects of its columns."""
        return np.asarray(self.scores - _total(self.effects, self.groups))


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


def term_scores(model: FittedModel, term: Term, codes: Sequence[Integers]) -> Floats:
    """A term's scores (row, class) against the first class, from some rows' codes for each of its views."""
    of_view, total = dict(zip(term.views, codes, strict=True)), np.zeros((len(codes[0]), len(model.classes)))
    for lookup in term.lookups:
        cells = _joint([of_view[view] for view in lookup.views], lookup.shape).astype(np.int64, copy=False)
        for gate in lookup.gates:
            cells = np.where(of_view[gate] == model.views[gate].size, -1, cells)
        listed = np.arange(len(lookup.scores)) if lookup.cells is None else lookup.cells
        _add_listed(lookup.scores, listed, cells, total)
    return total


def means_of(sums: Floats, shares: Floats) -> Floats:
    """Some sums (..., item) over the shares (...) of the rows behind them. The mean of no rows is 0."""
    return np.asarray(sums / np.where(shares > 0, shares, 1)[..., None])


def _side(model: FittedModel, shares: Sequence[Floats], views: Axes, shape: tuple[int, ...]) -> Side:
    column = model.views[views[0]].column
    groups = _joint([model.views[view].codes for view in views], shape)
    return Side(column, groups, np.bincount(groups, shares[column], prod(shape)).astype(np.float64))


def _split_counted(model: FittedModel, term: Term, axes: Sequence[Axes], side_of: Callable[..., Side]) -> Split:
    table = model.counts.table(term.views)
    codes, shapes = table.codes(), [tuple(table.shape[axis] for axis in some) for some in axes]
    sides = [side_of(tuple(term.views[at] for at in some), shape) for some, shape in zip(axes, shapes, strict=True)]
    groups = np.array([_joint([codes[at] for at in some], shape) for some, shape in zip(axes, shapes, strict=True)])
    shares = over_classes(table.counts) / model.counts.classes.weights.sum()
    scores = term_scores(model, term, codes)

    sums = [_group_sums(scores, shares, some, len(side.shares)) for side, some in zip(sides, groups, strict=True)]
    mean = sums[0].sum(axis=0)
    own = [means_of(its_sums, side.shares) - mean for side, its_sums in zip(sides, sums, strict=True)]
    together, effects = _total(own, groups), []
    for side, its_own, its_groups in zip(sides, own, groups, strict=True):
        counted = np.bincount(its_groups, shares, len(side.shares))
        others = _group_sums(together, shares, its_groups, len(counted)) - its_own * counted[:, None]
        # Rows with an unknown value are not in the table. The others' mean there is what makes it 0 over all rows.
        if (lacking := np.maximum(side.shares - counted, 0)).sum() > 1e-9:
            others -= np.outer(lacking / lacking.sum(), others.sum(axis=0))
        effects.append(its_own - means_of(others, side.shares) / len(sides))
    scores -= mean
    return Split(term, sides, groups, shares, mean, scores, effects, own=own, rest=scores - together)


def _split_residual(model: FittedModel, term: Term, axes: Sequence[Axes], side_of: Callable[..., Side]) -> Split:
    (lookup,), (groups, masks) = term.lookups, _layout(axes)
    sides = [side_of(tuple(term.views[at] for at in some), (2,) * len(some)) for some in axes]
    scores = np.zeros((groups.shape[1], len(model.classes)))
    scores[cut_places(lookup)] = lookup.scores - lookup.scores[:, :1]
    chances = np.array([side.shares[own] for side, own in zip(sides, groups, strict=True)])
    shares = chances.prod(axis=0)
    scores -= (mean := shares @ scores)
    dependences = partial_dependences(scores, chances, groups, 1 << max(map(len, axes)))
    effects = [own[: len(side.shares)] for own, side in zip(dependences, sides, strict=True)]
    game = CutGame(term.views, [side.column for side in sides], masks, chances, scores)
    return Split(term, sides, groups, shares, mean, scores, effects, game=game)


@cache
def _layout(axes: Sequence[Axes]) -> tuple[Integers, Integers]:
    """For a table of cuts, and each column's axes in it: the groups (side, cell), and each side's bits in a cell."""
    depth = sum(map(len, axes))
    bits = np.indices((2,) * depth).reshape(depth, -1)
    groups = [np.ravel_multi_index(tuple(bits[list(some)]), (2,) * len(some)) for some in axes]
    return np.array(groups), np.array([sum(1 << depth - 1 - axis for axis in some) for some in axes])


def _joint(codes: Sequence[Integers], shape: Sequence[int]) -> Integers:
    """The flat index into `shape` of some codes for each axis."""
    cells = codes[0]
    for more, size in zip(codes[1:], shape[1:], strict=True):
        cells = cells * np.int64(size) + more
    return cells


def _total(by_side: Sequence[Floats], groups: Integers) -> Floats:
    """For each cell, the sum of its groups' scores."""
    total = by_side[0].take(groups[0], axis=0)
    for scores, own in zip(by_side[1:], groups[1:], strict=True):
        total += scores.take(own, axis=0)
    return np.asarray(total)


@kernel
def _group_sums(scores: Floats, shares: Floats, groups: Integers, size: int) -> Floats:
    """The sum (group, class) of the cells' scores times their shares."""
    sums = np.zeros((size, scores.shape[1]))
    for cell in range(len(scores)):
        for label in range(1, scores.shape[1]):
            sums[groups[cell], label] += shares[cell] * scores[cell, label]
    return sums


@kernel
def _add_listed(scores: Floats, listed: Integers, cells: Integers, total: Floats) -> None:
    """Add to each cell's total its scores against the first class, if it is listed. Neighbours need no search."""
    place = 0  # of the first listed cell that is not below the last one looked for
    for at in range(len(cells)):
        if place < len(listed) and listed[place] < cells[at]:
            place += 1
        if (place < len(listed) and listed[place] < cells[at]) or (place and listed[place - 1] >= cells[at]):
            place = _first_not_below(listed, cells[at])
        if place < len(listed) and listed[place] == cells[at]:
            for label in range(1, scores.shape[1]):
                total[at, label] += scores[place, label] - scores[place, 0]


@kernel
def _first_not_below(ascending: Integers, value: int) -> int:
    """A binary search. Loading a kernel that calls `np.searchsorted` would import SciPy, which is slow."""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low

"""Shapley values of tables of yes/no cuts, whose columns count as independent.

Each part of a table's functional ANOVA is shared equally by its n columns. So one table, the *potential*, holds every
part divided by its n, and a column's Shapley value in a cell is the potential there, less its mean over that column.
That takes no more room than the term itself, however many columns and classes there are.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dnb.counting.labels import translate
from dnb.counting.views import Axes, Codes, View
from dnb.jit import Floats, Integers, kernel


class CutGame(NamedTuple):
    """A table of cuts, whose cell has a bit for each. A column's cuts are the bits of its mask."""

    cuts: Axes  # the views, from the highest bit down
    columns: Sequence[int]
    masks: Integers  # by column
    chances: Floats  # (column, cell): the share of the training rows that have the column's bits of the cell
    scores: Floats  # (cell, class), centred

    def potential(self) -> Floats:
        """The potential (cell, class), without a visit to every subset of the columns.

        Keeping a share t of each column's variation scales a part by t**n, and t**n / t has the integral 1 / n.
        """
        total = np.zeros_like(self.scores)
        for node, weight in _quadrature(len(self.columns)):
            total += _damped(self.scores, self.chances, self.masks, node) * (weight / node)
        return total


class _Table(NamedTuple):
    cuts: Integers  # places among the cuts of all tables
    columns: Integers
    draws: Integers  # (place in `columns`, its mask, bits that training rows have there)
    chances: Floats  # by draw
    potential: Floats  # (cell, class)


class CutCredits:
    """Credits columns with their Shapley values in some tables."""

    def __init__(self, views: Sequence[View], classes: int) -> None:
        self._views, self._classes = views, classes
        self._places: dict[int, int] = {}
        self._tables: list[_Table] = []

    def __bool__(self) -> bool:
        return bool(self._tables)

    def include(self, game: CutGame) -> None:
        """Take in one more table."""
        cuts = np.array([self._places.setdefault(view, len(self._places)) for view in game.cuts])
        is_first = np.arange(len(game.scores)) & ~game.masks[:, None] == 0
        sides, bits = np.nonzero(is_first & (game.chances > 0))
        draws = np.column_stack([sides, game.masks[sides], bits])
        self._tables.append(_Table(cuts, np.array(game.columns), draws, game.chances[sides, bits], game.potential()))

    def add_to(self, credits: Floats, codes: Codes, between: Integers) -> None:
        """Add to `credits` (column, row), as log-odds of each row's class `between[0]` against `between[1]`."""
        sides = np.empty((len(self._places), codes.rows), np.uint8)
        for view, out in zip((self._views[at] for at in self._places), sides, strict=True):
            translate(codes.matrix[view.column], view.codes, out)
        pairs, pair_of_row = _distinct_pairs(np.ascontiguousarray(between, np.uint32), self._classes)
        for table in self._tables:
            _add_table(sides, tuple(table), pairs, pair_of_row, credits)


@cache
def _quadrature(players: int) -> list[tuple[float, float]]:
    """Gauss's nodes and weights on (0, 1), which are exact for a polynomial of a degree below `players`."""
    nodes, weights = np.polynomial.legendre.leggauss((players + 1) // 2)
    return list(zip((nodes + 1) / 2, weights / 2, strict=True))


@kernel
def _damped(scores: Floats, chances: Floats, masks: Integers, kept: float) -> Floats:
    """The scores with only a share of their variation over each column."""
    damped = scores.copy()
    for column in range(len(masks)):
        means, others = np.zeros_like(scores), ~masks[column]
        for cell in range(len(scores)):
            for label in range(1, scores.shape[1]):
                means[cell & others, label] += chances[column, cell] * damped[cell, label]
        for cell in range(len(scores)):
            for label in range(1, scores.shape[1]):
                damped[cell, label] = kept * damped[cell, label] + (1 - kept) * means[cell & others, label]
    return damped


@kernel
def partial_dependences(scores: Floats, chances: Floats, groups: Integers, most_groups: int) -> Floats:
    """A table's mean over the other columns (column, group, class), given each column's group in every cell."""
    means = np.zeros((len(groups), most_groups, scores.shape[1]))
    for column in range(len(groups)):
        for cell in range(len(scores)):
            chance = 1.0
            for other in range(len(groups)):
                chance *= chances[other, cell] if other != column else 1.0
            for label in range(1, scores.shape[1]):
                means[column, groups[column, cell], label] += chance * scores[cell, label]
    return means


@kernel
def _distinct_pairs(between: Integers, classes: int) -> tuple[Integers, Integers]:
    """The different pairs (pair, + and −) among the rows' classes (+ and −, row), and each row's place among those."""
    places, count = np.full((classes, classes), -1, np.int32), 0
    pairs, pair_of_row = np.empty((between.shape[1], 2), np.uint32), np.empty(between.shape[1], np.uint32)
    for row in range(len(pair_of_row)):
        plus, minus = between[0, row], between[1, row]
        if places[plus, minus] < 0:
            places[plus, minus], pairs[count, 0], pairs[count, 1] = count, plus, minus
            count += 1
        pair_of_row[row] = places[plus, minus]
    return pairs[:count], pair_of_row


@kernel
def _add_table(sides: Integers, table: Any, pairs: Integers, pair_of_row: Integers, credits: Floats) -> None:
    """Add a table's Shapley values to `credits` (column, row), given the `sides` (cut, row) that rows are on.

    A row's *case* is its pair of classes and its cell. If there are fewer cases than rows, each is worked out once.
    """
    cuts, columns, draws, chances, potential = table
    cells, cases = np.zeros(len(pair_of_row), np.uint16), np.empty(len(pair_of_row), np.uint32)
    for cut in cuts:
        side = sides[cut]
        for row in range(len(cells)):
            cells[row] = cells[row] + cells[row] + side[row]
    for row in range(len(cells)):
        cases[row] = pair_of_row[row] << len(cuts) | cells[row]
    count = len(pairs) * len(potential)
    if len(cases) <= count:
        _add_draws(cases, len(cuts), pairs, draws, chances, potential, columns, credits)
        return
    every_case, by_case = np.arange(count).astype(np.uint32), np.zeros((len(columns), count))
    _add_draws(every_case, len(cuts), pairs, draws, chances, potential, np.arange(len(columns)), by_case)
    for at in range(len(columns)):
        out, values = credits[columns[at]], by_case[at]
        for row in range(len(cases)):
            out[row] += values[cases[row]]


@kernel
def _add_draws(
    cases: Integers,
    depth: int,
    pairs: Integers,
    draws: Integers,
    chances: Floats,
    potential: Floats,
    lines: Integers,
    credits: Floats,
) -> None:
    """For each draw of a column's bits, add to the column's line what the cells' own bits change in the potential."""
    width, flat, last_cell = np.uint32(potential.shape[1]), potential.reshape(-1), np.uint32(len(potential) - 1)
    own, plus, minus = np.empty(len(cases)), np.empty_like(cases), np.empty_like(cases)
    for row in range(len(cases)):
        at, pair = (cases[row] & last_cell) * width, cases[row] >> depth
        plus[row], minus[row] = pairs[pair, 0], pairs[pair, 1]
        own[row] = flat[at + plus[row]] - flat[at + minus[row]]
    for draw in range(len(draws)):
        out, bits = credits[lines[draws[draw, 0]]], np.uint32(draws[draw, 2])
        others = np.uint32(last_cell & ~draws[draw, 1])
        for row in range(len(cases)):
            at = (cases[row] & others | bits) * width
            out[row] += chances[draw] * (own[row] - (flat[at + plus[row]] - flat[at + minus[row]]))

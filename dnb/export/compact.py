"""A model cut down to what an export must write: the values that make a difference, and the cells that have a score.

A row's cell of each column is read as an *entry*. An axis merges the entries of one column into codes, and a table
gives a score to each combination of the codes of some axes.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dnb.counting.views import View
from dnb.dataset.inputs import PART_VALUES
from dnb.dataset.spellings import SPACES, normalised
from dnb.errors import DnbError, option
from dnb.jit import Floats, Integers
from dnb.model.encoders import Bins, Encoder, Vocabulary
from dnb.model.fitted import FittedModel
from dnb.model.terms import Lookup

EXACT_INTEGERS = 2**53  # From here on, a double stands for more than one integer.


class Intervals(NamedTuple):
    """A number's entry is how many of the `cuts` it reaches. The entry after the last is for missing."""

    cuts: Floats
    singles: Floats  # the floats of single precision that lie just below a cut, and stand for it

    @property
    def missing(self) -> int:
        """The entry of a missing cell."""
        return len(self.cuts) + 1


class Values(NamedTuple):
    """A value's entry is its position here, counted from 1. Any other has 0, and the entry after the last is missing.

    Text is looked up without its outer spaces, unless it is one of the last `spaced`, which only a model of 0.1.0 has.
    A weekday is counted from Thursday, and a month from January, both from 0.
    """

    values: Sequence[Any]
    spaced: int = 0

    @property
    def missing(self) -> int:
        """The entry of a missing cell."""
        return len(self.values) + 1


class Axis(NamedTuple):
    """The code of each of a column's entries."""

    column: int
    codes: Integers
    size: int


class Table(NamedTuple):
    """The scores (cell, class) of the `cells` that have any, for each class but the first, against it."""

    axes: tuple[int, ...]
    shape: tuple[int, ...]
    cells: Integers  # in ascending order, with the last axis varying fastest
    scores: Floats

    @property
    def size(self) -> int:
        """How many cells there could be."""
        return prod(self.shape)

    def dense(self) -> Floats:
        """The scores of every cell."""
        scores = np.zeros((self.size, self.scores.shape[1]))
        scores[self.cells] = self.scores
        return scores


@dataclass(frozen=True)
class CompactModel:
    """The log-odds of each class against the first are the `intercept`, plus a score from every table."""

    columns: dict[int, Intervals | Values]  # by the encoder's position, if any table reads it
    axes: list[Axis]
    tables: list[Table]
    intercept: Floats


class _Cells(NamedTuple):
    """The cells of a lookup that have a score, by their codes in each view."""

    views: Sequence[View]
    codes: Sequence[Integers]
    scores: Floats


def compact(model: FittedModel, format_name: str) -> CompactModel:
    """The compact form of a model. Raises if it reads free text, naming the format."""
    lookups = [lookup for term in model.terms for lookup in term.lookups]
    for encoder in (model.encoder_of(lookup.views[0]) for lookup in lookups):
        if encoder.is_text:
            advice = f"Train with {option('ignore', encoder.name)}."
            raise DnbError(f"{format_name} cannot split column {encoder.name!r} into words. {advice}")
    gates = {at: _is_known(model.views[at]) for lookup in lookups for at in lookup.gates}
    found = [_scored_cells(lookup, model.views, gates) for lookup in lookups]
    listed = [cells for cells in _one_for_each_column(found) if len(cells.scores)]

    used = defaultdict[View, list[Integers]](list)
    for cells in listed:
        for view, codes in zip(cells.views, cells.codes, strict=True):
            used[view].append(codes)
    renumbered = {view: _renumbering(view, np.concatenate(codes)) for view, codes in used.items()}
    by_column = defaultdict[int, list[Integers]](list)
    for view, new in renumbered.items():
        by_column[view.column].append(new[view.codes])
    entries = {at: _entries(model.encoders[at], np.array(codes)) for at, codes in sorted(by_column.items())}

    axes = [
        Axis(view.column, new[view.codes[entries[view.column][1]]], int(new.max()) + 1)
        for view, new in renumbered.items()
    ]
    places, tables = {view: at for at, view in enumerate(renumbered)}, []
    for views, old, scores in listed:
        own = tuple(map(places.__getitem__, views))
        shape = tuple(axes[at].size for at in own)
        numbers = np.ravel_multi_index([renumbered[view][one] for view, one in zip(views, old, strict=True)], shape)
        tables.append(Table(own, shape, numbers, scores))
    columns = {at: reading for at, (reading, _) in entries.items()}
    return CompactModel(columns, axes, tables, model.intercept[1:] - model.intercept[0])


def _is_known(view: View) -> View:
    return View(view.column, (view.codes < view.size).astype(np.int64), 2)


def _scored_cells(lookup: Lookup, views: Sequence[View], gates: dict[int, View]) -> _Cells:
    """A gate becomes one more view, in which only the known side has scores."""
    scores = lookup.scores[:, 1:] - lookup.scores[:, :1]
    rows = np.flatnonzero(scores.any(axis=1))
    codes = np.unravel_index(rows if lookup.cells is None else lookup.cells[rows], lookup.shape)
    own = [*(views[at] for at in lookup.views), *(gates[at] for at in lookup.gates)]
    return _Cells(own, [*codes, *[np.ones(len(rows), np.int64)] * len(lookup.gates)], scores[rows])


def _one_for_each_column(lookups: Sequence[_Cells]) -> Iterator[_Cells]:
    """The lookups, with all those that read just one column added up."""
    sums = dict[int, Floats]()
    for one in (one for one in lookups if len(one.scores)):
        if len({view.column for view in one.views}) > 1:
            yield one
            continue
        shape = [view.size + 1 for view in one.views]
        listed = np.ravel_multi_index(one.codes, shape)
        wanted = np.ravel_multi_index([view.codes for view in one.views], shape)
        rows = np.searchsorted(listed, wanted).clip(max=len(listed) - 1)
        column, is_scored = one.views[0].column, listed[rows] == wanted
        sums[column] = sums.get(column, 0) + one.scores[rows] * is_scored[:, None]
    for column, scores in sums.items():
        distinct, codes = np.unique(scores, axis=0, return_inverse=True)
        rows = np.flatnonzero(distinct.any(axis=1))
        yield _Cells([View(column, codes.ravel(), len(distinct))], [rows], distinct[rows])


def _renumbering(view: View, used: Integers) -> Integers:
    """New codes for a view's, in the same order. Those that no table uses share the last."""
    is_used = np.bincount(used, minlength=view.size + 1) > 0
    last = is_used.sum() - 1 if is_used[view.codes].all() else is_used.sum()
    return np.asarray(np.where(is_used, np.cumsum(is_used) - 1, last))


def _entries(encoder: Encoder, axes: Integers) -> tuple[Intervals | Values, Integers]:
    """How to read a column that has some axes (axis, encoder's code), and the encoder's code for each entry."""
    coding, missing = encoder.coding, encoder.coding.size
    if isinstance(coding, Bins):
        kept = np.flatnonzero(np.diff(axes[:, :missing]).any(axis=0))
        cuts, singles = coding.cuts[kept], coding.single_cuts[kept]
        return Intervals(cuts, singles[singles != cuts]), np.array([0, *kept + 1, missing])
    assert isinstance(coding, Vocabulary)
    values, other = coding.values.to_pylist(), missing - 1 if coding.pooled else missing + 1
    if encoder.input.part in PART_VALUES:
        values = [PART_VALUES[encoder.input.part].to_pylist().index(value) for value in values]
    written = {value: code for code, value in enumerate(values)}
    spaced = {one: code for one, code in written.items() if isinstance(one, str) and one != (one.strip(SPACES) or None)}
    codes = {spelling: code for value, code in reversed(written.items()) for spelling in _spellings(value)}
    codes |= {value: code for value, code in written.items() if value not in spaced}
    if values and isinstance(values[0], str):
        codes[""] = missing
    differs = (axes != axes[:, [other]]).any(axis=0).tolist()
    listed = sorted((value, code) for value, code in codes.items() if differs[code]) + list(spaced.items())
    reading = Values([value for value, _ in listed], len(spaced))
    return reading, np.array([other, *(code for _, code in listed), missing])


def _spellings(value: Any) -> set[Any]:
    """The values that the encoder takes for one: its Unicode forms, or its float in either precision."""
    if isinstance(value, str):
        composed = normalised(value)
        return {composed, unicodedata.normalize("NFD", composed)} - {""}
    if isinstance(value, float) and abs(value) < 1e38:
        pair = {float(single := np.float32(value)), float(str(single))}
        return pair if value in pair else set()
    return set()

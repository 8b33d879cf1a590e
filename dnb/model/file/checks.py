"""Kernels trust their indices, so a file that is damaged or was edited by hand must not get that far."""

from collections.abc import Sequence
from math import inf, isfinite, prod
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.counts import Counts
from dnb.dataset.inputs import PARTS
from dnb.jit import Integers
from dnb.model.encoders import Bins, Encoder, open_vocabularies
from dnb.model.fitted import FittedModel
from dnb.model.residual import MAX_CUTS, ResidualTerms, cut_cells, cut_places


def check_model(model: FittedModel) -> None:
    """Raise `ValueError` unless every part of a model is finite and fits the others."""
    classes, decision = len(model.classes), model.decision
    _require(classes > 1 and _is_sorted(model.classes) and _is_finite(model.intercept, classes), "classes or intercept")
    amounts = [*decision.prior.values(), *(cost for row in decision.costs.values() for cost in row.values())]
    has_positive = decision.positive in (None, *range(classes))
    _require(has_positive and 0 <= (decision.threshold or 0) <= 1 and all(map(isfinite, amounts)), "decision")
    for encoder in model.encoders:
        coding = encoder.coding
        values = pa.array(coding.cuts, from_pandas=True) if isinstance(coding, Bins) else coding.values
        _require(_is_sorted(values) and encoder.input.part in (None, *PARTS), f"encoder {encoder.name!r}")

    check_counts(model.counts, model.encoders)
    _require(model.counts.classes.labels.equals(model.classes), "counts")
    for view, counted in zip(model.views[: len(model.counts.views)], model.counts.views, strict=True):
        same = (view.column, view.size) == (counted.column, counted.size) and np.array_equal(view.codes, counted.codes)
        _require(same and view.codes.dtype == np.int64, "views")
    for term in model.terms:
        _require(len(term.views) > 0 and _within(term.views, len(model.views)), "terms")
        for lookup in term.lookups:
            rows = prod(lookup.shape) if lookup.cells is None else len(lookup.cells)
            is_own = len(lookup.views) > 0 and {*lookup.views, *lookup.gates} <= set(term.views)
            _require(is_own and (lookup.cells is None or _are_cells(lookup.cells, lookup.shape)), "terms")
            _require(lookup.views[0] not in model.texts or (len(lookup.views), lookup.cells) == (1, None), "terms")
            _require(_is_finite(lookup.scores, rows, classes), "scores")
    _check_residual(model.residual, model.encoders, classes)
    _require(0 <= model.smoothing.alpha < inf and set(model.smoothing.tables) <= set(model.counts.tables), "smoothing")


def _check_residual(residual: ResidualTerms, encoders: Sequence[Encoder], classes: int) -> None:
    _require(_within([0, *(cut.column for cut in residual.cuts)], len(encoders)), "views")
    for cut in residual.cuts:
        fits = cut.codes.shape == (encoders[cut.column].coding.size + 2,) and cut.codes.dtype == np.int64
        _require(fits and cut.size == 2 and not encoders[cut.column].is_text, "views")
    _require(_within(np.concatenate([[0], *(cut.codes for cut in residual.cuts)]), 2), "views")
    for lookup in residual.lookups:
        fits = len(lookup.views) <= MAX_CUTS and min(lookup.views) >= 0 and lookup.cells is not None
        _require(
            fits
            and np.array_equal(
                cut_cells(len(lookup.views)).take(cut_places(lookup), mode="clip"), cast(Integers, lookup.cells)
            ),
            "terms",
        )
    _require(_is_finite(np.array([*residual.effects, residual.weight]), len(residual.lookups) + 1), "terms")
    for text, scores in residual.words.items():
        _require(encoders[text].is_text and _is_finite(scores, encoders[text].coding.size + 1, classes), "scores")


def check_counts(counts: Counts, encoders: Sequence[Encoder]) -> None:
    """Raise `ValueError` unless counts are finite, and fit the encoders."""
    classes, sizes = len(counts.classes.labels), [encoder.coding.size for encoder in encoders]
    _require(_is_finite(counts.classes.weights, classes) and (counts.classes.weights > 0).all(), "class counts")
    _require(list(counts.columns) == list(range(len(sizes))), "counts")
    _require(counts.vocabularies == open_vocabularies(encoders), "counts")
    _require(all(_is_finite(counts.columns[at], size + 1, classes) for at, size in enumerate(sizes)), "counts")
    _require([view.column for view in counts.views[: len(sizes)]] == list(counts.columns), "views")
    for view in counts.views:
        fits = _within([view.column], len(sizes)) and view.codes.shape == (sizes[view.column] + 2,)
        _require(fits and _within(np.append(view.codes, view.others or 0), view.size + 1), "views")
    for axes, table in counts.tables.items():
        fits = _within(axes, len(counts.views)) and _are_cells(table.cells, table.shape)
        _require(fits and _is_finite(table.counts, len(table.cells), classes), "counts")


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"there is a fault in its {part}")


def _is_finite(array: np.ndarray, *shape: int) -> bool:
    return array.shape == shape and array.dtype == np.float64 and bool(np.isfinite(array).all())


def _is_sorted(values: pa.Array) -> bool:
    return not values.null_count and (len(values) < 2 or pc.all(pc.less(values[:-1], values[1:])).as_py())


def _within(indices: Any, limit: int) -> bool:
    array = np.asarray(indices)
    return array.dtype == np.int64 and int(array.view(np.uint64).max(initial=0)) < max(limit, not array.size)


def _are_cells(cells: Integers, shape: Sequence[int]) -> bool:
    are_inside = cells.ndim == 1 and prod(shape) < 1 << 63 and _within(cells, prod(shape))
    return are_inside and bool((cells[1:] > cells[:-1]).all())

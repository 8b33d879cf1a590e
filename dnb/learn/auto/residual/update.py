"""Residual terms after an update: the same cuts, with scores that move toward what the new rows ask for."""

from dataclasses import replace

import numpy as np

from dnb.counting.content import Content
from dnb.counting.labels import ClassCounts
from dnb.counting.sample import draw_sample
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.jit import Floats, Integers
from dnb.learn.auto.constraints import monotone_scores
from dnb.learn.auto.residual.boosting import Booster
from dnb.learn.auto.residual.tables import CutTable, cell_weights, cells_of_cuts, probabilities_under
from dnb.learn.auto.rows import CodeSampler, scored_rows
from dnb.learn.related.relations import Relations
from dnb.model.counted.chains import WeightedChains
from dnb.model.fitted import FittedModel
from dnb.model.residual import ResidualTerms, cut_places
from dnb.model.terms import Lookup


def updated_residual(model: FittedModel, source: Source, added: ClassCounts, engine: Engine) -> ResidualTerms:
    """The residual terms of a model whose counts already include the `added` rows of a source.

    Each table takes another step, on the new rows alone, which counts for their share of all. Words and stacked
    terms stay as they are.
    """
    residual, classes = model.residual, model.counts.classes
    assert isinstance(model.smoothing, WeightedChains)
    content, units = Content([encoder.input for encoder in model.encoders]), model.smoothing.units
    sampler = CodeSampler(model.facts.target, classes.labels, model.encoders, Relations(content))
    class_rows = np.full(len(units), added.rows / len(units))
    sample, _ = draw_sample(source, sampler, class_rows, scored_rows(len(units)), engine, "Sampling")
    labels, weights = sample.outcomes.labels, sample.weights / units[sample.outcomes.labels]
    sides = np.array([cut.of(sample.codes.matrix) for cut in residual.cuts], np.uint8)
    tables = [_as_table(lookup, residual.weight) for lookup in residual.standalone]
    prior = classes.shares_in(units)
    booster = Booster(labels, weights, prior, start=probabilities_under(tables, sides, prior))
    signs = model.smoothing.signs  # A cut that only sets missing cells apart is free.
    cut_signs = np.array([signs.get(cut.column, 0) * np.ptp(cut.codes[:-2]) for cut in residual.cuts])
    share, lookups = added.weights.sum() / classes.weights.sum(), []
    for lookup, (cuts, scores) in zip(residual.standalone, tables, strict=True):
        cells = cells_of_cuts(sides, cuts)
        step = booster.fit(cells, np.zeros(len(cuts), np.int64)).T[cut_places(lookup)]
        moved = replace(lookup, scores=lookup.scores + share * residual.weight * step)
        if (own := cut_signs[list(lookup.views)]).any():
            moved = _monotone(moved, lookup, cell_weights(booster.count(cells, scores.shape[1]), 1.0), own)
        lookups.append(moved)
    return replace(residual, lookups=[*lookups, *residual.lookups[len(lookups) :]])


def _monotone(moved: Lookup, before: Lookup, weights: Floats, signs: Integers) -> Lookup:
    """The nearest term that is monotone again. No score changes its sign, so the cells that it lacks can stay at 0."""
    places, (old, new) = cut_places(before), np.zeros((2, len(weights)))
    old[places], new[places] = before.scores[:, 1], moved.scores[:, 1]
    new = monotone_scores(new, weights, signs).clip(np.where(old < 0, -np.inf, 0), np.where(old > 0, np.inf, 0))
    return replace(moved, scores=np.column_stack([np.zeros(len(places)), new[places]]))


def _as_table(lookup: Lookup, weight: float) -> CutTable:
    """A term without its weight, as a table whose ranks are the codes of the model's cuts."""
    scores = np.zeros((lookup.scores.shape[1], 1 << len(lookup.views)), np.float32)
    scores[:, cut_places(lookup)] = (lookup.scores - lookup.scores[:, :1]).T / weight
    return CutTable(np.array([(at, 1, 1) for at in lookup.views]), scores)

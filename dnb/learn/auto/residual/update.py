"""Residual terms after an update: the same cuts, with scores that move toward what the new rows ask for."""

from dataclasses import replace

import numpy as np

from dnb.counting.content import Content
from dnb.counting.labels import ClassCounts
from dnb.counting.sample import draw_sample
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.learn.auto.residual.boosting import Booster
from dnb.learn.auto.residual.tables import CutTable, cells_of_cuts, probabilities_under
from dnb.learn.auto.rows import CodeSampler, scored_rows
from dnb.learn.related.relations import Relations
from dnb.model.counted.chains import WeightedChains
from dnb.model.fitted import FittedModel
from dnb.model.residual import ResidualTerms, cut_places
from dnb.model.terms import Lookup


def updated_residual(model: FittedModel, source: Source, added: ClassCounts, engine: Engine) -> ResidualTerms:
    """The residual terms of a model whose counts already include the `added` rows of a source.

    Each table takes another step, on the new rows alone, which counts for their share of all. Words keep their weights.
    """
    residual, classes = model.residual, model.counts.classes
    assert isinstance(model.smoothing, WeightedChains)
    content, units = Content([encoder.input for encoder in model.encoders]), model.smoothing.units
    sampler = CodeSampler(model.facts.target, classes.labels, model.encoders, Relations(content))
    class_rows = np.full(len(units), added.rows / len(units))
    sample, _ = draw_sample(source, sampler, class_rows, scored_rows(len(units)), engine, "Sampling")
    labels, weights = sample.outcomes.labels, sample.weights / units[sample.outcomes.labels]
    sides = np.array([cut.of(sample.codes.matrix) for cut in residual.cuts], np.uint8)
    tables = [_as_table(lookup, residual.weight) for lookup in residual.lookups]
    prior = classes.shares_in(units)
    booster = Booster(labels, weights, prior, start=probabilities_under(tables, sides, prior))
    share, lookups = added.weights.sum() / classes.weights.sum(), []
    for lookup, (cuts, scores) in zip(residual.lookups, tables, strict=True):
        step = booster.fit(cells_of_cuts(sides, cuts), scores.shape[1]).T[cut_places(lookup)]
        lookups.append(replace(lookup, scores=lookup.scores + share * residual.weight * step))
    return replace(residual, lookups=lookups)


def _as_table(lookup: Lookup, weight: float) -> CutTable:
    """A term without its weight, as a table whose ranks are the codes of the model's cuts."""
    scores = np.zeros((lookup.scores.shape[1], 1 << len(lookup.views)), np.float32)
    scores[:, cut_places(lookup)] = (lookup.scores - lookup.scores[:, :1]).T / weight
    return CutTable(np.array([(at, 1, 1) for at in lookup.views]), scores)

"""Adding rows to a fitted model."""

from dataclasses import replace

import numpy as np

from dnb.counting.counts import Counts
from dnb.dataset.arrays import positions_in
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.learn.inputs import check_target
from dnb.learn.passes import CountsPass
from dnb.model.counted.chains import WeightedChains
from dnb.model.fitted import FittedModel, Smoothing


def update_model(model: FittedModel, source: Source, engine: Engine) -> FittedModel:
    """The model with a source's rows counted too. Its bins, edges and weights stay."""
    source.require(model.column_types, "the model")
    check_target(source, model.facts.target)
    counting = CountsPass.for_model(model)
    more = engine.reduce(source.scan(counting.columns), counting.reduction(), "Counting")
    if not more.classes.rows + more.classes.unlabelled + more.classes.weightless:
        raise source.no_rows()
    encoders = [one if one.input.text else replace(one, input=source.described(one.input)) for one in model.encoders]
    return with_counts(replace(model, encoders=encoders), counting.merge([model.counts, more]))


def with_counts(model: FittedModel, counts: Counts, smoothing: Smoothing | None = None) -> FittedModel:
    """The model with other counts in place of its own, and so with other terms. The classes may differ."""
    labels, positive, smoothing = counts.classes.labels, model.decision.positive, smoothing or model.smoothing
    places = positions_in(labels, model.classes, len(labels))
    if isinstance(smoothing, WeightedChains):
        offsets = np.full(len(labels) + 1, smoothing.offsets @ model.counts.classes.shares)  # for any new class
        offsets[places] = smoothing.offsets
        smoothing = replace(smoothing, offsets=offsets[:-1])
    positive = None if positive is None or places[positive] == len(labels) else int(places[positive])
    decision, facts = replace(model.decision, positive=positive), replace(model.facts, data=None)
    return FittedModel.from_counts(model.encoders, counts, smoothing, decision, facts)

"""Adding rows to a fitted model."""

from dataclasses import replace

import numpy as np

from dnb.counting.counts import Counts, codes_in
from dnb.dataset.arrays import positions_in
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.errors import DnbError, listing, option
from dnb.jit import Floats
from dnb.learn.auto.residual.update import updated_residual
from dnb.learn.passes import CountsPass
from dnb.learn.target import check_target
from dnb.model.counted.chains import WeightedChains
from dnb.model.fitted import FittedModel, Smoothing


def update_model(model: FittedModel, source: Source, engine: Engine) -> FittedModel:
    """The model with a source's rows counted too. Its bins, edges, cuts and weights stay."""
    source.require(model.column_types, "the model")
    check_target(source, model.facts.target)
    counting = CountsPass.for_model(model)
    more = engine.reduce(source.scan(counting.columns), counting.reduction(), "Counting")
    if not more.classes.rows + more.classes.unlabelled + more.classes.weightless:
        raise source.no_rows()
    encoders = [one if one.input.text else replace(one, input=source.described(one.input)) for one in model.encoders]
    facts = replace(model.facts, snapshot=source.base.snapshot)
    model = with_counts(replace(model, encoders=encoders, facts=facts), counting.merge([model.counts, more]))
    if not (model.residual.standalone and more.classes.rows):
        return model
    residual = updated_residual(model, source, more.classes, engine)
    return FittedModel.from_counts(model.encoders, model.counts, model.smoothing, model.decision, model.facts, residual)


def with_counts(model: FittedModel, counts: Counts, smoothing: Smoothing | None = None) -> FittedModel:
    """The model with other counts in place of its own, and so with other terms. The classes may differ."""
    labels, positive, smoothing = counts.classes.labels, model.decision.positive, smoothing or model.smoothing
    places = positions_in(labels, model.classes, len(labels))

    if isinstance(smoothing, WeightedChains) and smoothing.signs and not labels.equals(model.classes):
        raise DnbError(
            f"The model is monotone for the classes {listing(model.classes.to_pylist())}, and the rows would make "
            f"those {listing(labels.to_pylist())}. Correct the labels, or train again without "
            f"{option('increasing')} and {option('decreasing')}."
        )

    def by_new_class(values: Floats) -> Floats:
        """Values (..., class) for the new classes. One that is new gets the mean."""
        if labels.equals(model.classes):
            return values
        moved = np.repeat((values @ model.counts.classes.shares)[..., None], len(labels) + 1, axis=-1)
        moved[..., places] = values
        return np.ascontiguousarray(moved[..., :-1])

    if isinstance(smoothing, WeightedChains):
        smoothing = replace(smoothing, offsets=by_new_class(smoothing.offsets), units=by_new_class(smoothing.units))
    positive = None if positive is None or places[positive] == len(labels) else int(places[positive])
    decision, facts = replace(model.decision, positive=positive), replace(model.facts, data=None)
    old_codes = {at: codes_in(model.counts.vocabularies[at], values) for at, values in counts.vocabularies.items()}
    residual = model.residual.recoded({at: np.append(codes, -1) for at, codes in old_codes.items()}, by_new_class)
    if isinstance(smoothing, WeightedChains) and smoothing.most_numbers is not None:  # A new class widens every table.
        most = smoothing.most_numbers + model.residual.size
        residual = residual.within(most // 2)
        smoothing = replace(smoothing, most_numbers=most - residual.size)
    return FittedModel.from_counts(model.encoders, counts, smoothing, decision, facts, residual)

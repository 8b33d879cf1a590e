"""What each value or bin of a column says about the class, on its own."""

from typing import Any

import numpy as np

from dnb.counting.views import View
from dnb.jit import Floats
from dnb.model.encoders.encoder import Encoder
from dnb.model.explanations.naming import value_names
from dnb.model.fitted import FittedModel
from dnb.names import text_of

_MOST_VALUES = 12


def evidence(model: FittedModel) -> dict[str, list[dict[str, Any]]]:
    """For each column, its commonest values or its bins: their share, and the log-odds they add to a class's prior."""
    return {encoder.name: _lines(model, encoder, model.counts.columns[at]) for at, encoder in enumerate(model.encoders)}


def _lines(model: FittedModel, encoder: Encoder, own: Floats) -> list[dict[str, Any]]:
    view, prior = _view(encoder, own), model.counts.classes.shares
    codes, counts = view.codes[:-1], np.zeros((view.size, len(prior)))
    np.add.at(counts, codes, own)
    rows = counts.sum(axis=1)
    shares = (counts + len(prior) * prior) / (rows[:, None] + len(prior))
    log_odds = np.log(shares / np.maximum(1 - shares, 1e-15)) - np.log(prior / (1 - prior))

    shown = np.flatnonzero(rows)
    if not encoder.is_numeric:
        shown = shown[np.argsort(-rows[shown], kind="stable")[:_MOST_VALUES]]
    names, lines = value_names(encoder, view), []
    for code in shown:
        label = int(log_odds[code].argmax()) if model.decision.positive is None else model.decision.positive
        line = {"value": names[int(np.argmax(codes == code))].as_py(), "share": rows[code] / rows.sum()}
        lines.append(line | {"label": text_of(model.classes[label].as_py()), "log_odds": log_odds[code, label]})
    return lines


def _view(encoder: Encoder, own: Floats) -> View:
    """A view that keeps each value apart, but merges many bins into runs of about equal weight."""
    weights = own[:-1].sum(axis=1)
    codes = np.arange(len(weights))
    if encoder.is_numeric and len(weights) > _MOST_VALUES:
        middles = (np.cumsum(weights) - weights / 2) * _MOST_VALUES / max(weights.sum(), 1e-300)
        codes = np.unique(middles.astype(int), return_inverse=True)[1]
    return View.merging(0, codes, knows_missing=True)

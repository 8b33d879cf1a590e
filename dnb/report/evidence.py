"""What each value or bin of a column says, on its own, in the model."""

from typing import Any

import numpy as np

from dnb.network.columns import whole_features
from dnb.network.lookup import Lookup
from dnb.network.naming import text_of, value_names
from dnb.network.network import Network

_MOST_VALUES = 12


def evidence(network: Network) -> dict[str, list[dict[str, Any]]]:
    """For each column, its commonest values or its bins: their share of rows, and the class and log-odds they add."""
    own: list[list[Lookup]] = [[] for _ in network.columns]
    for term in network.terms:
        if len(term.features) == 1:
            own[network.columns_of(term)[0]] += term.lookups
    return {column.name: _lines(network, at, own[at]) for at, column in enumerate(network.columns)}


def _lines(network: Network, at: int, lookups: list[Lookup]) -> list[dict[str, Any]]:
    column, prior = network.columns[at], network.prior
    weights, factors = column.counts.sum(axis=1), np.zeros_like(column.counts)
    for lookup in lookups:
        codes = network.features[lookup.features[0]].codes[:-1]
        table = np.zeros((lookup.shape[0], len(prior)))
        table[slice(None) if lookup.cells is None else lookup.cells] = lookup.factors
        factors += table[codes]
    view = whole_features([column])[0]
    if column.is_numeric:  # Fine bins are shown in runs of about equal weight.
        middles = (np.cumsum(weights[:-1]) - weights[:-1] / 2) * _MOST_VALUES / max(weights[:-1].sum(), 1e-300)
        runs = np.unique(middles.astype(int), return_inverse=True)[1] if view.size > _MOST_VALUES else view.codes[:-2]
        view = view.grouping(0, runs, missing_counts=True)
    names, groups = value_names(column, view).to_pylist(), view.codes[:-1]
    rows = np.bincount(groups, weights)
    shown = np.flatnonzero(rows)
    if not column.is_numeric:
        shown = shown[np.argsort(-rows[shown], kind="stable")[:_MOST_VALUES]]

    lines = []
    for group in shown:
        mean = weights[groups == group] @ factors[groups == group] / rows[group]
        against_rest = (mean - mean @ prior) / (1 - prior)
        label = int(against_rest.argmax()) if network.positive is None else network.positive
        name, favoured = names[int(np.argmax(groups == group))], text_of(network.classes[label].as_py())
        lines.append(
            {"value": name, "share": rows[group] / rows.sum(), "label": favoured, "log_odds": against_rest[label]}
        )
    return lines

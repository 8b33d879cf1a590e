"""What each value or bin of a column says about the class, on its own."""

from typing import Any

import numpy as np

from dnb.network.columns import Column, Feature
from dnb.network.naming import text_of, value_names
from dnb.network.network import Network

_MOST_VALUES = 12


def evidence(network: Network) -> dict[str, list[dict[str, Any]]]:
    """For each column, its commonest values or its bins: their share, and the log-odds they add to a class's prior."""
    return {column.name: _lines(network, column) for column in network.columns}


def _lines(network: Network, column: Column) -> list[dict[str, Any]]:
    view, prior = _view(column), network.prior
    groups, counts = view.codes[:-1], np.zeros((view.size, len(prior)))
    np.add.at(counts, groups, column.counts)
    rows = counts.sum(axis=1)
    shares = (counts + len(prior) * prior) / (rows[:, None] + len(prior))
    log_odds = np.log(shares / np.maximum(1 - shares, 1e-15)) - np.log(prior / (1 - prior))

    shown = np.flatnonzero(rows)
    if not column.is_numeric:
        shown = shown[np.argsort(-rows[shown], kind="stable")[:_MOST_VALUES]]
    names, lines = value_names(column, view), []
    for group in shown:
        label = int(log_odds[group].argmax()) if network.positive is None else network.positive
        line = {"value": names[int(np.argmax(groups == group))].as_py(), "share": rows[group] / rows.sum()}
        lines.append(line | {"label": text_of(network.classes[label].as_py()), "log_odds": log_odds[group, label]})
    return lines


def _view(column: Column) -> Feature:
    """Each value apart; but many bins in runs of about equal weight."""
    weights = column.counts[:-1].sum(axis=1)
    groups = np.arange(len(weights))
    if column.is_numeric and len(weights) > _MOST_VALUES:
        middles = (np.cumsum(weights) - weights / 2) * _MOST_VALUES / max(weights.sum(), 1e-300)
        groups = np.unique(middles.astype(int), return_inverse=True)[1]
    return Feature.grouping(0, groups, missing_counts=True)

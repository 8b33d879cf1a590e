"""A network as plain values, for people and for JSON."""

from dataclasses import replace
from typing import Any

import numpy as np

from dnb.counting.coded import Codes
from dnb.counting.groups import GroupCounts
from dnb.counting.information import mutual_information
from dnb.counting.jit import Floats
from dnb.network.columns import Bins, Feature, Words, code_type
from dnb.network.lookup import Lookup, Term
from dnb.network.network import Network
from dnb.network.scorer import Scorer
from dnb.network.serial import fingerprint

_GIVEAWAY = 0.15  # of the prior's log loss, left by one column alone


def describe(network: Network) -> dict[str, Any]:
    """What the model was trained on, and its columns and edges from the most telling down."""
    labels, names = network.classes.to_pylist(), [column.name for column in network.columns]
    effects, edges = np.zeros(len(names)), dict[tuple[int, int], dict[str, Any]]()
    for term in network.terms:
        *parents, node = columns = network.columns_of(term)
        effect = _effect(network, term)
        effects[list(columns)] += effect / len(columns)
        for parent in parents:
            axis = next(at for at, feature in enumerate(term.features) if network.features[feature].column == parent)
            edge = edges.setdefault(
                (parent, node), {"parent": names[parent], "child": names[node], "cmi": 0.0, "effect": 0.0}
            )
            edge["cmi"] = max(edge["cmi"], _cmi(term.counts.margin([axis, len(term.features) - 1])))
            edge["effect"] += effect / len(parents)
    for family in network.families:  # A family's own table leaves out the rows that lack any other parent.
        for parent, cmi in zip(family.parents, family.cmi, strict=True):
            edges[parent, family.child]["cmi"] = cmi

    described = [_column(network, column) | {"effect": float(effect)} for column, effect in enumerate(effects)]
    return {
        "model_version": fingerprint(network),
        "structure": network.structure,
        "alpha": network.alpha if network.fitted is None else None,
        "target": network.target.name,
        "sample_weight": network.target.weight,
        "time": network.time,
        "key": network.key,
        "rows": network.facts.rows,
        "unlabelled_rows": network.facts.unlabelled,
        "zero_weight_rows": network.facts.weightless,
        "classes": labels,
        "class_counts": network.class_counts.tolist(),
        "positive": None if network.positive is None else labels[network.positive],
        "columns": sorted(described, key=lambda column: -column["effect"]),
        "giveaways": giveaways(network),
        "absent": dict(network.facts.absent),
        "left_out": dict(network.facts.left_out),
        "edges": sorted(edges.values(), key=lambda edge: -edge["effect"]),
    }


def giveaways(network: Network) -> list[str]:
    """The columns that alone predict the label almost surely, each row left out in turn; missing counts as a value."""
    prior, found = network.prior, []
    for at, column in enumerate(network.columns):
        counts = network.feature_counts(at) * (max(network.facts.rows, 1) / network.class_counts.sum())
        shares = (np.maximum(counts - 1, 0) + prior) / (np.maximum(counts.sum(axis=1, keepdims=True) - 1, 0) + 1)
        if at not in network.texts and _nats(counts, shares) > _GIVEAWAY * _nats(counts.sum(axis=0), prior):
            found.append(column.name)
    return found


def term_cmi(term: Term) -> float:
    """I(node; parents | class) in a term's own table."""
    return _cmi(term.counts)


def _cmi(table: GroupCounts) -> float:
    last, totals = len(table.shape) - 1, table.counts.sum(axis=0)
    parts = (table.counts, totals, table.margin(range(last)).counts, table.margin([last]).counts)
    joint, whole, parents, node = (_nats(counts, counts) for counts in parts)
    return max(float((joint + whole - parents - node) / totals.sum()), 0.0) if totals.any() else 0.0


def _nats(counts: Floats, shares: Floats) -> float:
    return float((counts * np.log(np.where(counts > 0, shares, 1))).sum())


def _effect(network: Network, term: Term) -> float:
    """How far a term moves the log-odds between the row's own class and the others, on average over training."""
    place = {feature: at for at, feature in enumerate(term.features)}

    def own_axes(lookup: Lookup) -> Lookup:
        return replace(
            lookup,
            features=tuple(map(place.__getitem__, lookup.features)),
            gates=tuple(map(place.__getitem__, lookup.gates)),
        )

    axes = [Feature(at, np.arange(size), size - 1) for at, size in enumerate(term.counts.shape)]
    scorer = Scorer([list(map(own_axes, term.lookups))], axes, len(network.classes))
    odds = scorer.log_odds(Codes(np.array(term.counts.codes(), code_type(axes)), {}))[0]
    factors = np.column_stack([np.zeros(len(odds)), odds])
    against_others = (factors - (factors @ network.prior)[:, None]) / (1 - network.prior)
    return float((term.counts.counts * np.abs(against_others)).sum() / network.class_counts.sum())


def _column(network: Network, at: int) -> dict[str, Any]:
    column = network.columns[at]
    coding = column.coding
    return {
        "name": column.name,
        **(
            {"kind": "numeric", "cuts": coding.cuts.tolist()}
            if isinstance(coding, Bins)
            else {"kind": "text", "values": coding.size}
            if isinstance(coding, Words)
            else {"kind": "categorical", "values": len(coding.values), "pooled": coding.pooled}
        ),
        "missing": float(column.counts[-1].sum() / column.counts.sum()),
        "mutual_information": mutual_information(network.feature_counts(at)[:-1]),
    }

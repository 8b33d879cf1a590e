"""A model as plain values, for people and for JSON."""

from dataclasses import replace
from typing import Any

import numpy as np

from dnb.counting.information import mutual_information
from dnb.counting.tables import ContingencyTable
from dnb.counting.views import Codes, View, code_type
from dnb.jit import Floats
from dnb.model.counted.families import Families
from dnb.model.encoders import Bins, Vocabulary
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.model.scorer import Scorer
from dnb.model.terms import Term

_LEAK = 0.15  # of the prior's log loss, left by one feature alone


def describe(model: FittedModel) -> dict[str, Any]:
    """What a model was trained on, and its columns and edges from the strongest down."""
    labels, names = model.classes.to_pylist(), [encoder.name for encoder in model.encoders]
    effects, edges = np.zeros(len(names)), dict[tuple[int, ...], dict[str, Any]]()
    for term in model.terms:
        *parents, node = columns = model.encoders_in(term)
        effect = _effect(model, term)
        effects[list(columns)] += effect / len(columns)
        for parent in parents:
            axis = next(at for at, view in enumerate(term.views) if model.views[view].column == parent)
            blank = {"parent": names[parent], "child": names[node], "cmi": 0.0, "effect": 0.0}
            edge = edges.setdefault((parent, node), blank)
            pair = model.counts.table(term.views).margin([axis, len(term.views) - 1])
            edge["cmi"] = max(edge["cmi"], table_cmi(pair))
            edge["effect"] += effect / len(parents)
    families = model.smoothing if isinstance(model.smoothing, Families) else None
    for family, cmis in families.cmi.items() if families else ():  # Their tables lack rows with any parent missing.
        for parent, cmi in zip(family, cmis, strict=False):
            edges[parent, family[-1]]["cmi"] = cmi

    facts, classes, positive = model.facts, model.counts.classes, model.decision.positive
    described = [_column(model, column) | {"effect": float(effect)} for column, effect in enumerate(effects)]
    return {
        "model_version": version_of(model),
        "structure": facts.structure,
        "alpha": families.alpha if families else None,
        "target": facts.target.name,
        "sample_weight": facts.target.weight,
        "time": facts.time,
        "key": facts.key,
        "rows": classes.rows,
        "unlabelled_rows": classes.unlabelled,
        "zero_weight_rows": classes.weightless,
        "classes": labels,
        "class_counts": classes.weights.tolist(),
        "positive": None if positive is None else labels[positive],
        "columns": sorted(described, key=lambda column: -column["effect"]),
        "giveaways": leaking_features(model),
        "absent": dict(facts.absent),
        "left_out": dict(facts.left_out),
        "edges": sorted(edges.values(), key=lambda edge: -edge["effect"]),
    }


def leaking_features(model: FittedModel) -> list[str]:
    """The features that alone predict the label almost surely, each row left out in turn. Missing counts as a value."""
    prior, found = model.counts.classes.shares, []
    for at, encoder in enumerate(model.encoders):
        counts = model.counts.of_view(at) / model.counts.classes.row_weight
        shares = (np.maximum(counts - 1, 0) + prior) / (np.maximum(counts.sum(axis=1, keepdims=True) - 1, 0) + 1)
        if not encoder.is_text and _nats(counts, shares) > _LEAK * _nats(counts.sum(axis=0), prior):
            found.append(encoder.name)
    return found


def table_cmi(table: ContingencyTable) -> float:
    """I(node; parents | class) in a table whose last axis is the node."""
    last, totals = len(table.shape) - 1, table.counts.sum(axis=0)
    parts = (table.counts, totals, table.margin(range(last)).counts, table.margin([last]).counts)
    joint, whole, parents, node = (_nats(counts, counts) for counts in parts)
    return max(float((joint + whole - parents - node) / totals.sum()), 0.0) if totals.any() else 0.0


def _nats(counts: Floats, shares: Floats) -> float:
    return float((counts * np.log(np.where(counts > 0, shares, 1))).sum())


def _effect(model: FittedModel, term: Term) -> float:
    """How far a term moves the log-odds between the row's own class and the others, on average over training."""
    table, classes, axis_of = model.counts.table(term.views), model.counts.classes, term.views.index
    lookups = [
        replace(one, views=tuple(map(axis_of, one.views)), gates=tuple(map(axis_of, one.gates))) for one in term.lookups
    ]
    axes = [View(at, np.arange(size), size - 1) for at, size in enumerate(table.shape)]
    odds = Scorer([lookups], axes, len(model.classes)).log_odds(Codes(np.array(table.codes(), code_type(axes)), {}))[0]
    scores = np.column_stack([np.zeros(len(odds)), odds])
    against_others = (scores - (scores @ classes.shares)[:, None]) / (1 - classes.shares)
    return float((table.counts * np.abs(against_others)).sum() / classes.weights.sum())


def _column(model: FittedModel, at: int) -> dict[str, Any]:
    coding, counts = model.encoders[at].coding, model.counts.columns[at]
    kind: dict[str, Any] = {"kind": "text", "values": coding.size}
    if isinstance(coding, Bins):
        kind = {"kind": "numeric", "cuts": coding.cuts.tolist()}
    elif isinstance(coding, Vocabulary):
        kind = {"kind": "categorical", "values": len(coding.values), "pooled": coding.pooled}
    missing, information = float(counts[-1].sum() / counts.sum()), mutual_information(model.counts.of_view(at)[:-1])
    return {"name": model.encoders[at].name, **kind, "missing": missing, "mutual_information": information}

"""A model as plain values, for people and for JSON."""

from typing import Any

import numpy as np

from dnb.counting.information import mutual_information
from dnb.counting.tables import ContingencyTable
from dnb.jit import Floats
from dnb.model.counted.families import Families
from dnb.model.encoders import Bins, Vocabulary
from dnb.model.explanations.effects import against_others, feature_importances
from dnb.model.explanations.splits import term_scores
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.model.terms import Term


def describe(model: FittedModel) -> dict[str, Any]:
    """What a model was trained on, and its columns and edges from the strongest down."""
    labels, names = model.classes.to_pylist(), [encoder.name for encoder in model.encoders]
    effects, edges = feature_importances(model), dict[tuple[int, ...], dict[str, Any]]()
    residual_effects = iter(model.residual.effects)
    for term in model.terms:
        *parents, node = model.encoders_in(term)
        effect = _effect(model, term) if model.is_counted(term) else next(residual_effects)
        for parent in parents:
            blank = {"parent": names[parent], "child": names[node], "cmi": None, "effect": 0.0}
            edge = edges.setdefault((parent, node), blank)
            if model.is_counted(term):
                axis = next(at for at, view in enumerate(term.views) if model.views[view].column == parent)
                pair = model.counts.table(term.views).margin([axis, len(term.views) - 1])
                edge["cmi"] = max(edge["cmi"] or 0.0, table_cmi(pair))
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
        "stage": facts.stage,
        "size": model.size,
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
        "increasing": list(facts.options.get("increasing", ())),
        "decreasing": list(facts.options.get("decreasing", ())),
        "max_interaction": facts.options.get("max_interaction"),
        "giveaways": list(facts.giveaways),
        "absent": dict(facts.absent),
        "left_out": dict(facts.left_out),
        "snapshot": facts.snapshot,
        "edges": sorted(edges.values(), key=lambda edge: -edge["effect"]),
    }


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
    table = model.counts.table(term.views)
    scores = term_scores(model, term, table.codes())
    return float((table.counts * np.abs(against_others(model, scores))).sum() / model.counts.classes.weights.sum())


def _column(model: FittedModel, at: int) -> dict[str, Any]:
    coding, counts = model.encoders[at].coding, model.counts.columns[at]
    kind: dict[str, Any] = {"kind": "text", "values": coding.size}
    if isinstance(coding, Bins):
        kind = {"kind": "numeric", "cuts": coding.cuts.tolist()}
    elif isinstance(coding, Vocabulary):
        kind = {"kind": "categorical", "values": len(coding.values), "pooled": coding.pooled}
    missing, information = float(counts[-1].sum() / counts.sum()), mutual_information(model.counts.of_view(at)[:-1])
    return {"name": model.encoders[at].name, **kind, "missing": missing, "mutual_information": information}

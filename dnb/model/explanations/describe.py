"""A model as plain values, for people and for JSON."""

from typing import Any

from dnb.counting.information import mutual_information
from dnb.model.counted.families import Families
from dnb.model.encoders import Bins, Vocabulary
from dnb.model.explanations.edges import describe_edges
from dnb.model.explanations.effects import feature_importances
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel


def describe(model: FittedModel) -> dict[str, Any]:
    """What a model was trained on, and its columns and edges from the strongest down."""
    labels, effects = model.classes.to_pylist(), feature_importances(model)
    facts, classes, positive = model.facts, model.counts.classes, model.decision.positive
    described = [_column(model, column) | {"effect": float(effect)} for column, effect in enumerate(effects)]
    return {
        "model_version": version_of(model),
        "structure": facts.structure,
        "stage": facts.stage,
        "size": model.size,
        "alpha": model.smoothing.alpha if isinstance(model.smoothing, Families) else None,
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
        "edges": describe_edges(model),
    }


def _column(model: FittedModel, at: int) -> dict[str, Any]:
    coding, counts = model.encoders[at].coding, model.counts.columns[at]
    kind: dict[str, Any] = {"kind": "text", "values": coding.size}
    if isinstance(coding, Bins):
        kind = {"kind": "numeric", "cuts": coding.cuts.tolist()}
    elif isinstance(coding, Vocabulary):
        kind = {"kind": "categorical", "values": len(coding.values), "pooled": coding.pooled}
    missing, information = float(counts[-1].sum() / counts.sum()), mutual_information(model.counts.of_view(at)[:-1])
    return {"name": model.encoders[at].name, **kind, "missing": missing, "mutual_information": information}

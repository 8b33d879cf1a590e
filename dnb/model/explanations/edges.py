"""The edges between a model's features, and how strong each is."""

from typing import Any

import numpy as np

from dnb.counting.tables import ContingencyTable
from dnb.jit import Floats, Integers, kernel
from dnb.model.counted.families import Families
from dnb.model.explanations.effects import against_others
from dnb.model.explanations.splits import term_scores
from dnb.model.fitted import FittedModel
from dnb.model.terms import Term


def describe_edges(model: FittedModel) -> list[dict[str, Any]]:
    """Each edge's `parent`, `child`, `cmi` and `effect`, from the strongest down. Only counted terms give a CMI."""
    names, edges = [encoder.name for encoder in model.encoders], dict[tuple[int, int], dict[str, Any]]()
    residual_effects = iter(model.residual.effects)
    for term in model.terms:
        *parents, node = model.encoders_in(term)
        effect = _effect(model, term) if model.is_counted(term) else next(residual_effects)
        for parent in parents:
            blank = {"parent": names[parent], "child": names[node], "cmi": None, "effect": 0.0}
            edge = edges.setdefault((parent, node), blank)
            edge["effect"] += effect / len(parents)
            if model.is_counted(term):
                edge["cmi"] = max(edge["cmi"] or 0.0, _pair_cmi(model, term, parent))
    if isinstance(model.smoothing, Families):  # Their tables lack the rows with any parent missing.
        for family, cmis in model.smoothing.cmi.items():
            for parent, cmi in zip(family, cmis, strict=False):
                edges[parent, family[-1]]["cmi"] = cmi
    return sorted(edges.values(), key=lambda edge: -edge["effect"])


def table_cmi(table: ContingencyTable) -> float:
    """I(node; parents | class) in a table whose last axis is the node."""
    return _cmi(table.cells, table.counts, table.shape[-1])


def _pair_cmi(model: FittedModel, term: Term, parent: int) -> float:
    axis = next(at for at, view in enumerate(term.views) if model.views[view].column == parent)
    table = model.counts.table(term.views)
    return table_cmi(table if len(term.views) == 2 else table.margin([axis, len(term.views) - 1]))


def _effect(model: FittedModel, term: Term) -> float:
    """How far a term moves the log-odds between the row's own class and the others, on average over training."""
    table = model.counts.table(term.views)
    scores = term_scores(model, term, table.codes())
    return float((table.counts * np.abs(against_others(model, scores))).sum() / model.counts.classes.weights.sum())


@kernel
def _cmi(cells: Integers, counts: Floats, node_size: int) -> float:
    """The cells ascend, so those with the same values of the parents are neighbours."""
    nats = weight = 0.0
    for label in range(counts.shape[1]):
        by_node, start, of_parents, of_class = np.zeros(node_size), 0, 0.0, 0.0
        for at in range(len(cells)):
            if cells[at] >= start + node_size:
                nats -= _x_log_x(of_parents)
                start, of_parents = cells[at] - cells[at] % node_size, 0.0
            nats += _x_log_x(counts[at, label])
            by_node[cells[at] - start] += counts[at, label]
            of_parents += counts[at, label]
        for count in by_node:
            nats -= _x_log_x(count)
            of_class += count
        nats += _x_log_x(of_class) - _x_log_x(of_parents)
        weight += of_class
    return max(nats / weight, 0.0) if weight else 0.0


@kernel
def _x_log_x(count: float) -> float:
    return 0.0 if count == 0 or count == 1 else count * np.log(count)  # Most counts of a sparse table are 0 or 1.

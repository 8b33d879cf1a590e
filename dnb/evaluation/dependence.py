"""Is naive Bayes good enough for this data, and why? Zhang's quantities, summed over rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Outcomes
from dnb.counting.views import Codes
from dnb.evaluation.metrics import row_losses
from dnb.evaluation.verdict import verdict_of
from dnb.jit import Floats, Integers, fast_kernel
from dnb.model.decision import Decider
from dnb.model.explanations.dependence import NaiveComparison
from dnb.model.explanations.edges import table_cmi
from dnb.model.fitted import FittedModel
from dnb.model.predictor import posteriors
from dnb.model.terms import Term

_POINTS = 500
_VALUES_AT_ONCE = 1 << 18  # They stay in the processor's cache until they are added up.
_QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_COUNTER = HistogramCounter(1 << 12)
_TOTALS = ("weight", "same", "naive_loss", "model_loss", "net", "gross")


@dataclass(frozen=True, eq=False)
class DependenceSums:
    """Weighted sums over some rows."""

    rows: int
    totals: Floats  # as named in `_TOTALS`
    by_interaction: Floats  # (|log ddr|, decisions that hang on it; interaction)
    log_df: Histogram
    points: Floats  # (row; its draw, log f_nb, log DF), for the rows of lowest draw
    by_class: Floats  # (weight, that which naive Bayes gets right, that which the model does; class or unknown)

    @classmethod
    def merged(cls, parts: Sequence["DependenceSums"]) -> "DependenceSums":
        """The sums of all the parts' rows."""
        points = np.concatenate([part.points for part in parts])
        return cls(
            sum(part.rows for part in parts),
            np.sum([part.totals for part in parts], axis=0),
            np.sum([part.by_interaction for part in parts], axis=0),
            _COUNTER.merge([part.log_df for part in parts]),
            points[np.argsort(points[:, 0])[:_POINTS]],
            np.sum([part.by_class for part in parts], axis=0),
        )


class DependenceAnalysis:
    """Compares a model with naive Bayes on the same counts. It holds only what a worker needs for that."""

    def __init__(self, model: FittedModel) -> None:
        self._comparison, self._decide = NaiveComparison(model), Decider(model.decision, model.classes)
        self._interactions = len(interactions := _interactions(model))
        self._by_interaction = model.scorer([[one for term in terms for one in term.lookups] for terms in interactions])

    def sums(
        self, codes: Codes, log_odds: Floats, predicted: tuple[Floats, Integers], outcomes: Outcomes, draws: Floats
    ) -> DependenceSums:
        """Add up some rows, given the predictor's `log_odds` of them and what it decides from those."""
        comparison, labels, classless = self._comparison, outcomes.labels, outcomes.without_classes()
        weights = np.ones(len(labels)) if outcomes.weights is None else outcomes.weights
        naive_log_odds = comparison.naive_log_odds(codes)
        between, log_f_nb, log_f_b = comparison.odds(log_odds, naive_log_odds)
        by_interaction, (net, gross) = np.zeros((2, self._interactions)), np.zeros((2, codes.rows))
        step = max(_VALUES_AT_ONCE // max(self._interactions, 1), 1024)
        for part in (slice(start, start + step) for start in range(0, codes.rows, step)):
            local = self._by_interaction.contrasts(codes.take(part), between[:, part])
            _add_interactions(local, log_f_b[part], weights[part], by_interaction, net[part], gross[part])
        log_df = log_f_b - log_f_nb
        gross += np.abs(log_df - net)  # The rest is the reweighting.

        chances, likeliest = posteriors(naive_log_odds, comparison.log_prior)
        decisions = self._decide(chances, likeliest), predicted[1]
        losses = row_losses(chances, labels), row_losses(predicted[0], labels)
        by_row = [np.ones(len(labels)), np.equal(*decisions), *losses, abs(log_df), gross]  # as named in `_TOTALS`
        (spread,) = _COUNTER.add([], pa.array(log_df), classless)
        plotted = np.flatnonzero(draws <= np.sort(draws)[:_POINTS].max(initial=0))
        points = np.column_stack([draws[plotted], log_f_nb[plotted], log_df[plotted]])
        totals = np.array([(values * weights).sum() for values in by_row])
        counted = weights, *(weights * (decided == labels) for decided in decisions)
        by_class = np.array([np.bincount(labels, some, outcomes.class_count + 1) for some in counted], np.float64)
        return DependenceSums(len(labels), totals, by_interaction, spread, points, by_class)


def dependence_figures(model: FittedModel, sums: DependenceSums) -> dict[str, Any]:
    """An evaluation's `dependence`."""
    mean = dict(zip(_TOTALS, (sums.totals / sums.totals[0]).tolist(), strict=True))
    edges: list[dict[str, Any]] = []
    sizes, decisions = (sums.by_interaction / sums.totals[0]).tolist()
    for terms, size, decided in zip(_interactions(model), sizes, decisions, strict=True):
        main = max(terms, key=lambda term: (model.is_counted(term), model.weight_of(term)))
        *parents, node = (model.encoders[at].name for at in model.encoders_in(main))
        cmi = table_cmi(model.counts.table(main.views)) if model.is_counted(main) else None
        edges.append({"child": node, "parents": parents, "cmi": cmi, "mean_abs_log_ddr": size, "decides": decided})
    weight = np.cumsum(sums.log_df.counts)
    at = np.searchsorted(weight, np.array(_QUANTILES) * weight[-1])
    figures = {
        "rows": sums.rows,
        "agreement": mean["same"],
        **_decision_figures(model, sums.by_class),
        "nb_log_loss": mean["naive_loss"],
        "log_loss": mean["model_loss"],
        "log_df": dict(zip(map(str, _QUANTILES), (sums.log_df.low + sums.log_df.high)[at] / 2, strict=True)),
        "mean_abs_log_df": mean["net"],
        "cancellation": max(1 - mean["net"] / mean["gross"], 0.0) if mean["gross"] > 1e-12 else 0.0,
        "points": sums.points[:, 1:].round(3).tolist(),
        "edges": sorted(edges, key=lambda edge: (-edge["decides"], -edge["mean_abs_log_ddr"])),
    }
    return {"verdict": verdict_of(figures), **figures}


def _decision_figures(model: FittedModel, by_class: Floats) -> dict[str, Any]:
    present = np.flatnonzero(by_class[0])
    actual, right = by_class[0, present], by_class[1:, present]
    (naive_accuracy, accuracy), (naive_recalls, recalls) = right.sum(axis=1) / actual.sum(), right / actual
    rarest = int(np.where(present < len(model.classes), actual, np.inf).argmin())
    label = [*model.classes.to_pylist(), None][present[rarest]]
    return {
        "nb_accuracy": float(naive_accuracy),
        "accuracy": float(accuracy),
        "nb_balanced_accuracy": float(naive_recalls.mean()),
        "balanced_accuracy": float(recalls.mean()),
        "rarest": {"class": label, "nb_recall": float(naive_recalls[rarest]), "recall": float(recalls[rarest])},
    }


def _interactions(model: FittedModel) -> list[list[Term]]:
    """The terms on each set of two or more features."""
    found: dict[frozenset[int], list[Term]] = {}
    for term in model.terms:
        if len(features := model.encoders_in(term)) > 1:
            found.setdefault(frozenset(features), []).append(term)
    return list(found.values())


@fast_kernel
def _add_interactions(
    local: Floats, log_f_b: Floats, weights: Floats, by_interaction: Floats, net: Floats, gross: Floats
) -> None:
    """Sum log ddr (interaction, row) both ways: over the rows, and over the interactions."""
    for interaction in range(len(local)):
        size = decided = 0.0
        for row in range(len(net)):  # With `enumerate` it would not vectorise.
            term = local[interaction, row]
            size += weights[row] * abs(term)
            decided += weights[row] * ((log_f_b[row] > term) != (log_f_b[row] > 0))
            net[row] += term
            gross[row] += abs(term)
        by_interaction[0, interaction] += size
        by_interaction[1, interaction] += decided

"""Is naive Bayes good enough for this data, and why? Zhang's quantities, summed over rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Outcomes
from dnb.counting.views import Codes
from dnb.evaluation.drift import shares_of, total_variation
from dnb.evaluation.metrics import row_losses
from dnb.jit import Floats, fast_kernel
from dnb.model.explanations.dependence import NaiveComparison
from dnb.model.explanations.describe import table_cmi
from dnb.model.fitted import FittedModel
from dnb.model.predictor import posteriors
from dnb.model.terms import Term

_MOST_ROWS = 1 << 17
_MOST_DRIFT_VALUES = 256
_POINTS = 500
_VALUES_AT_ONCE = 1 << 21
_QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_COUNTER = HistogramCounter(1 << 12)
_TOTALS = ("weight", "same", "naive_right", "model_right", "naive_loss", "model_loss", "net", "gross")


@dataclass(frozen=True, eq=False)
class DependenceSums:
    """Weighted sums over some rows."""

    rows: int
    totals: Floats  # as named in `_TOTALS`
    by_interaction: Floats  # (|log ddr|, decisions that hang on it; interaction)
    log_df: Histogram
    points: Floats  # (row; its draw, log f_nb, log DF), for the rows of lowest draw
    codes: Floats  # the weight of each code of each watched view, end to end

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
            np.sum([part.codes for part in parts], axis=0),
        )


class DependenceAnalysis:
    """Compares a model with naive Bayes on the same counts. It holds only what a worker needs for that."""

    def __init__(self, model: FittedModel, rows: int) -> None:
        self._share = _MOST_ROWS / rows
        self._comparison, self._watched = NaiveComparison(model), [model.views[at] for at in _watched(model)]
        self._interactions = len(interactions := _interactions(model))
        self._by_interaction = model.scorer([[one for term in terms for one in term.lookups] for terms in interactions])

    def sums(self, codes: Codes, log_odds: Floats, outcomes: Outcomes, draws: Floats) -> DependenceSums:
        """Add up some rows, given the predictor's `log_odds` of them. Their `draws` choose those to use."""
        drawn = np.flatnonzero(draws < self._share)
        codes, log_odds, outcomes, draws = codes.take(drawn), log_odds[drawn], outcomes[drawn], draws[drawn]
        comparison, labels, classless = self._comparison, outcomes.labels, outcomes.without_classes()
        weights = np.ones(len(labels)) if outcomes.weights is None else outcomes.weights
        between, log_f_nb, log_f_b = comparison.odds(codes, log_odds)
        by_interaction, (net, gross) = np.zeros((2, self._interactions)), np.zeros((2, codes.rows))
        step = max(_VALUES_AT_ONCE // max(self._interactions, 1), 1024)
        for part in (slice(start, start + step) for start in range(0, codes.rows, step)):
            local = self._by_interaction.contrasts(codes.take(part), between[:, part])
            _add_interactions(local, log_f_b[part], weights[part], by_interaction, net[part], gross[part])
        log_df = log_f_b - log_f_nb
        gross += np.abs(log_df - net)  # The rest is the reweighting.

        naive = posteriors(comparison.naive.log_odds(codes)[0], comparison.log_prior)
        model = posteriors(log_odds, comparison.predictor.intercept)
        losses = row_losses(naive[0], labels), row_losses(model[0], labels)
        right = naive[1] == labels, model[1] == labels
        rows = [np.ones(len(labels)), naive[1] == model[1], *right, *losses, abs(log_df), gross]
        (spread,) = _COUNTER.add([], pa.array(log_df), classless)
        plotted = np.flatnonzero(draws <= np.sort(draws)[:_POINTS].max(initial=0))
        points = np.column_stack([draws[plotted], log_f_nb[plotted], log_df[plotted]])
        totals = np.array([(row * weights).sum() for row in rows])
        seen = [
            np.bincount(view.codes, classless.count(codes.matrix[view.column], len(view.codes))[:, 0], view.size + 1)
            for view in self._watched
        ]
        return DependenceSums(len(labels), totals, by_interaction, spread, points, np.concatenate([np.zeros(0), *seen]))


def dependence_figures(model: FittedModel, sums: DependenceSums | None) -> dict[str, Any]:
    """An evaluation's `dependence`, and its `drift`: how far each feature of few values is from training."""
    if sums is None or not sums.rows:
        return {"dependence": None, "drift": {}}
    watched = _watched(model)
    by_view = np.split(sums.codes, np.cumsum([model.views[at].size + 1 for at in watched], dtype=np.int64))
    trained = (shares_of(model.counts.of_view(at).sum(axis=1)) for at in watched)
    distances = map(total_variation, map(shares_of, by_view[:-1]), trained)
    drift = {model.encoders[at].name: float(distance) for at, distance in zip(watched, distances, strict=True)}
    return {"dependence": None if model.facts.structure == "nb" else _analysis(model, sums), "drift": drift}


def _analysis(model: FittedModel, sums: DependenceSums) -> dict[str, Any]:
    mean = dict(zip(_TOTALS, (sums.totals / sums.totals[0]).tolist(), strict=True))
    edges: list[dict[str, Any]] = []
    for terms, size, decided in zip(
        _interactions(model), *(sums.by_interaction / sums.totals[0]).tolist(), strict=True
    ):
        main = max(terms, key=lambda term: (model.is_counted(term), model.weight_of(term)))
        *parents, node = (model.encoders[at].name for at in model.encoders_in(main))
        cmi = table_cmi(model.counts.table(main.views)) if model.is_counted(main) else None
        edges.append({"child": node, "parents": parents, "cmi": cmi, "mean_abs_log_ddr": size, "decides": decided})
    weight = np.cumsum(sums.log_df.counts)
    at = np.searchsorted(weight, np.array(_QUANTILES) * weight[-1])
    figures = {
        "rows": sums.rows,
        "agreement": mean["same"],
        "nb_accuracy": mean["naive_right"],
        "accuracy": mean["model_right"],
        "nb_log_loss": mean["naive_loss"],
        "log_loss": mean["model_loss"],
        "log_df": dict(zip(map(str, _QUANTILES), (sums.log_df.low + sums.log_df.high)[at] / 2, strict=True)),
        "mean_abs_log_df": mean["net"],
        "cancellation": max(1 - mean["net"] / mean["gross"], 0.0) if mean["gross"] > 1e-12 else 0.0,
        "points": sums.points[:, 1:].round(3).tolist(),
        "edges": sorted(edges, key=lambda edge: (-edge["decides"], -edge["mean_abs_log_ddr"])),
    }
    return {"verdict": _verdict(figures), **figures}


def _interactions(model: FittedModel) -> list[list[Term]]:
    """The terms on each set of two or more features."""
    found: dict[frozenset[int], list[Term]] = {}
    for term in model.terms:
        if len(features := model.encoders_in(term)) > 1:
            found.setdefault(frozenset(features), []).append(term)
    return list(found.values())


def _watched(model: FittedModel) -> list[int]:
    return [at for at in model.counts.columns if at not in model.texts and model.views[at].size <= _MOST_DRIFT_VALUES]


@fast_kernel
def _add_interactions(
    local: Floats, log_f_b: Floats, weights: Floats, by_interaction: Floats, net: Floats, gross: Floats
) -> None:
    """Sum log ddr (interaction, row) both ways: over the rows, and over the interactions."""
    for interaction in range(len(local)):
        size = decided = 0.0
        for row, term in enumerate(local[interaction]):
            size += weights[row] * abs(term)
            decided += weights[row] * ((log_f_b[row] > term) != (log_f_b[row] > 0))
            net[row] += term
            gross[row] += abs(term)
        by_interaction[0, interaction] += size
        by_interaction[1, interaction] += decided


def _verdict(figures: Mapping[str, Any]) -> str:
    decides = figures["accuracy"] - figures["nb_accuracy"] < 0.005
    calibrated = figures["nb_log_loss"] <= 1.02 * figures["log_loss"] + 1e-4
    if not decides:
        answer = "No: dependence changes decisions, and for the better"
    elif calibrated:
        answer = "Yes"
    else:
        answer = "For decisions, but not for probabilities"
    if figures["mean_abs_log_df"] < 0.05 and figures["cancellation"] < 0.5:
        why = "What dependence there is falls evenly on the classes"
    elif figures["mean_abs_log_df"] < 0.05:
        why = "The local dependences cancel one another"
    else:
        why = (
            f"{figures['cancellation']:.0%} of the local dependence cancels, and the rest moves the log-odds "
            f"by {figures['mean_abs_log_df']:.2f} on average"
        )
    return f"{answer}. It decides like this model on {figures['agreement']:.1%} of rows. {why}."

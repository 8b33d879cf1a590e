"""Is naive Bayes good enough for this data, and why? Zhang's quantities, summed over rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.coded import Codes
from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.jit import Floats, fast_kernel
from dnb.counting.labels import Outcomes
from dnb.jobs.describe import term_cmi
from dnb.jobs.edges import linkable
from dnb.jobs.tally import row_losses
from dnb.network.explain import Explainer
from dnb.network.lookup import Term
from dnb.network.network import Network
from dnb.network.posteriors import posteriors

MOST_ROWS = 1 << 17

_POINTS = 500
_VALUES_AT_ONCE = 1 << 21
_QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_COUNTER = HistogramCounter(1 << 12)
_SUMS = ("weight", "same", "naive_right", "model_right", "naive_loss", "model_loss", "net", "gross")


@dataclass(frozen=True, eq=False)
class DependenceTally:
    """Weighted sums over some rows."""

    rows: int
    sums: Floats  # as named in `_SUMS`
    by_group: Floats  # (|log ddr|, decisions that hang on it; group)
    log_df: Histogram
    points: Floats  # (row; its draw, log f_nb, log DF), for the rows of lowest draw
    codes: Floats  # the weight of each code of each column, end to end

    @classmethod
    def merged(cls, parts: Sequence["DependenceTally"]) -> "DependenceTally":
        """The tally of all the parts' rows."""
        points = np.concatenate([part.points for part in parts])
        return cls(
            sum(part.rows for part in parts),
            np.sum([part.sums for part in parts], axis=0),
            np.sum([part.by_group for part in parts], axis=0),
            _COUNTER.merge([part.log_df for part in parts]),
            points[np.argsort(points[:, 0])[:_POINTS]],
            np.sum([part.codes for part in parts], axis=0),
        )


class Analyst:
    """Compares a network with naive Bayes on the same counts. The terms on one set of columns are one group."""

    def __init__(self, network: Network) -> None:
        self._explainer = Explainer(network)
        self._watched = linkable(network)
        groups: dict[frozenset[int], list[Term]] = {}
        for term in network.terms:
            if len(columns := network.columns_of(term)) > 1:
                groups.setdefault(frozenset(columns), []).append(term)
        self._groups = list(groups.values())
        lookups = [[lookup for term in terms for lookup in term.lookups] for terms in self._groups]
        self._by_group = network.scorer(lookups)

    def tally(self, codes: Codes, log_odds: Floats, outcomes: Outcomes, draws: Floats) -> DependenceTally:
        """Tally some rows, given the predictor's `log_odds` of them. Their `draws` choose the few to plot."""
        explainer, labels = self._explainer, outcomes.labels
        weights = np.ones(len(labels)) if outcomes.weights is None else outcomes.weights
        between, log_f_nb, log_f_b = explainer.odds(codes, log_odds)
        by_group, (net, gross) = np.zeros((2, len(self._groups))), np.zeros((2, codes.rows))
        step = max(_VALUES_AT_ONCE // max(len(self._groups), 1), 1024)
        for part in (slice(start, start + step) for start in range(0, codes.rows, step)):
            local = self._by_group.contrasts(codes.take(part), between[:, part])
            _add_groups(local, log_f_b[part], weights[part], by_group, net[part], gross[part])
        log_df = log_f_b - log_f_nb
        gross += np.abs(log_df - net)  # The rest is the reweighting.

        naive = posteriors(explainer.naive.log_odds(codes)[0], explainer.network.log_prior)
        model = posteriors(log_odds, explainer.predictor.bias)
        losses = row_losses(naive[0], labels), row_losses(model[0], labels)
        right = naive[1] == labels, model[1] == labels
        rows = [np.ones(len(labels)), naive[1] == model[1], *right, *losses, abs(log_df), gross]
        (spread,) = _COUNTER.add([], pa.array(log_df), outcomes.without_classes())
        plotted = np.flatnonzero(draws <= np.sort(draws)[:_POINTS].max(initial=0))
        points = np.column_stack([draws[plotted], log_f_nb[plotted], log_df[plotted]])
        sums = np.array([(row * weights).sum() for row in rows])
        return DependenceTally(len(labels), sums, by_group, spread, points, self._code_weights(codes, outcomes))

    def figures(self, tally: DependenceTally) -> dict[str, Any] | None:
        """The analysis by name, with the groups from the most decisive down."""
        if not tally.rows or self._explainer.network.structure == "nb":
            return None
        network, mean = self._explainer.network, dict(zip(_SUMS, (tally.sums / tally.sums[0]).tolist(), strict=True))
        groups: list[dict[str, Any]] = []
        for terms, size, decided in zip(self._groups, *(tally.by_group / tally.sums[0]).tolist(), strict=True):
            main = max(terms, key=lambda term: term.weight)
            *parents, node = (network.columns[column].name for column in network.columns_of(main))
            cmi = term_cmi(main)
            groups.append({"child": node, "parents": parents, "cmi": cmi, "mean_abs_log_ddr": size, "decides": decided})
        weight = np.cumsum(tally.log_df.counts)
        at = np.searchsorted(weight, np.array(_QUANTILES) * weight[-1])
        figures = {
            "rows": tally.rows,
            "agreement": mean["same"],
            "nb_accuracy": mean["naive_right"],
            "accuracy": mean["model_right"],
            "nb_log_loss": mean["naive_loss"],
            "log_loss": mean["model_loss"],
            "log_df": dict(zip(map(str, _QUANTILES), (tally.log_df.low + tally.log_df.high)[at] / 2, strict=True)),
            "mean_abs_log_df": mean["net"],
            "cancellation": max(1 - mean["net"] / mean["gross"], 0.0) if mean["gross"] > 1e-12 else 0.0,
            "points": tally.points[:, 1:].round(3).tolist(),
            "edges": sorted(groups, key=lambda group: (-group["decides"], -group["mean_abs_log_ddr"])),
        }
        return {"verdict": _verdict(figures), **figures}

    def drift(self, tally: DependenceTally) -> dict[str, float]:
        """For each column of few enough values, the total variation between these rows and those of training."""
        network, found = self._explainer.network, {}
        ends = np.cumsum([network.sizes[column] + 1 for column in self._watched])
        for column, seen in zip(self._watched if tally.rows else (), np.split(tally.codes, ends), strict=False):
            trained = network.feature_counts(column).sum(axis=1)
            found[network.name_of(column)] = float(np.abs(seen / seen.sum() - trained / trained.sum()).sum() / 2)
        return found

    def _code_weights(self, codes: Codes, outcomes: Outcomes) -> Floats:
        network, classless, seen = self._explainer.network, outcomes.without_classes(), [np.zeros(0)]
        for column in self._watched:
            view = network.features[column]
            own = classless.count(codes.matrix[column], len(view.codes))[:, 0]
            seen.append(np.bincount(view.codes, own, view.size + 1).astype(np.float64))
        return np.concatenate(seen)


@fast_kernel
def _add_groups(local: Floats, log_f_b: Floats, weights: Floats, by_group: Floats, net: Floats, gross: Floats) -> None:
    """Sum each group's log ddr (group, row) both ways: over the rows into `by_group`, and over the groups."""
    for group in range(len(local)):
        size = decided = 0.0
        for row, term in enumerate(local[group]):
            size += weights[row] * abs(term)
            decided += weights[row] * ((log_f_b[row] > term) != (log_f_b[row] > 0))
            net[row] += term
            gross[row] += abs(term)
        by_group[0, group] += size
        by_group[1, group] += decided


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

"""What an evaluation finds out from a sample of its rows: drift, weak spots, and whether naive Bayes would do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import hypot

import numpy as np

from dnb.counting.labels import Outcomes
from dnb.counting.views import Codes
from dnb.evaluation.dependence import DependenceAnalysis, DependenceSums, dependence_figures
from dnb.evaluation.drift import DriftCounter
from dnb.evaluation.metrics import Figures
from dnb.evaluation.weak_spots import WeakSpots, weak_spot_figures
from dnb.jit import Floats
from dnb.model.explanations.caching import once_per_model
from dnb.model.fitted import FittedModel

_MOST_ROWS = 1 << 17

_analysis_of = once_per_model(DependenceAnalysis)  # Laying out its tables takes as long as scoring many rows.


@dataclass(frozen=True, eq=False)
class DiagnosisSums:
    """Sums over the sampled rows."""

    rows: int
    weight: float
    weight_norm: float  # the root of the sum of the squared weights
    drift: Sequence[Floats]
    weak_spots: Mapping[int, Floats]
    dependence: DependenceSums | None  # None for naive Bayes itself

    @classmethod
    def merged(cls, parts: Sequence["DiagnosisSums"]) -> "DiagnosisSums":
        """The sums of all the parts' rows."""
        analysed = [part.dependence for part in parts if part.dependence is not None]
        return cls(
            sum(part.rows for part in parts),
            sum(part.weight for part in parts),
            hypot(*(part.weight_norm for part in parts)),
            [np.sum(same, axis=0) for same in zip(*(part.drift for part in parts), strict=True)],
            {at: np.sum([part.weak_spots[at] for part in parts], axis=0) for at in parts[0].weak_spots},
            DependenceSums.merged(analysed) if analysed else None,
        )


class Diagnosis:
    """Samples from a source of so many `rows`. It holds only what a worker needs."""

    def __init__(self, model: FittedModel, rows: int) -> None:
        self._share, self._predictor = _MOST_ROWS / rows, model.predictor
        self._drift, self._weak_spots = DriftCounter(model), WeakSpots(model)
        self._dependence = None if model.facts.structure == "nb" else _analysis_of(model)

    def sums(self, codes: Codes, log_odds: Floats, outcomes: Outcomes, draws: Floats) -> DiagnosisSums:
        """Add up some rows, given the predictor's `log_odds` of them. Their `draws` choose those to use."""
        drawn = np.flatnonzero(draws < self._share)
        codes, log_odds, outcomes, draws = codes.take(drawn), log_odds[drawn], outcomes[drawn], draws[drawn]
        predicted = self._predictor.decide(log_odds)
        weights = np.ones(len(drawn)) if outcomes.weights is None else outcomes.weights
        return DiagnosisSums(
            len(drawn),
            float(weights.sum()),
            float(np.hypot.reduce(weights)),
            self._drift.sums(codes, outcomes),
            self._weak_spots.sums(codes, outcomes, *predicted),
            self._dependence.sums(codes, log_odds, predicted, outcomes, draws) if self._dependence else None,
        )


def diagnosis_figures(model: FittedModel, sums: DiagnosisSums | None) -> Figures:
    """An evaluation's `dependence`, `drift`, `chance_drift` and `weak_spots`."""
    if sums is None or not sums.rows:
        return {"dependence": None, "drift": {}, "chance_drift": {}, "weak_spots": []}
    worth = (sums.weight / sums.weight_norm) ** 2 / sums.rows  # Kish's effective sample size, for each row
    return {
        "dependence": sums.dependence and dependence_figures(model, sums.dependence),
        **DriftCounter(model).figures(model, sums.drift, sums.rows, worth),
        "weak_spots": weak_spot_figures(model, sums.weak_spots),
    }

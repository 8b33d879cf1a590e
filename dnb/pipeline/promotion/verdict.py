"""Whether what was measured on the holdout lets a candidate be published."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from dnb.evaluation.evaluator import Measurements
from dnb.evaluation.metrics import Figures
from dnb.jit import Floats
from dnb.pipeline.config import Gate

_CONFIDENCE = 0.975
_CLEAR_GAIN = 0.005  # of the prior's log loss: a gain that needs no test


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether the candidate may be published, why, and the evidence."""

    passed: bool
    reason: str
    candidate: Figures | None = None
    current: Figures | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        """The candidate's headline figures."""
        if self.candidate is None:
            return {}
        figures = {name: self.candidate[name] for name in ("split", "rows", "log_loss", "auc", "accuracy")}
        current = self.current and self.current["log_loss"]
        return figures | {"prior_log_loss": self.candidate["baseline"]["log_loss"], "current_log_loss": current}


def verdict_on(measured: Sequence[tuple[Measurements, Figures]], floors: Gate, current: int | None) -> Verdict:
    """The verdict, from what was measured of the candidate and then, if there is one, of version `current`."""
    found, (new, *old) = zip(*measured, strict=True)
    objections = list(_objections(new, found, floors))
    against = f" and version {current}'s {old[0]['log_loss']:.4f}" if old else ""
    summary = f"Its log loss is {new['log_loss']:.4f}, against the prior's {new['baseline']['log_loss']:.4f}{against}."
    return Verdict(not objections, " ".join([*objections, summary]), new, *old)


def _objections(new: Figures, found: Sequence[Measurements], floors: Gate) -> Iterator[str]:
    weight, loss, prior_loss = found[0].by_part.T
    gain, noise = _difference(prior_loss, loss, weight)
    if gain <= min(noise, _CLEAR_GAIN * new["baseline"]["log_loss"]):
        yield "It does not beat the class prior."
    for name, floor, sign in (
        ("auc", floors.min_auc, 1),
        ("accuracy", floors.min_accuracy, 1),
        ("log_loss", floors.max_log_loss, -1),
    ):
        if floor is not None and (new[name] is None or sign * new[name] < sign * floor):
            figure = "undefined" if new[name] is None else f"{new[name]:.4f}"
            yield f"Its {name} is {figure}, which misses the config's {floor:g}."
    if len(found) > 1:
        worse, noise = _difference(loss, found[1].by_part[:, 1], weight)
        if worse > noise + 1e-12:
            yield f"It is worse than the current model by {worse:.4f}, beyond the noise of {noise:.4f}."


def _difference(first: Floats, second: Floats, weight: Floats) -> tuple[float, float]:
    """The difference in mean loss, and how large chance could make it, from how it varies between the parts."""
    gaps, weight = (first - second)[weight > 0], weight[weight > 0]
    mean, parts = gaps.sum() / weight.sum(), len(weight)
    if parts < 2:
        return float(mean), 0.0
    error = np.sqrt(parts / (parts - 1) * np.sum((gaps - mean * weight) ** 2)) / weight.sum()
    return float(mean), float(stdtrit(parts - 1, _CONFIDENCE) * error)

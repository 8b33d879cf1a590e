"""Measuring models on labelled rows."""

from collections.abc import Collection, Mapping
from typing import Any

SEGMENT_METRICS = "log_loss", "auc", "ks", "accuracy"
"""Those that a table of segments has room for."""

_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
    "brier": "Brier score",
    "auc": "ROC AUC",
    "average_precision": "average precision",
    "ks": "KS",
    "calibration_error": "calibration error",
}


def metric_titles(result: Mapping[str, Any], names: Collection[str] = _TITLES.keys()) -> dict[str, str]:
    """The titles of those of some metrics that an evaluation has. KS needs two classes."""
    return {name: _TITLES[name] for name in names if name in result and (name != "ks" or len(result["classes"]) == 2)}

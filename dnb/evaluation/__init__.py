"""Measuring models on labelled rows."""

METRIC_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
    "brier": "Brier score",
    "auc": "ROC AUC",
    "average_precision": "average precision",
    "calibration_error": "calibration error",
}

"""A model as an MLflow model. Import this package before MLflow, which reports its use unless told not to."""

import os
from importlib.util import find_spec

from dnb.errors import DnbError

# MLflow is silent if either is on, so whoever has chosen in its own variable gets neither.
if "MLFLOW_DISABLE_TELEMETRY" not in os.environ:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("DO_NOT_TRACK", "1")


def check_installed(*others: str) -> None:
    """Raise unless MLflow, and these other packages of the extra, can be imported."""
    for package in ("mlflow", *others):
        if find_spec(package) is None:
            raise DnbError(f"The package {package} is missing. Install dnb with its extra `mlflow`.")

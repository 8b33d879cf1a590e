"""Naive Bayes and augmented naive Bayes for tables too big for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dnb.errors import DnbError
from dnb.version import __version__ as __version__

if TYPE_CHECKING:
    from dnb.api import Evaluation, Model, ScoreSummary, cross_validate, evaluate, load, score, train
    from dnb.engines.clusters import local_cluster
    from dnb.estimator import BayesClassifier

__all__ = [
    "BayesClassifier",
    "DnbError",
    "Evaluation",
    "Model",
    "ScoreSummary",
    "cross_validate",
    "evaluate",
    "load",
    "local_cluster",
    "score",
    "train",
]


def __getattr__(name: str) -> Any:
    # Arrow, Numba and Dask take a second to import, which `dnb --help` should not pay.
    if name not in __all__:
        raise AttributeError(f"module 'dnb' has no attribute {name!r}")
    home = {"BayesClassifier": "dnb.estimator", "local_cluster": "dnb.engines.clusters"}.get(name, "dnb.api")
    return getattr(import_module(home), name)


def __dir__() -> list[str]:
    return __all__

"""Naive Bayes and augmented naive Bayes for tables too big for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dnb.errors import DnbError
from dnb.version import __version__

if TYPE_CHECKING:
    from dnb.api.evaluations import Evaluation, cross_validate, evaluate
    from dnb.api.jobs import explain, ingest, score, train
    from dnb.api.model import Model, load
    from dnb.engines.dask.clusters import local_cluster
    from dnb.estimator import BayesClassifier
    from dnb.scoring import ScoreSummary

_MODULES = {
    **dict.fromkeys(["Evaluation", "cross_validate", "evaluate"], "api.evaluations"),
    **dict.fromkeys(["explain", "ingest", "score", "train"], "api.jobs"),
    **dict.fromkeys(["Model", "load"], "api.model"),
    "BayesClassifier": "estimator",
    "DnbError": "errors",
    "ScoreSummary": "scoring",
    "local_cluster": "engines.dask.clusters",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    # Arrow, Numba and Dask take a second to import, which `dnb --help` should not pay.
    if name not in _MODULES:
        raise AttributeError(f"module 'dnb' has no attribute {name!r}")
    return getattr(import_module(f"dnb.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

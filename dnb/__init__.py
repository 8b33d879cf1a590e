"""Naive Bayes and augmented naive Bayes for tables too big for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dnb.errors import DnbError as DnbError
from dnb.version import __version__ as __version__

if TYPE_CHECKING:
    from dnb.api.jobs import Evaluation as Evaluation
    from dnb.api.jobs import cross_validate as cross_validate
    from dnb.api.jobs import evaluate as evaluate
    from dnb.api.jobs import explain as explain
    from dnb.api.jobs import ingest as ingest
    from dnb.api.jobs import score as score
    from dnb.api.jobs import train as train
    from dnb.api.model import Model as Model
    from dnb.api.model import load as load
    from dnb.engines.dask.clusters import local_cluster as local_cluster
    from dnb.estimator import BayesClassifier as BayesClassifier
    from dnb.scoring.score import ScoreSummary as ScoreSummary

_MODULES = {
    **dict.fromkeys(["cross_validate", "evaluate", "explain", "ingest", "score", "train"], "api.jobs"),
    **dict.fromkeys(["Model", "load"], "api.model"),
    "BayesClassifier": "estimator",
    "DnbError": "errors",
    "Evaluation": "api.jobs",
    "ScoreSummary": "scoring.score",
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

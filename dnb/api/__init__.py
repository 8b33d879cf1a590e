"""dnb as a library."""

from dnb.api.evaluation import Evaluation
from dnb.api.jobs import cross_validate, evaluate, load, score, train
from dnb.api.model import Model
from dnb.jobs.score import ScoreSummary

__all__ = ["Evaluation", "Model", "ScoreSummary", "cross_validate", "evaluate", "load", "score", "train"]

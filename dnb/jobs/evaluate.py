"""Evaluation: a map from pieces of the source to tallies, and their merge."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnb.counting.jit import Floats
from dnb.counting.labels import Outcomes, Target
from dnb.counting.reduction import Batch, Engine, Reduction, unchanged
from dnb.data.source import Source
from dnb.errors import DnbError, listing
from dnb.jobs.metrics import metrics
from dnb.jobs.predict import model_columns
from dnb.jobs.survey import check_target
from dnb.jobs.tally import Tally
from dnb.network.network import Network, Predictor


class Evaluation(Mapping[str, Any]):
    """Metrics by name, as keys or attributes: `result["auc"]` or `result.auc`. docs/evaluation.md lists them."""

    def __init__(self, figures: dict[str, Any]) -> None:
        self._figures = figures

    def __getitem__(self, name: str) -> Any:
        return self._figures[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._figures:
            raise AttributeError(name)
        return self._figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        shown = [f"{name}={self[name]:.4f}" for name in ("accuracy", "log_loss", "auc") if self[name] is not None]
        return f"Evaluation(rows={self['rows']}, {', '.join(shown)})"


def evaluate(network: Network, source: Source, sample_weight: str | None, engine: Engine) -> Evaluation:
    """Compare the network's predictions with the source's labels, and with always giving the prior."""
    target = Target(network.target.name, sample_weight)
    features = model_columns(network, source)
    check_target(source, target)
    judge = _Judge(Predictor(network), target, network.positive)
    scan = source.scan([*features, *target.columns])
    seen = engine.reduce(scan, Reduction(judge.fold, _Seen.merged, unchanged), "Evaluating")

    labels, actual = network.classes.to_pylist(), seen.tally.confusion.sum(axis=1)
    if not actual[:-1].any():
        raise DnbError(
            f"No row of {source.name} has one of the model's classes ({listing(labels)}) in {target.name!r}. "
            "Evaluate on labelled rows; to predict for others, use `dnb score`."
        )
    return Evaluation(
        {
            "rows": seen.tally.rows,
            "unlabelled_rows": seen.unlabelled,
            "zero_weight_rows": source.rows - seen.tally.rows - seen.unlabelled,
            "unknown_label_rows": seen.unknown,
            "classes": labels,
            "positive": None if network.positive is None else labels[network.positive],
            **metrics(seen.tally, labels, network.positive),
            "baseline": metrics(_constant(network.prior, actual, network.positive), labels, network.positive),
            "absent": source.absent(features),
            "unseen": dict(seen.unseen),
        }
    )


def _constant(prior: Floats, actual: Floats, positive: int | None) -> Tally:
    """The tally of giving every row the prior: one row for each class, weighing as much as all of its rows."""
    present = np.flatnonzero(actual)
    outcomes = Outcomes(present.astype(np.uint16), actual[present], len(prior))
    majority = np.full(len(present), prior.argmax(), np.int32)
    probabilities = np.repeat(prior[:, None], len(present), axis=1)
    return Tally.merged([Tally.empty(len(prior)).add(probabilities, majority, outcomes, positive)])


@dataclass(frozen=True, eq=False)
class _Seen:
    tally: Tally
    unlabelled: int
    unknown: int
    unseen: Counter[str]

    @classmethod
    def merged(cls, parts: Sequence["_Seen"]) -> "_Seen":
        return cls(
            Tally.merged([part.tally for part in parts]),
            sum(part.unlabelled for part in parts),
            sum(part.unknown for part in parts),
            sum((part.unseen for part in parts), Counter[str]()),
        )


@dataclass(frozen=True, eq=False)
class _Judge:
    predictor: Predictor
    target: Target
    positive: int | None

    def fold(self, batches: Iterable[Batch]) -> _Seen:
        classes = self.predictor.classes
        tally, unlabelled, unknown, unseen = Tally.empty(len(classes)), 0, 0, Counter[str]()
        for batch in batches:
            rows = self.target.label(batch, classes)
            labels = rows.outcomes.labels
            tally = tally.add(*self.predictor.predict(rows.columns, len(labels), unseen), rows.outcomes, self.positive)
            unlabelled += rows.unlabelled
            unknown += int(np.count_nonzero(labels == len(classes)))
        return _Seen(Tally.merged([tally]), unlabelled, unknown, unseen)

"""Evaluation: a map from pieces of the source to tallies, and their merge."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import positions_in
from dnb.counting.batch import Batch
from dnb.counting.jit import Floats, Integers
from dnb.counting.labels import Outcomes, Target
from dnb.counting.reduction import Engine, Reduction, unchanged
from dnb.data.source import Source
from dnb.errors import DnbError, listing
from dnb.jobs.analysis import MOST_ROWS, Analyst, DependenceTally
from dnb.jobs.metrics import metrics
from dnb.jobs.predict import check_unseen, model_columns
from dnb.jobs.splits import Split
from dnb.jobs.survey import check_target
from dnb.jobs.tally import Tally, row_losses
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


@dataclass(frozen=True, eq=False)
class Seen:
    """What evaluation found of one network in some rows."""

    tally: Tally
    baseline: Tally
    unlabelled: int
    weightless: int
    unknown: int
    unseen: Counter[str]
    dependence: DependenceTally | None
    by_part: Floats  # (part; weight, log loss, the prior's log loss)

    @classmethod
    def merged(cls, parts: Sequence["Seen"]) -> "Seen":
        """What it found in all the parts' rows."""
        tallies = [part.dependence for part in parts if part.dependence is not None]
        return cls(
            Tally.merged([part.tally for part in parts]),
            Tally.merged([part.baseline for part in parts]),
            sum(part.unlabelled for part in parts),
            sum(part.weightless for part in parts),
            sum(part.unknown for part in parts),
            sum((part.unseen for part in parts), Counter[str]()),
            DependenceTally.merged(tallies) if tallies else None,
            np.sum([part.by_part for part in parts], axis=0),
        )


def evaluate(
    network: Network,
    source: Source,
    sample_weight: str | None,
    engine: Engine,
    split: str | None = None,
    *,
    allow_unseen: bool = False,
) -> Evaluation:
    """Compare the network's predictions with the source's labels, and with always giving the prior.

    `split` says what the rows are, where the caller knows more than that they are the source's.
    """
    target = Target(network.target.name, sample_weight)
    analyst = Analyst(network)
    (seen,) = judge([network], source, target, engine, network.classes, network.positive, analyst)
    if not seen.tally.confusion[:-1].any():
        raise DnbError(
            f"No row of {source.name} has one of the model's classes ({listing(network.classes.to_pylist())}) in "
            f"{target.name!r}. Evaluate on labelled rows; to predict for others, use `dnb score`."
        )
    if not allow_unseen:
        check_unseen(network, seen.unseen, seen.tally.rows)
    trained_on = source.fingerprint is not None and source.fingerprint == network.facts.data
    split = split or f"all of {source.name}" + ", the model's own training data" * trained_on
    extra = {
        "absent": source.absent(model_columns(network, source)),
        **analysed(analyst, seen),
    }
    return evaluation(seen, network.classes, network.positive, split, extra)


def analysed(analyst: Analyst | None, seen: Seen) -> dict[str, Any]:
    """The figures that come from an analyst's tally."""
    if analyst is None or seen.dependence is None:
        return {"dependence": None, "drift": {}}
    return {"dependence": analyst.figures(seen.dependence), "drift": analyst.drift(seen.dependence)}


def evaluation(seen: Seen, classes: pa.Array, positive: int | None, split: str, extra: Mapping[str, Any]) -> Evaluation:
    """The figures of what was seen, and `extra`."""
    labels = classes.to_pylist()
    return Evaluation(
        {
            "split": split,
            "rows": seen.tally.rows,
            "unlabelled_rows": seen.unlabelled,
            "zero_weight_rows": seen.weightless,
            "unknown_label_rows": seen.unknown,
            "classes": labels,
            "positive": None if positive is None else labels[positive],
            **metrics(seen.tally, labels, positive),
            "baseline": metrics(seen.baseline.unranked(), labels, positive),
            "unseen": dict(seen.unseen),
            **extra,
        }
    )


def judge(
    networks: Sequence[Network],
    source: Source,
    target: Target,
    engine: Engine,
    classes: pa.Array,
    positive: int | None,
    analyst: Analyst | None = None,
    parts: Split | None = None,
) -> list[Seen]:
    """Tally several networks in one pass, over `classes`, which include those of each.

    `analyst` is the first's. With `parts`, the loss is also summed in each of those.
    """
    columns = [name for network in networks for name in model_columns(network, source)]
    check_target(source, target)
    models = [_Model(Predictor(one), one.prior, positions_in(classes, one.classes, 0)) for one in networks]
    fold = _Judge(models, target, classes, positive, analyst, min(MOST_ROWS / source.rows, 1), parts).fold
    columns += parts.columns if parts else []
    return engine.reduce(source.scan([*columns, *target.columns]), Reduction(fold, _merged, unchanged), "Evaluating")


def _merged(parts: Sequence[list[Seen]]) -> list[Seen]:
    return [Seen.merged(same) for same in zip(*parts, strict=True)]


class _Model(NamedTuple):
    predictor: Predictor
    prior: Floats
    places: Integers  # of its classes among all


@dataclass(frozen=True, eq=False)
class _Judge:
    models: Sequence[_Model]
    target: Target
    classes: pa.Array
    positive: int | None
    analyst: Analyst | None
    analysed_share: float
    parts: Split | None

    def fold(self, batches: Iterable[Batch]) -> list[Seen]:
        tallies = [Tally.empty(len(self.classes)) for _ in self.models]
        unseen, analyses = [Counter[str]() for _ in self.models], list[DependenceTally]()
        by_part = np.zeros((len(self.models), self.parts.count if self.parts else 0, 3))
        unlabelled = weightless = unknown = 0
        for batch in batches:
            rows = self.target.label(batch, self.classes)
            labels = rows.outcomes.labels
            unlabelled, weightless = unlabelled + rows.unlabelled, weightless + rows.weightless
            unknown += int(np.count_nonzero(labels == len(self.classes)))
            for at, model in enumerate(self.models):
                codes = model.predictor.encoder.read(rows.columns, len(labels), unseen[at])
                probabilities, likeliest = model.predictor.posteriors(codes)
                tallies[at] = self._add(tallies[at], model, probabilities, likeliest, rows.outcomes)
                if self.parts is not None:
                    part = self.parts.part_of(batch)[slice(None) if rows.kept is None else rows.kept]
                    by_part[at] += self._losses(model, probabilities, rows.outcomes, part, self.parts.count)
                if self.analyst is not None and not at:
                    draws = rows.draws(batch, purpose="analysis")
                    drawn = np.flatnonzero(draws < self.analysed_share)
                    more = self.analyst.tally(codes.take(drawn), rows.outcomes[drawn], draws[drawn])
                    analyses = [DependenceTally.merged([*analyses, more])]
        dependence = analyses[0] if analyses else None
        return [
            Seen.merged(
                [Seen(tally, self._baseline(model, tally), unlabelled, weightless, unknown, some, dependence, losses)]
            )
            for model, tally, some, losses in zip(self.models, tallies, unseen, by_part, strict=True)
        ]

    def _add(
        self, tally: Tally, model: _Model, probabilities: Floats, likeliest: Integers, outcomes: Outcomes
    ) -> Tally:
        if len(model.places) < len(self.classes):
            wide = np.zeros((len(self.classes), len(likeliest)))
            wide[model.places] = probabilities
            probabilities, likeliest = wide, model.places[likeliest].astype(np.int32)
        return tally.add(probabilities, likeliest, outcomes, self.positive)

    def _losses(self, model: _Model, probabilities: Floats, outcomes: Outcomes, part: Integers, parts: int) -> Floats:
        own = np.full(len(self.classes) + 1, len(model.places))
        own[model.places] = np.arange(len(model.places))
        labels, weights = own[outcomes.labels], np.ones(len(part)) if outcomes.weights is None else outcomes.weights
        losses = [np.ones(len(part)), row_losses(probabilities, labels), row_losses(model.prior[:, None], labels)]
        return np.column_stack([np.bincount(part, loss * weights, parts) for loss in losses])

    def _baseline(self, model: _Model, tally: Tally) -> Tally:
        """The tally of giving every row the prior: one row for each class, weighing as much as all of its rows."""
        actual = tally.confusion.sum(axis=1)
        present = np.flatnonzero(actual)
        outcomes = Outcomes(present.astype(np.uint16), actual[present], len(self.classes))
        probabilities = np.repeat(model.prior[:, None], len(present), axis=1)
        majority = np.full(len(present), model.prior.argmax(), np.int32)
        return self._add(Tally.empty(len(self.classes)), model, probabilities, majority, outcomes)

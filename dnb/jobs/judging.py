"""The pass that compares networks' predictions with the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import positions_in
from dnb.counting.batch import Batch
from dnb.counting.jit import Floats, Integers
from dnb.counting.labels import LabelledRows, Outcomes, Target
from dnb.counting.reduction import accumulating
from dnb.data.source import Source
from dnb.engines.engine import Engine
from dnb.jobs.analysis import MOST_ROWS, Analyst, DependenceTally
from dnb.jobs.predict import model_columns
from dnb.jobs.splits import Split
from dnb.jobs.survey import check_target
from dnb.jobs.tally import Tally, row_losses
from dnb.network.network import Network, Predictor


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


class Judge:
    """Tallies several networks on the same rows, over `classes`, which include those of each.

    `analyst` is the first's. With `parts`, the loss is also summed in each of those.
    """

    def __init__(
        self,
        networks: Sequence[Network],
        source: Source,
        target: Target,
        classes: pa.Array,
        positive: int | None,
        analyst: Analyst | None = None,
        parts: Split | None = None,
    ) -> None:
        features = [name for network in networks for name in model_columns(network, source)]
        check_target(source, target)
        self._source, self.columns = source, [*features, *(parts.columns if parts else ()), *target.columns]
        share = min(MOST_ROWS / source.rows, 1)
        cases = [
            _Case(one.predictor, one.prior, positions_in(classes, one.classes, 0), positive, parts, None, share)
            for one in networks
        ]
        cases[0] = replace(cases[0], analyst=analyst)
        self.start = partial(_Hearing, cases, target, classes)

    def run(self, engine: Engine) -> list[Seen]:
        """Make the pass over the whole source."""
        return engine.reduce(self._source.scan(self.columns), accumulating(self.start, merged_each), "Evaluating")


def merged_each(parts: Sequence[list[Seen]]) -> list[Seen]:
    """What was found of each network in all the parts' rows."""
    return [Seen.merged(same) for same in zip(*parts, strict=True)]


@dataclass(frozen=True, eq=False)
class _Case:
    """What a worker needs to judge one network."""

    predictor: Predictor
    prior: Floats
    places: Integers  # of its classes among all
    positive: int | None
    parts: Split | None
    analyst: Analyst | None
    analysed_share: float


class _Hearing:
    def __init__(self, cases: Sequence[_Case], target: Target, classes: pa.Array) -> None:
        self._target, self._classes, self._tallies = target, classes, [_Running(case, len(classes)) for case in cases]
        self._most_rows = min(case.predictor.most_rows for case in cases)
        self._unlabelled = self._weightless = self._unknown = 0

    def add(self, batch: Batch) -> None:
        for part in batch.in_parts(self._most_rows):
            rows = self._target.label(part, self._classes)
            self._unlabelled += rows.unlabelled
            self._weightless += rows.weightless
            self._unknown += int(np.count_nonzero(rows.outcomes.labels == len(self._classes)))
            for running in self._tallies:
                running.add(part, rows)

    def result(self) -> list[Seen]:
        return [running.result(self._unlabelled, self._weightless, self._unknown) for running in self._tallies]


class _Running:
    def __init__(self, case: _Case, class_count: int) -> None:
        self._case, self._class_count = case, class_count
        self._tally, self._unseen = Tally.empty(class_count), Counter[str]()
        self._by_part = np.zeros((case.parts.count if case.parts else 0, 3))
        self._dependence: DependenceTally | None = None

    def add(self, batch: Batch, rows: LabelledRows) -> None:
        case, outcomes = self._case, rows.outcomes
        codes = case.predictor.read(rows.columns, len(outcomes.labels), self._unseen)
        log_odds = case.predictor.log_odds(codes)
        probabilities, decided = case.predictor.decide(log_odds)
        self._tally = self._added(self._tally, probabilities, decided, outcomes)
        if case.parts is not None:
            part = case.parts.part_of(batch)[slice(None) if rows.kept is None else rows.kept]
            self._by_part += self._losses(probabilities, outcomes, part)
        if case.analyst is not None:
            draws = rows.draws(batch, purpose="analysis")
            drawn = np.flatnonzero(draws < case.analysed_share)
            more = case.analyst.tally(codes.take(drawn), log_odds[drawn], outcomes[drawn], draws[drawn])
            self._dependence = DependenceTally.merged([*filter(None, [self._dependence]), more])

    def result(self, unlabelled: int, weightless: int, unknown: int) -> Seen:
        tallies = Tally.merged([self._tally]), Tally.merged([self._baseline()])
        return Seen(*tallies, unlabelled, weightless, unknown, self._unseen, self._dependence, self._by_part)

    def _added(self, tally: Tally, probabilities: Floats, decided: Integers, outcomes: Outcomes) -> Tally:
        if len(places := self._case.places) < self._class_count:
            wide = np.zeros((self._class_count, len(decided)))
            wide[places] = probabilities
            probabilities, decided = wide, places[decided].astype(np.int32)
        return tally.add(probabilities, decided, outcomes, self._case.positive)

    def _losses(self, probabilities: Floats, outcomes: Outcomes, part: Integers) -> Floats:
        places, prior = self._case.places, self._case.prior
        own = np.full(self._class_count + 1, len(places))
        own[places] = np.arange(len(places))
        labels, weights = own[outcomes.labels], np.ones(len(part)) if outcomes.weights is None else outcomes.weights
        losses = [np.ones(len(part)), row_losses(probabilities, labels), row_losses(prior[:, None], labels)]
        return np.column_stack([np.bincount(part, loss * weights, len(self._by_part)) for loss in losses])

    def _baseline(self) -> Tally:
        """The tally of giving every row the prior: one row for each class, weighing as much as all of its rows."""
        prior, actual = self._case.prior, self._tally.confusion.sum(axis=1)
        present = np.flatnonzero(actual)
        outcomes = Outcomes(present.astype(np.uint16), actual[present], self._class_count)
        probabilities = np.repeat(prior[:, None], len(present), axis=1)
        majority = np.full(len(present), prior.argmax(), np.int32)
        return self._added(Tally.empty(self._class_count), probabilities, majority, outcomes)

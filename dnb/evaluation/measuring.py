"""A worker's part of an evaluation: it scores batches, and adds up what it finds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dnb.counting.labels import LabelledRows, Outcomes, Target
from dnb.counting.views import Codes
from dnb.dataset.arrays import positions_in
from dnb.dataset.batch import Batch
from dnb.evaluation.diagnosis import Diagnosis, DiagnosisSums
from dnb.evaluation.metrics import MetricSums, row_losses
from dnb.evaluation.segments import Segmenter, Segments
from dnb.evaluation.splits import Split
from dnb.jit import Floats, Integers
from dnb.model.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Measurements:
    """What evaluation found of one model in some rows."""

    sums: MetricSums
    baseline: MetricSums
    rows: Counter[str]  # that are unlabelled, weightless, or of an unknown class
    unseen: Counter[str]
    by_part: Floats  # (part; weight, log loss, the prior's log loss)
    diagnosis: DiagnosisSums | None = None
    segments: "Segments[Measurements] | None" = None

    @classmethod
    def merged(cls, parts: Sequence["Measurements"]) -> "Measurements":
        """The measurements of all the parts' rows."""
        diagnosed = [part.diagnosis for part in parts if part.diagnosis is not None]
        segmented = [part.segments for part in parts if part.segments is not None]
        return cls(
            MetricSums.merged([part.sums for part in parts]),
            MetricSums.merged([part.baseline for part in parts]),
            sum((part.rows for part in parts), Counter[str]()),
            sum((part.unseen for part in parts), Counter[str]()),
            np.sum([part.by_part for part in parts], axis=0),
            DiagnosisSums.merged(diagnosed) if diagnosed else None,
            Segments.merged(segmented) if segmented else None,
        )


@dataclass(eq=False)
class Measuring:
    """Measures one model. `Evaluator` says what against."""

    predictor: Predictor
    prior: Floats
    unseen_codes: Mapping[str, int]  # by feature, in the model's order
    diagnosis: Diagnosis | None
    target: Target
    classes: pa.Array
    positive: int | None
    parts: Split | None
    by: Segmenter | None

    def __post_init__(self) -> None:
        self._places = positions_in(self.classes, self.predictor.classes, 0)
        self._whole = self._nothing()
        self._diagnosed: DiagnosisSums | None = None
        self._by_part = np.zeros((self.parts.count if self.parts else 0, 3))
        self._segments = Segments(self.by, Measurements.merged) if self.by else None

    def add(self, whole: Batch) -> None:
        """Take in more rows."""
        for batch in whole.in_parts(self.predictor.most_rows):
            rows, unseen = self.target.label(batch, self.classes), Counter[str]()
            codes = self.predictor.encode(rows.columns, len(rows.outcomes.labels), unseen)
            log_odds = self.predictor.log_odds(codes)
            probabilities, decided = self.predictor.decide(log_odds)
            left_out = Counter(unlabelled=rows.unlabelled, weightless=rows.weightless)
            self._whole = self._plus(self._whole, probabilities, decided, rows.outcomes, left_out, unseen)
            if self.parts is not None:
                self._by_part += self._losses(probabilities, rows.outcomes, _kept(self.parts.part_of(batch), rows))
            if self._segments is not None:
                is_unseen = self._unseen_cells(codes, unseen)
                self._segments = self._segmented(self._segments, batch, rows, probabilities, decided, is_unseen)
            if self.diagnosis is not None:
                more = self.diagnosis.sums(codes, log_odds, rows.outcomes, rows.draws(batch, purpose="analysis"))
                self._diagnosed = DiagnosisSums.merged([self._diagnosed, more] if self._diagnosed else [more])

    def result(self) -> Measurements:
        """The measurements of the rows so far."""
        if (segments := self._segments) is not None:
            segments = replace(segments, cells={cell: self._finished(one) for cell, one in segments.cells.items()})
        return replace(self._finished(self._whole), by_part=self._by_part, diagnosis=self._diagnosed, segments=segments)

    def _nothing(self) -> Measurements:
        sums = MetricSums.empty(len(self.classes), weighted=self.target.weight is not None)
        baseline = MetricSums.empty(len(self.classes), weighted=True)
        return Measurements(sums, baseline, Counter(), Counter(), np.zeros((0, 3)))

    def _plus(
        self,
        so_far: Measurements,
        probabilities: Floats,
        decided: Integers,
        outcomes: Outcomes,
        left_out: Counter[str],
        unseen: Counter[str],
    ) -> Measurements:
        rows = so_far.rows + left_out + Counter(unknown=int(np.count_nonzero(outcomes.labels == len(self.classes))))
        sums = self._added(so_far.sums, probabilities, decided, outcomes)
        return replace(so_far, sums=sums, rows=rows, unseen=so_far.unseen + unseen)

    def _unseen_cells(self, codes: Codes, unseen: Counter[str]) -> dict[str, np.ndarray]:
        """For each feature that has any `unseen` values, which rows those are in."""
        features = enumerate(self.unseen_codes.items())
        return {name: codes.matrix[at] == code for at, (name, code) in features if unseen[name]}

    def _segmented(
        self,
        segments: Segments[Measurements],
        batch: Batch,
        rows: LabelledRows,
        probabilities: Floats,
        decided: Integers,
        is_unseen: Mapping[str, np.ndarray],
    ) -> Segments[Measurements]:
        """The segments, with a batch's rows added to each."""
        level, cells, places = segments.by.cells_of(batch, segments.level)
        segments = segments.with_room_for(level, cells)
        sifted = self._sifted(places, batch, rows)
        offered, labelled, counted = (np.bincount(some, minlength=len(cells)) for some in sifted)
        by_cell = np.split(np.argsort(sifted[-1], kind="stable"), np.cumsum(counted))
        found = dict(segments.cells)
        for at in np.flatnonzero(offered).tolist():
            own, cell = by_cell[at], segments.home_of(cells[at])
            left_out = Counter(unlabelled=int(offered[at] - labelled[at]), weightless=int(labelled[at] - counted[at]))
            unseen = Counter({name: int(np.count_nonzero(some[own])) for name, some in is_unseen.items()})
            so_far, chances = found.get(cell) or self._nothing(), probabilities.take(own, axis=1)
            found[cell] = self._plus(so_far, chances, decided[own], rows.outcomes[own], left_out, unseen)
        return replace(segments, cells=found)

    def _sifted(self, by_row: Integers, batch: Batch, rows: LabelledRows) -> tuple[Integers, Integers, Integers]:
        """The entries for a batch's selected rows, for those of them with a label, and for those with a weight too."""
        labelled = Target(self.target.name).label(batch, self.classes) if rows.weightless else rows
        selected = by_row if batch.selected is None else by_row[batch.selected]
        return selected, _kept(by_row, labelled), _kept(by_row, rows)

    def _finished(self, found: Measurements) -> Measurements:
        sums, baseline = MetricSums.merged([found.sums]), MetricSums.merged([self._baseline(found.sums)])
        return replace(found, sums=sums, baseline=baseline)

    def _added(self, sums: MetricSums, probabilities: Floats, decided: Integers, outcomes: Outcomes) -> MetricSums:
        """The sums with more rows. A class that the model lacks, as a fold's may, has the probability 0."""
        if len(self._places) < len(self.classes):
            wide = np.zeros((len(self.classes), len(decided)))
            wide[self._places] = probabilities
            probabilities, decided = wide, self._places[decided].astype(np.int32)
        return sums.add(probabilities, decided, outcomes, self.positive)

    def _losses(self, probabilities: Floats, outcomes: Outcomes, part: Integers) -> Floats:
        """By part: the rows' weight, their loss and the prior's."""
        own = np.full(len(self.classes) + 1, len(self._places))
        own[self._places] = np.arange(len(self._places))
        labels, weights = own[outcomes.labels], np.ones(len(part)) if outcomes.weights is None else outcomes.weights
        losses = [np.ones(len(part)), row_losses(probabilities, labels), row_losses(self.prior[:, None], labels)]
        return np.column_stack([np.bincount(part, loss * weights, len(self._by_part)) for loss in losses])

    def _baseline(self, sums: MetricSums) -> MetricSums:
        """The sums from giving every row the prior: one row for each class, weighing as much as all of its rows."""
        present = np.flatnonzero(actual := sums.confusion.sum(axis=1))
        outcomes = Outcomes(present.astype(np.uint16), actual[present], len(self.classes))
        probabilities = np.repeat(self.prior[:, None], len(present), axis=1)
        majority = np.full(len(present), self.prior.argmax(), np.int32)
        return self._added(self._nothing().baseline, probabilities, majority, outcomes)


def _kept(by_row: Integers, rows: LabelledRows) -> Integers:
    """The entries for the rows that count, from one for each row of their batch."""
    return by_row if rows.kept is None else by_row[rows.kept]

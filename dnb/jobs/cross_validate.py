"""Cross-validation of one or more structures, on the same folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Generic

from dnb.counting.batch import Batch
from dnb.counting.census import RunningCensus, take_census
from dnb.counting.labels import Target
from dnb.counting.reduction import Accumulator, Partial, Reduction, accumulating
from dnb.data.source import Source
from dnb.data.subset import Subset, selecting
from dnb.engines.engine import Engine
from dnb.errors import DnbError
from dnb.jobs.evaluate import evaluation
from dnb.jobs.judging import Judge, Seen, merged_each
from dnb.jobs.metrics import Figures
from dnb.jobs.options import TrainOptions
from dnb.jobs.splits import ByHash, ByTime, Parts, Split, labelled_times
from dnb.jobs.survey import check_classes, choose_counters, positive_class, survey
from dnb.jobs.train import Trainer
from dnb.network.cuts import even_cuts

MAX_FOLDS = 100
_FOLDS_AT_ONCE = 5  # whose models are in memory together


def cross_validate(
    source: Source, candidates: Sequence[TrainOptions], folds: int, engine: Engine
) -> dict[str, Figures]:
    """Evaluate each candidate's structure on rows that it was not trained on. They differ in nothing else.

    One pass takes the census of every fold, and one evaluates every structure on several folds. In a fold, `tan`
    and `kdb` share their pair counts.
    """
    if not (isinstance(folds, Integral) and 2 <= folds <= MAX_FOLDS):
        raise DnbError(f"The number of folds is a whole number from 2 to {MAX_FOLDS}, not {folds!r}.")
    options = candidates[0]
    target, (counters, _) = Target(options.target, options.sample_weight), choose_counters(source, options)
    split, how = _split(source, options, folds, engine)
    combine = take_census(target, counters).combine
    counting = _by_part(split, dict.fromkeys(range(split.count), partial(RunningCensus, target, counters)), combine)
    parts = engine.reduce(source.scan([*counters, *target.columns, *split.columns]), counting, "Counting values")
    whole = combine(list(parts.values()))
    check_classes(whole, options, source.name)
    positive = positive_class(whole, options.positive)

    def judge(held_out: int) -> Judge:
        used = range(held_out) if isinstance(split, ByTime) else set(range(split.count)) - {held_out}
        counted = combine([parts[part] for part in used])
        if len(counted.classes) < 2:
            raise DnbError(
                f"A fold of {source.name} leaves under two classes to train on. Use fewer folds or more rows."
            )
        training = Subset(source, Parts(split, used), source.name)
        # The whole has passed the checks on the target, which a fold of it might not.
        has_positive = positive is not None and len(counted.classes) == len(whole.classes)
        named = whole.classes[positive].as_py() if has_positive else None
        lenient = replace(options, positive=named, categorical=(*options.categorical, options.target))
        trainer = Trainer(survey(training, lenient, engine, counted), training, engine)
        return Judge([trainer.train(candidate) for candidate in candidates], source, target, whole.classes, positive)

    seen: list[list[Seen]] = []
    for first in range(isinstance(split, ByTime), split.count, _FOLDS_AT_ONCE):
        judges = {fold: judge(fold) for fold in range(split.count)[first : first + _FOLDS_AT_ONCE]}
        scan = source.scan([*(name for one in judges.values() for name in one.columns), *split.columns])
        judging = _by_part(split, {fold: one.start for fold, one in judges.items()}, merged_each)
        seen += engine.reduce(scan, judging, "Evaluating").values()

    results = {}
    for candidate, by_fold in zip(candidates, zip(*seen, strict=True), strict=True):
        losses = [fold.tally.log_loss / fold.tally.confusion.sum() for fold in by_fold if fold.tally.rows]
        merged = replace(Seen.merged(by_fold), unlabelled=whole.unlabelled, weightless=whole.weightless)
        extra = {"absent": source.absent(counters), "fold_log_loss": [float(loss) for loss in losses]}
        results[candidate.structure] = evaluation(merged, whole.classes, positive, f"{how} of {source.name}", extra)
    return results


def _split(source: Source, options: TrainOptions, folds: int, engine: Engine) -> tuple[Split, str]:
    if options.time is None:
        by = "at random" if options.key is None else f"by {options.key!r}"
        return ByHash(folds, options.key), f"{folds} folds, split {by},"
    times = labelled_times(source, Target(options.target), options.time, engine)
    starts = times.low[even_cuts(times, folds + 1)]
    if not len(starts):
        raise DnbError(f"Column {options.time!r} has too few values to hold some out. Leave out --time.")
    return ByTime(options.time, starts), f"{len(starts)} periods of {options.time!r}, each predicted from those before,"


def _by_part(
    split: Split,
    starts: Mapping[int, Callable[[], Accumulator[Partial]]],
    combine: Callable[[Sequence[Partial]], Partial],
) -> Reduction[dict[int, Partial], dict[int, Partial]]:
    """One pass that gives each of some parts of a split to an accumulator of its own."""
    return accumulating(partial(_Dealer, split, starts), partial(_combined_by_part, combine))


class _Dealer(Generic[Partial]):
    def __init__(self, split: Split, starts: Mapping[int, Callable[[], Accumulator[Partial]]]) -> None:
        self._split, self._hands = split, {part: start() for part, start in starts.items()}

    def add(self, batch: Batch) -> None:
        parts = self._split.part_of(batch)
        for part, hand in self._hands.items():
            hand.add(selecting(batch, parts == part))

    def result(self) -> dict[int, Partial]:
        return {part: hand.result() for part, hand in self._hands.items()}


def _combined_by_part(
    combine: Callable[[Sequence[Partial]], Partial], partials: Sequence[dict[int, Partial]]
) -> dict[int, Partial]:
    return {part: combine([one[part] for one in partials]) for part in partials[0]}

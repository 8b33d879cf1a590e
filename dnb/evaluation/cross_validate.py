"""Cross-validation of one or more structures, on the same folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Generic

from dnb.counting.column_stats import ColumnStatsCounter, count_columns
from dnb.counting.labels import Target
from dnb.dataset.batch import Batch
from dnb.dataset.engine import Engine
from dnb.dataset.reduction import Accumulator, Partial, Reduction, accumulating
from dnb.dataset.source import Source
from dnb.dataset.subset import Subset, selecting
from dnb.errors import DnbError, option
from dnb.evaluation.evaluate import figures_of
from dnb.evaluation.evaluator import Evaluator, Measurements, merged_each
from dnb.evaluation.metrics import Figures
from dnb.evaluation.splits import ByHash, ByTime, Parts, Split, labelled_times
from dnb.learn.cuts import even_cuts
from dnb.learn.inputs import choose_counters
from dnb.learn.target import check_classes, positive_class
from dnb.learn.train import Trainer
from dnb.options import TrainOptions

_FOLDS_AT_ONCE = 5  # whose models are in memory together


def cross_validate_models(
    source: Source, candidates: Sequence[TrainOptions], folds: int, engine: Engine
) -> dict[str, Figures]:
    """Evaluate each candidate's structure on rows that it was not trained on. They differ in nothing else.

    One pass counts the columns of every fold, and one evaluates every structure on several folds. In a fold, `tan`
    and `kdb` share their pair counts.
    """
    options = candidates[0]
    target, (counters, _) = Target(options.target, options.sample_weight), choose_counters(source, options)
    split, how = _split(source, options, folds, engine)
    combine, columns = count_columns(target, counters).combine, [input_.column for input_ in counters]
    counting = _by_part(
        split, dict.fromkeys(range(split.count), partial(ColumnStatsCounter, target, counters)), combine
    )
    parts = engine.reduce(source.scan([*columns, *target.columns, *split.columns]), counting, "Counting values")
    whole = combine(list(parts.values())).classes
    check_classes(whole, options, source.name)
    positive = positive_class(whole, options.positive)

    def evaluator(held_out: int) -> Evaluator:
        used = range(held_out) if isinstance(split, ByTime) else set(range(split.count)) - {held_out}
        stats = combine([parts[part] for part in used])
        if len(stats.classes.labels) < 2:
            raise DnbError(
                f"A fold of {source.name} leaves under two classes to train on. Use fewer folds or more rows."
            )
        # The whole has passed the checks on the target, which a fold of it might not.
        has_positive = positive is not None and len(stats.classes.labels) == len(whole.labels)
        named = whole.labels[positive].as_py() if has_positive else None
        lenient = replace(options, positive=named, categorical=(*options.categorical, options.target))
        trainer = Trainer(Subset(source, Parts(split, used), source.name), lenient, engine, stats)
        return Evaluator([trainer.train(candidate) for candidate in candidates], source, target, whole.labels, positive)

    measured: list[list[Measurements]] = []
    for first in range(isinstance(split, ByTime), split.count, _FOLDS_AT_ONCE):
        evaluators = {fold: evaluator(fold) for fold in range(split.count)[first : first + _FOLDS_AT_ONCE]}
        scan = source.scan([*(name for one in evaluators.values() for name in one.columns), *split.columns])
        evaluating = _by_part(split, {fold: one.start for fold, one in evaluators.items()}, merged_each)
        measured += engine.reduce(scan, evaluating, "Evaluating").values()

    results = {}
    for candidate, by_fold in zip(candidates, zip(*measured, strict=True), strict=True):
        losses = [fold.sums.log_loss / fold.sums.confusion.sum() for fold in by_fold if fold.sums.rows]
        merged = replace(Measurements.merged(by_fold), unlabelled=whole.unlabelled, weightless=whole.weightless)
        extra = {"absent": source.absent(columns), "fold_log_loss": [float(loss) for loss in losses]}
        results[candidate.structure] = figures_of(merged, whole.labels, positive, f"{how} of {source.name}") | extra
    return results


def _split(source: Source, options: TrainOptions, folds: int, engine: Engine) -> tuple[Split, str]:
    if options.time is None:
        by = "at random" if options.key is None else f"by {options.key!r}"
        return ByHash(folds, options.key), f"{folds} folds, split {by},"
    times = labelled_times(source, Target(options.target), options.time, engine)
    starts = times.low[even_cuts(times, folds + 1)]
    if not len(starts):
        raise DnbError(f"Column {options.time!r} has too few values to hold some out. Leave out {option('time')}.")
    return ByTime(options.time, starts), f"{len(starts)} periods of {options.time!r}, each predicted from those before,"


def _by_part(
    split: Split,
    starts: Mapping[int, Callable[[], Accumulator[Partial]]],
    combine: Callable[[Sequence[Partial]], Partial],
) -> Reduction[dict[int, Partial], dict[int, Partial]]:
    """One pass that gives each of some parts of a split to an accumulator of its own."""
    return accumulating(partial(_ByPart, split, starts), partial(_combined_by_part, combine))


class _ByPart(Generic[Partial]):
    def __init__(self, split: Split, starts: Mapping[int, Callable[[], Accumulator[Partial]]]) -> None:
        self._split, self._accumulators = split, {part: start() for part, start in starts.items()}

    def add(self, batch: Batch) -> None:
        parts = self._split.part_of(batch)
        for part, accumulator in self._accumulators.items():
            accumulator.add(selecting(batch, parts == part))

    def result(self) -> dict[int, Partial]:
        return {part: accumulator.result() for part, accumulator in self._accumulators.items()}


def _combined_by_part(
    combine: Callable[[Sequence[Partial]], Partial], partials: Sequence[dict[int, Partial]]
) -> dict[int, Partial]:
    return {part: combine([one[part] for one in partials]) for part in partials[0]}

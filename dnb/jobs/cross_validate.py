"""Cross-validation of one or more structures, on the same folds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from dnb.counting.batch import Batch
from dnb.counting.census import Census, take_census
from dnb.counting.labels import Target
from dnb.counting.reduction import Engine, Reduction, unchanged
from dnb.data.source import Source
from dnb.data.subset import Subset, selecting
from dnb.errors import DnbError
from dnb.jobs.evaluate import Evaluation, Seen, evaluation, judge
from dnb.jobs.options import TrainOptions
from dnb.jobs.splits import ByHash, ByTime, Parts, Split, labelled_times
from dnb.jobs.survey import check_classes, choose_counters, positive_class, survey
from dnb.jobs.train import Trainer
from dnb.network.cuts import even_cuts

MAX_FOLDS = 100


def cross_validate(
    source: Source, candidates: Sequence[TrainOptions], folds: int, engine: Engine
) -> dict[str, Evaluation]:
    """Evaluate each candidate's structure on rows that it was not trained on. They differ in nothing else.

    One pass takes the census of every fold. In a fold, `tan` and `kdb` share their pair counts, and one pass
    evaluates all the structures.
    """
    if not (isinstance(folds, Integral) and 2 <= folds <= MAX_FOLDS):
        raise DnbError(f"The number of folds is a whole number from 2 to {MAX_FOLDS}, not {folds!r}.")
    options = candidates[0]
    target, (counters, _) = Target(options.target, options.sample_weight), choose_counters(source, options)
    split, how = _split(source, options, folds, engine)
    census = take_census(target, counters)
    by_part = _ByPart(census, split)
    scan = source.scan([*counters, *target.columns, *split.columns])
    parts = engine.reduce(scan, Reduction(by_part.fold, by_part.combine, unchanged), "Counting values")
    whole = census.combine(parts)
    check_classes(whole, options, source.name)
    positive = positive_class(whole, options.positive)

    seen: list[list[Seen]] = []
    for held_out in range(isinstance(split, ByTime), split.count):
        used = range(held_out) if isinstance(split, ByTime) else set(range(split.count)) - {held_out}
        counted = census.combine([parts[part] for part in used])
        if len(counted.classes) < 2:
            raise DnbError(
                f"A fold of {source.name} leaves under two classes to train on. Use fewer folds or more rows."
            )
        training = Subset(source, Parts(split, used), source.name)
        # The whole has passed the checks on the target, which a fold of it might not.
        named = (
            None if positive is None or len(counted.classes) < len(whole.classes) else whole.classes[positive].as_py()
        )
        lenient = replace(options, positive=named, categorical=(*options.categorical, options.target))
        trainer = Trainer(survey(training, lenient, engine, counted), training, engine)
        networks = [trainer.train(candidate) for candidate in candidates]
        testing = Subset(source, Parts(split, [held_out]), source.name)
        seen.append(judge(networks, testing, target, engine, whole.classes, positive))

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


@dataclass(frozen=True)
class _ByPart:
    """A census of each part of a split, in one pass."""

    census: Reduction[Census, Census]
    split: Split

    def fold(self, batches: Iterable[Batch]) -> list[Census]:
        so_far = [self.census.fold([])] * self.split.count
        for batch in batches:
            parts = self.split.part_of(batch)
            more = [self.census.fold([selecting(batch, parts == part)]) for part in range(self.split.count)]
            so_far = self.combine([so_far, more])
        return so_far

    def combine(self, partials: Sequence[list[Census]]) -> list[Census]:
        return [self.census.combine(same) for same in zip(*partials, strict=True)]

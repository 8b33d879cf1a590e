"""Cross-validation of one or more structures, on the same folds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from dnb.counting.column_stats import ColumnStats, ColumnStatsCounter, Counters, count_columns
from dnb.counting.labels import Target
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Engine, accumulating_each
from dnb.dataset.source import Source, Subset, mapped
from dnb.errors import DnbError, option
from dnb.evaluation.evaluator import Evaluator, figures_of
from dnb.evaluation.measuring import Measurements
from dnb.evaluation.metrics import Figures
from dnb.evaluation.segments import Segmenter, segmenter_for
from dnb.evaluation.splits import Split, labelled_times
from dnb.learn.cuts import even_cuts
from dnb.learn.inputs import choose_counters
from dnb.learn.related.relations import Relations, find_relations
from dnb.learn.target import check_classes, positive_class
from dnb.learn.train import Trainer
from dnb.model.fitted import FittedModel
from dnb.options import TrainOptions

_FOLDS_AT_ONCE = 5  # whose models are in memory together
_ENTITY_PARTS = 5  # where the same entities come back in every period


def cross_validate_models(
    source: Source, candidates: Sequence[TrainOptions], folds: int, by: str | None, engine: Engine
) -> dict[str, Figures]:
    """Evaluate each candidate's structure on rows that it was not trained on. They differ in nothing else.

    One pass counts the columns of every fold, and one evaluates every structure on several folds. In a fold, `tan`
    and `kdb` share their pair counts.
    """
    options = candidates[0]
    target, (counters, _) = Target(options.target, options.sample_weight), choose_counters(source, options)
    segmenter = None if by is None else partial(segmenter_for, source, by, options.time, options.categorical)
    loosest = segmenter(2) if segmenter else None  # The classes are not yet counted, and more would leave less room.
    split, plan, how = _plan(source, find_relations(source, list(counters), options, engine), options, folds, engine)
    combine, columns = count_columns(target, counters).combine, [input_.column for input_ in counters]
    parts = _counts_by_part(source, target, counters, split, loosest, engine)
    whole = combine(parts).classes
    check_classes(whole, options, source.name)
    positive = positive_class(whole, options.positive)
    segments = segmenter(len(whole.labels)) if segmenter else None
    evaluator = Evaluator(source, target, whole.labels, positive, by=segments)

    def trained(held_out: int) -> dict[tuple[int, str], FittedModel]:
        stats = combine([parts[part] for part in plan[held_out]])
        if len(stats.classes.labels) < 2:
            raise DnbError(f"A fold of {source.name} leaves under two classes to train on. Use fewer folds.")
        # The whole has passed the checks on the target, which a fold of it might not.
        has_positive = positive is not None and len(stats.classes.labels) == len(whole.labels)
        named = whole.labels[positive].as_py() if has_positive else None
        lenient = replace(options, positive=named, categorical=(*options.categorical, options.target))
        trainer = Trainer(Subset(source, split.rows_in(plan[held_out]), source.name), lenient, engine, stats)
        return {(held_out, candidate.structure): trainer.train(candidate) for candidate in candidates}

    measured: dict[tuple[int, str], Measurements] = {}
    for first in range(0, len(plan), _FOLDS_AT_ONCE):
        some = list(plan)[first : first + _FOLDS_AT_ONCE]
        models = {key: model for fold in some for key, model in trained(fold).items()}
        scan = source.scan([*evaluator.columns(list(models.values())), *split.columns])
        starts = {key: evaluator.starter(model) for key, model in models.items()}
        measuring = accumulating_each(starts, Measurements.merged, partial(_folds, split, starts))
        measured |= engine.reduce(scan, measuring, "Evaluating")

    results, left_out = {}, Counter(unlabelled=whole.unlabelled, weightless=whole.weightless)
    for structure in (candidate.structure for candidate in candidates):
        by_fold = [found for key, found in measured.items() if key[1] == structure]
        losses = [float(fold.sums.log_loss / fold.sums.confusion.sum()) for fold in by_fold if fold.sums.rows]
        merged = replace(Measurements.merged(by_fold), rows=left_out)
        extra = {"absent": source.absent(columns), "fold_log_loss": losses}
        results[structure] = figures_of(merged, whole.labels, positive, f"{how} of {source.name}") | extra
    return results


def _counts_by_part(
    source: Source, target: Target, counters: Counters, split: Split, by: Segmenter | None, engine: Engine
) -> list[ColumnStats]:
    """Count the columns of every part in one pass, which also refuses too many segments before any training."""
    columns = [*(input_.column for input_ in counters), *target.columns, *split.columns]
    scan = source.scan(columns) if by is None else mapped(source.scan([*columns, by.input.column]), by.checked)
    starts = {(part, ""): partial(ColumnStatsCounter, target, counters) for part in range(split.count)}
    counting = accumulating_each(starts, count_columns(target, counters).combine, partial(_folds, split, starts))
    return list(engine.reduce(scan, counting, "Counting values").values())


def _plan(
    source: Source, relations: Relations, options: TrainOptions, folds: int, engine: Engine
) -> tuple[Split, dict[int, list[int]], str]:
    """A split; for each part that is held out, the parts to train on, which are unrelated to it; and a description."""
    key, content = relations.split_by(options.key)
    if options.time is None:
        by = "at random" if key is None else f"by {key.name!r}"
        plan = {fold: [other for other in range(folds) if other != fold] for fold in range(folds)}
        return Split.by_hash(folds, key, content), plan, f"{folds} folds, split {by},"
    times = labelled_times(source, Target(options.target), options.time, engine)
    starts = times.low[even_cuts(times.counts[:, 0], folds + 1)]
    if not len(starts):
        raise DnbError(f"Column {options.time!r} has too few values to hold some out. Leave out {option('time')}.")
    split, later = Split.by_time(options.time, starts), range(1, len(starts) + 1)
    how = f"{len(starts)} periods of {options.time!r}, each predicted from those before"
    if not relations.recurring:
        return split, {period: list(range(period)) for period in later}, f"{how},"
    each = _ENTITY_PARTS
    plan = {
        period * each + period % each: [part for part in range(period * each) if part % each != period % each]
        for period in later
    }
    others = f"other values of {key.name!r}" if key else "other rows than its copies"
    return split * Split.by_hash(each, key, content), plan, f"{how} and from {others},"


def _folds(split: Split, keys: Iterable[tuple[int, str]], batch: Batch) -> dict[tuple[int, str], Batch]:
    """For each key that starts with a part, the batch with just that part's rows selected."""
    parts = split.part_of(batch)
    return {key: batch.selecting(parts == key[0]) for key in keys}

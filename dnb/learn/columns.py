"""The start of all training: from each column's statistics to its coding and its counts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow.compute as pc

from dnb.counting.column_stats import ColumnCounter, ColumnStats, Counters, Summary, count_columns
from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Target
from dnb.counting.values import Candidates, ValueCounter, ValueCounts
from dnb.counting.words import WordCounter, looks_like_prose
from dnb.dataset.inputs import Input
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.errors import option, spelled
from dnb.jit import Floats
from dnb.learn.cuts import thresholds
from dnb.model.encoders import Bins, Coding, Vocabulary, WordVocabulary
from dnb.options import DEFAULT_MAX_VALUES, TrainOptions
from dnb.progress import logger

_CROWDED_SHARE = 1 / 64
_CROWDED_BUCKETS = 16  # Where there are few buckets, a crowded one holds as much as this many should.
_MOST_RECOUNTS = 3


class CodedColumn(NamedTuple):
    """A column's coding, and its counts (code, class), the last code for missing cells."""

    coding: Coding
    counts: Floats

    @classmethod
    def of_values(cls, seen: ValueCounts, pool_up_to: float | None) -> "CodedColumn":
        """A categorical column. With `pool_up_to`, values of no more than that weight share a code."""
        order = pc.sort_indices(seen.values).to_numpy()
        pool = []
        if pool_up_to is not None:
            frequent = seen.counts[order].sum(axis=1) > pool_up_to
            pool = [seen.pooled + seen.counts[order[~frequent]].sum(axis=0)]
            order = order[frequent]
        counts = np.vstack([seen.counts[order], *pool, seen.missing])
        return cls(Vocabulary(seen.values.take(order), bool(pool)), counts)

    @classmethod
    def of_words(cls, seen: ValueCounts, drop_up_to: float, pairs: bool) -> "CodedColumn":
        """A text, of the words that weigh more than `drop_up_to`."""
        order = pc.sort_indices(seen.values).to_numpy()
        order = order[seen.counts[order].sum(axis=1) > drop_up_to]
        counts = np.vstack([seen.counts[order], np.zeros_like(seen.missing)])
        return cls(WordVocabulary(seen.values.take(order), pairs), counts)

    @classmethod
    def of_numbers(cls, seen: Histogram, cuts: list[int]) -> "CodedColumn":
        """A numeric column, cut at some positions of its histogram."""
        return cls(Bins(thresholds(seen, cuts)), np.vstack([np.add.reduceat(seen.counts, [0, *cuts]), seen.missing]))


def summarise_columns(
    source: Source, counters: Counters, stats: ColumnStats, options: TrainOptions, engine: Engine
) -> dict[Input, CodedColumn | Histogram]:
    """Each input that has values: coded, or as a histogram still to be cut. Any that needs it is counted again."""
    summaries, max_values = dict(stats.columns), options.max_values or DEFAULT_MAX_VALUES
    _point_out_prose(summaries, counters, options)
    pooled = {input_ for input_, summary in summaries.items() if isinstance(summary, Candidates)}

    def crowded(input_: Input, seen: Histogram) -> np.ndarray:
        cap = cast(HistogramCounter, counters[input_]).cap_for(len(seen.missing))
        return seen.crowded(max(_CROWDED_SHARE, _CROWDED_BUCKETS / cap))

    for _ in range(_MOST_RECOUNTS):
        again: dict[Input, ColumnCounter] = {}
        for input_, summary in summaries.items():
            if isinstance(summary, Candidates) and len(suspects := summary.suspects(max_values)):
                again[input_] = replace(cast(ValueCounter, counters[input_]), listed=suspects)
            elif isinstance(summary, Candidates):
                summaries[input_] = summary.all_pooled()
            elif isinstance(summary, Histogram) and (buckets := crowded(input_, summary)).any():
                within = summary.low[buckets], summary.high[buckets]
                again[input_] = replace(cast(HistogramCounter, counters[input_]), within=within)
        if not again:
            break
        for input_, finer in column_stats(source, again, options, engine, "Recounting crowded columns").columns.items():
            if isinstance(coarse := summaries[input_], Histogram) and isinstance(finer, Histogram):
                finer = coarse.refined(crowded(input_, coarse), finer)
            summaries[input_] = finer

    def coded(input_: Input, summary: ValueCounts | Histogram) -> CodedColumn | Histogram:
        if isinstance(summary, Histogram):
            return summary
        if isinstance(counter := counters[input_], WordCounter):
            words = summary.counts.sum() + summary.pooled.sum()
            return CodedColumn.of_words(summary, words / max_values if input_ in pooled else 0, counter.pairs)
        return CodedColumn.of_values(summary, stats.classes.weights.sum() / max_values if input_ in pooled else None)

    exact = cast(dict[Input, ValueCounts | Histogram], summaries)
    return {one: coded(one, summary) for one, summary in exact.items() if len(summary.counts) or one in pooled}


def column_stats(source: Source, counters: Counters, options: TrainOptions, engine: Engine, title: str) -> ColumnStats:
    """Count some inputs in one pass."""
    target = Target(options.target, options.sample_weight)
    scan = source.scan([*(input_.column for input_ in counters), *target.columns])
    return engine.reduce(scan, count_columns(target, counters), title)


def _point_out_prose(summaries: Mapping[Input, Summary], counters: Counters, options: TrainOptions) -> None:
    for input_, summary in summaries.items():
        values = summary.examples if isinstance(summary, Candidates) else getattr(summary, "values", None)
        if (
            type(counters[input_]) is ValueCounter
            and input_.name not in options.categorical
            and looks_like_prose(values)
        ):
            advice = spelled(f"Add {option('text', input_.name)} for its words.")
            logger.warning("Column %r looks like prose, but each whole text is a category. %s", input_.name, advice)

"""The start of all training: which columns to use, the classes, and what each column holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import numbers
from dnb.counting.census import Census, Counter, Summary, take_census
from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Target
from dnb.counting.values import Candidates, ValueCounter, ValueCounts
from dnb.counting.words import WordCounter, looks_like_prose
from dnb.data.dates import parts_of
from dnb.data.source import Source
from dnb.data.types import Kind, kind_of
from dnb.engines.engine import Engine
from dnb.engines.progress import logger
from dnb.errors import DnbError
from dnb.jobs.options import TrainOptions, flag
from dnb.network.columns import Column
from dnb.network.decision import class_index
from dnb.network.network import TrainingFacts

MAX_COLUMNS = 10_000

_WAYS = {
    "numeric": (Kind.EMPTY, Kind.TEXT, Kind.BOOLEAN, Kind.NUMBER),
    "categorical": (Kind.EMPTY, Kind.TEXT, Kind.BOOLEAN, Kind.NUMBER, Kind.TIME),
    "text": (Kind.EMPTY, Kind.TEXT, Kind.WORDS),
}
_USUAL = {
    **dict.fromkeys((Kind.EMPTY, Kind.TEXT, Kind.BOOLEAN), "categorical"),
    Kind.NUMBER: "numeric",
    Kind.WORDS: "text",
}
_BUCKETS = 4096
_CROWDED_SHARE = 1 / 64
_MOST_RECOUNTS = 3


@dataclass(frozen=True, eq=False)
class Survey:
    """The classes, and in name order each usable column: ready, or as a histogram still to be cut."""

    target: Target
    time: str | None
    key: str | None
    classes: pa.Array
    class_counts: np.ndarray
    class_rows: np.ndarray
    positive: int | None
    columns: Mapping[str, Column | Histogram]
    facts: TrainingFacts


def survey(source: Source, options: TrainOptions, engine: Engine, census: Census | None = None) -> Survey:
    """Take the census in one pass, unless it is given, and count again only the columns that it cannot settle."""
    target = Target(options.target, options.sample_weight)
    counters, left_out = choose_counters(source, options)

    def count(counters: Mapping[str, Counter], title: str) -> Census:
        return engine.reduce(source.scan([*counters, *target.columns]), take_census(target, counters), title)

    census = census or count(counters, "Counting values")
    check_classes(census, options, source.name)
    positive = positive_class(census, options.positive)

    seen = dict(census.columns)
    _point_out_prose(seen, counters, options)
    pooled = {name for name, summary in seen.items() if isinstance(summary, Candidates)}
    for _ in range(_MOST_RECOUNTS):
        again: dict[str, Counter] = {}
        for name, summary in seen.items():
            if isinstance(summary, Candidates) and len(suspects := summary.suspects(options.max_values)):
                again[name] = replace(cast(ValueCounter, counters[name]), listed=suspects)
            elif isinstance(summary, Candidates):
                seen[name] = summary.all_pooled()
            elif isinstance(summary, Histogram) and (crowded := summary.crowded(_CROWDED_SHARE)).any():
                again[name] = HistogramCounter(_BUCKETS, (summary.low[crowded], summary.high[crowded]))
        if not again:
            break
        for name, finer in count(again, "Recounting crowded columns").columns.items():
            if isinstance(coarse := seen[name], Histogram) and isinstance(finer, Histogram):
                finer = coarse.refined(coarse.crowded(_CROWDED_SHARE), finer)
            seen[name] = finer

    columns: dict[str, Column | Histogram] = {}
    rare = census.class_counts.sum() / options.max_values
    for name, summary in seen.items():
        assert not isinstance(summary, Candidates)
        if not len(summary.counts) and name not in pooled:
            left_out[name] = "it has no values"
        elif isinstance(summary, ValueCounts) and isinstance(counters[name], WordCounter):
            words = summary.counts.sum() + summary.pooled.sum()
            columns[name] = Column.of_words(name, summary, words / options.max_values * (name in pooled))
        elif isinstance(summary, ValueCounts):
            columns[name] = Column.of_values(name, summary, rare if name in pooled else None)
        else:
            columns[name] = summary
    _check_some_left(columns, left_out, source.name)
    facts = TrainingFacts(
        rows=census.rows,
        unlabelled=census.unlabelled,
        weightless=census.weightless,
        absent=source.absent(columns),
        left_out=dict(sorted(left_out.items())),
        derived=[name for name in columns if source.reading([name])[0] != [name]],
        data=source.fingerprint,
    )
    classes = census.classes, census.class_counts, census.class_rows
    return Survey(target, options.time, options.key, *classes, positive, columns, facts)


def check_target(source: Source, target: Target) -> None:
    """Raise unless the source has rows, and columns that can serve as its labels and weights."""
    source.require([target.name], "the target")
    source.require(target.columns[1:], "--sample-weight")
    if not source.rows:
        raise DnbError(f"There are no rows in {source.name}. Check the path, and the job that writes it.")
    if kind_of(source.type_of(target.name)) in (Kind.NESTED, Kind.WORDS):
        raise DnbError(f"The target {target.name!r} holds nested values. Give each row one plain label.")
    if target.weight is not None and (kind := kind_of(source.type_of(target.weight))) is not Kind.NUMBER:
        raise DnbError(f"The weight {target.weight!r} holds {kind.value}. Name a column of numbers.")


def choose_counters(source: Source, options: TrainOptions) -> tuple[dict[str, Counter], dict[str, str]]:
    """A counter for each column to use, in name order, and the reason for each that cannot be."""
    target = Target(options.target, options.sample_weight)
    check_target(source, target)
    named: dict[str, set[str]] = {}
    for option in ("feature", "ignore", "categorical", "numeric", "text", "root", "time", "key"):
        source.require(options.named(option), flag(option))
        named[option] = set(map(source.spelling, options.named(option)))
    asked_for = named["feature"] | named["categorical"] | named["numeric"] | named["text"]
    aside = named["ignore"] | set(map(source.spelling, target.columns)) | ((named["time"] | named["key"]) - asked_for)

    counters: dict[str, Counter] = {}
    left_out = {}
    for name in sorted((named["feature"] or set(source.columns)) - aside):
        kind = kind_of(source.type_of(name))
        way = next(
            (way for way in _WAYS if name in named[way]),
            "categorical" if name in source.categoricals else _USUAL.get(kind),
        )
        if way is None and kind is Kind.TIME:
            parts = (part for part in parts_of(name, source.type_of(name)) if part not in aside)
            counters |= {part: _counter(_USUAL[kind_of(source.type_of(part))], options) for part in parts}
        elif way is not None and kind in _WAYS[way]:
            counters[name] = _counter(way, options)
        elif name in asked_for:
            raise DnbError(f"Column {name!r} holds {kind.value}, which dnb cannot use that way. Leave it out.")
        else:
            left_out[name] = f"it holds {kind.value}"
    _check_some_left(counters, left_out, source.name)
    if len(counters) > MAX_COLUMNS:
        raise DnbError(
            f"{source.name} has {len(counters):,} columns, and dnb takes {MAX_COLUMNS:,}. Choose with --feature."
        )
    return dict(sorted(counters.items())), left_out


def _counter(way: str, options: TrainOptions) -> Counter:
    if way == "numeric":
        return HistogramCounter(_BUCKETS)
    return (WordCounter if way == "text" else ValueCounter)(options.max_values)


def _point_out_prose(seen: Mapping[str, Summary], counters: Mapping[str, Counter], options: TrainOptions) -> None:
    for name, summary in seen.items():
        values = summary.examples if isinstance(summary, Candidates) else getattr(summary, "values", None)
        if type(counters[name]) is ValueCounter and name not in options.categorical and looks_like_prose(values):
            logger.warning(
                "Column %r looks like prose, but each whole text is a category. Add --text for its words.", name
            )


def _check_some_left(columns: Mapping[str, object], left_out: Mapping[str, str], where: str) -> None:
    if not columns:
        reasons = "".join(f" {name!r} is left out: {why}." for name, why in list(left_out.items())[:8])
        raise DnbError(f"There is no column to learn from in {where}.{reasons} Add a column of text or numbers.")


def check_classes(census: Census, options: TrainOptions, where: str) -> None:
    """Raise unless the labels are two or more classes."""
    name, classes = options.target, census.classes
    if not census.rows:
        weight = " and a weight above 0" if options.sample_weight else ""
        raise DnbError(f"No row of {where} has a label in {name!r}{weight}. Check --target.")
    if len(classes) == 1:
        raise DnbError(f"The target {name!r} has only one class, {classes[0].as_py()!r}. Train on rows of two or more.")
    if kind_of(classes.type) is Kind.NUMBER and name not in options.categorical:
        values, mostly_unique = numbers(classes), len(classes) > max(2, census.rows / 2)
        if (values != values.round()).any():
            continuous = len(classes) > 20 or mostly_unique
        else:
            continuous = (len(classes) > 20 and mostly_unique) or (
                len(classes) > 100 and float(np.ptp(values)) > 2 * len(values)
            )
        if continuous:
            raise DnbError(
                f"The target {name!r} looks continuous: {len(classes):,} distinct numbers in {census.rows:,} rows. "
                f"dnb predicts classes: group the values, or if each is a class, add --categorical {name}."
            )


def positive_class(census: Census, wanted: object) -> int | None:
    """The class named, by value or as it is typed; else the rarer of two, and on a tie the later."""
    if wanted is None:
        return int(census.class_counts[1] <= census.class_counts[0]) if len(census.classes) == 2 else None
    return class_index(census.classes, wanted, "--positive")

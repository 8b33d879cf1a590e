"""Which columns and parts of dates are features, and how each is counted."""

import re
from collections.abc import Collection, Mapping

from dnb.counting.column_stats import ColumnCounter, Counters
from dnb.counting.histogram import HistogramCounter
from dnb.counting.labels import Target
from dnb.counting.values import ValueCounter
from dnb.counting.words import WordCounter
from dnb.dataset.inputs import PART_VALUES, Input, date_parts
from dnb.dataset.source import Source
from dnb.dataset.types import Kind, kind_of
from dnb.errors import DnbError, option
from dnb.learn.target import DIRECTIONS, check_target
from dnb.names import ROW_NUMBERS, folded
from dnb.options import DEFAULT_MAX_VALUES, TrainOptions

MAX_COLUMNS = 10_000
_ROW_NUMBERS = re.compile(rf"{ROW_NUMBERS}(\.\d+)*")
_HISTOGRAM_BUCKETS = 4096
_LEAST_VALUES = 256  # that a column may keep, however small the model
_HISTOGRAM_COUNTS = 1 << 22  # in all the histograms, unless they have few classes

_KINDS = {  # that each option can be given for
    "numeric": (Kind.EMPTY, Kind.TEXT, Kind.BOOLEAN, Kind.NUMBER),
    "categorical": (Kind.EMPTY, Kind.TEXT, Kind.BOOLEAN, Kind.NUMBER, Kind.TIME),
    "text": (Kind.EMPTY, Kind.TEXT, Kind.STRING_LIST),
}
_USUAL = {Kind.NUMBER: "numeric", Kind.STRING_LIST: "text"}
_USUAL |= dict.fromkeys((Kind.EMPTY, Kind.TEXT, Kind.BOOLEAN), "categorical")


def choose_counters(source: Source, options: TrainOptions) -> tuple[Counters, dict[str, str]]:
    """A counter for each input to use, in name order, and the reason for each column that cannot be used."""
    target = Target(options.target, options.sample_weight)
    check_target(source, target)
    for role in ("time", "key"):
        source.require(options.named(role), option(role))
    roles = "feature", "ignore", *_KINDS, *DIRECTIONS, "root", "time", "key", "target", "sample_weight"
    named, wanted = {name: _named(source, options, name) for name in roles}, asked_for(source, options)
    aside = named["ignore"] | named["target"] | named["sample_weight"] | ((named["time"] | named["key"]) - wanted)

    if both := named["increasing"] & named["decreasing"]:
        raise DnbError(f"{option('increasing')} and {option('decreasing')} both name {both.pop().name!r}. Keep one.")

    counters, left_out = dict[Input, ColumnCounter](), {}
    waiting = sorted(named["feature"] or (Input(name, name) for name in source.columns), key=lambda one: one.name)
    for input_ in (one for one in waiting if one not in aside):  # The list grows as dates are taken apart.
        if _ROW_NUMBERS.fullmatch(input_.name) and input_ not in wanted:
            left_out[input_.name] = "it holds the row numbers that were saved with the table"
            continue
        if input_.part is None:
            kind = kind_of(source.type_of(input_.column))
            usual = "categorical" if input_.column in source.categoricals else _USUAL.get(kind)
        else:
            kind = Kind.TEXT if input_.part in PART_VALUES else Kind.NUMBER
            usual = _USUAL[kind]
        way = next((way for way in _KINDS if input_ in named[way]), usual)
        for name in (name for name in DIRECTIONS if input_ in named[name]):
            way = _ordered_way(input_, kind, way, name)
        if way is None and kind is Kind.TIME:
            waiting += date_parts(input_.column, source.type_of(input_.column), source.columns)
        elif way is not None and kind in _KINDS[way] and (way == "categorical" or input_.part not in PART_VALUES):
            counters[input_] = _counter(way, options.max_values or DEFAULT_MAX_VALUES)
        elif input_ in wanted:
            raise DnbError(f"Column {input_.name!r} holds {kind.value}, which dnb cannot use that way. Leave it out.")
        else:
            left_out[input_.name] = f"it holds {kind.value}"
    check_some_left(counters, left_out, source.name)
    numeric = [input_ for input_, counter in counters.items() if isinstance(counter, HistogramCounter)]
    each = max(_HISTOGRAM_COUNTS // max(len(numeric), 1), 4 * _HISTOGRAM_BUCKETS)
    counters |= dict.fromkeys(numeric, HistogramCounter(_HISTOGRAM_BUCKETS, most_counts=each))
    if options.max_size and not options.max_values:  # Values take room in an export, even those that get no score.
        valued = [input_ for input_, counter in counters.items() if type(counter) is ValueCounter]
        share = options.max_size // min(len(valued) + 1, 5)
        counters |= dict.fromkeys(valued, ValueCounter(min(max(share, _LEAST_VALUES), DEFAULT_MAX_VALUES)))
    if len(counters) > MAX_COLUMNS:
        raise DnbError(f"There are {len(counters):,} columns, over {MAX_COLUMNS:,}. Choose with {option('feature')}.")
    return {source.described(one): counters[one] for one in sorted(counters, key=lambda one: one.name)}, left_out


def asked_for(source: Source, options: TrainOptions) -> set[Input]:
    """The inputs that the options name as features, which nothing may leave out."""
    return set().union(*(_named(source, options, name) for name in ("feature", *_KINDS, *DIRECTIONS)))


def monotone_directions(source: Source, options: TrainOptions) -> dict[str, int]:
    """By feature: 1 if the positive class may only get likelier as it rises, or -1 if only less likely."""
    return {one.name: sign for name, sign in DIRECTIONS.items() for one in _named(source, options, name)}


def _ordered_way(input_: Input, kind: Kind, way: str | None, named_by: str) -> str:
    """How to count a column that must be monotone."""
    if way == "numeric" or kind in (Kind.NUMBER, Kind.EMPTY):
        return "numeric"
    if kind is not Kind.BOOLEAN:
        raise DnbError(
            f"{option(named_by)} needs numbers or truth values, and {input_.name!r} holds {kind.value}. Give its "
            f"values numbers in their order; or if its text spells numbers, add {option('numeric', input_.name)}."
        )
    return "categorical"


def _named(source: Source, options: TrainOptions, name: str) -> set[Input]:
    return {find_input(source, column, name) for column in options.named(name)}


def check_some_left(inputs: Collection[Input], left_out: Mapping[str, str], where: str) -> None:
    """Raise if there is nothing to learn from."""
    if not inputs:
        reasons = "".join(f" {name!r} is left out: {why}." for name, why in list(left_out.items())[:8])
        raise DnbError(f"There is no column to learn from in {where}.{reasons} Add a column of text or numbers.")


def find_input(source: Source, name: str, named_by: str) -> Input:
    """The column that an option names; or if there is none, the part of a column of dates."""
    column = source.spelling(name.rpartition(".")[0])
    if not source.has(name) and source.has(column) and kind_of(type_ := source.type_of(column)) is Kind.TIME:
        for part in date_parts(column, type_, source.columns):
            if folded(part.name) == folded(name):
                return part
    source.require([name], option(named_by))
    return Input(source.spelling(name), source.spelling(name))


def _counter(way: str, max_values: int) -> ColumnCounter:
    if way == "numeric":
        return HistogramCounter(_HISTOGRAM_BUCKETS)
    return (WordCounter if way == "text" else ValueCounter)(max_values)

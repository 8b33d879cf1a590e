"""A model as one SQL query, to score inside a warehouse.

Four steps, each a CTE: the views' codes, each lookup's cell, each class's score, and the probabilities.
"""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp
from sqlglot.dialects import Dialects

from dnb.counting.views import View
from dnb.dataset.inputs import PART_VALUES, Input
from dnb.dataset.spellings import SPACES, normalised
from dnb.errors import DnbError, listing, option, suggestion
from dnb.model.decision import Decider
from dnb.model.encoders import Bins
from dnb.model.fitted import FittedModel
from dnb.model.score_columns import check_names, probability_columns
from dnb.model.terms import Lookup, numbers_in

MAX_SCORES = 500_000

_BRANCHES = 8
_STAR_EXCEPT = ("duckdb", "bigquery", "snowflake", "databricks", "spark")
_NAN_AS_TEXT = ("postgres", "redshift", "snowflake")
_TRIM_ONLY_SPACES = ("mysql", "tsql")  # Their TRIM takes no set of characters.
_NO_NAN = ("mysql", "sqlite", "tsql")

# Seconds since 1970, whatever the session's time zone. sqlglot's own translations depend on it, or do not exist.
_SECONDS = {
    **dict.fromkeys(("duckdb", "postgres", "redshift", "snowflake"), "EXTRACT(EPOCH FROM {0})"),
    **dict.fromkeys(
        ("spark", "databricks"),
        "IF(TYPEOF({0}) = 'timestamp', UNIX_TIMESTAMP({0}), "
        "TIMESTAMPDIFF(SECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ), CAST({0} AS TIMESTAMP_NTZ)))",
    ),
    **dict.fromkeys(
        ("trino", "presto", "athena"), "DATE_DIFF('second', CAST('1970-01-01' AS TIMESTAMP), CAST({0} AS TIMESTAMP))"
    ),
    "bigquery": "UNIX_SECONDS(CAST({0} AS TIMESTAMP))",
    "mysql": "TIMESTAMPDIFF(SECOND, '1970-01-01', {0})",
    "sqlite": "UNIXEPOCH({0})",
}

Sql = Any  # a sqlglot expression
Own = Callable[[str, int], Sql]  # gives a column of ours, by its step and its number there


def to_sql(model: FittedModel, table: str, dialect: str, keep: Sequence[str]) -> str:
    """A query of `table` that gives the `keep` columns, `prediction` and `proba_<class>`.

    Without `keep` it gives every column, in a dialect that can say "all but these".
    """
    if dialect not in (known := [one.value for one in Dialects if one.value]):
        raise DnbError(f"There is no SQL dialect {dialect!r}. {suggestion(dialect, known)}")
    lookups = [lookup for term in model.terms for lookup in term.lookups]
    _check_expressible(model, lookups)
    names = probability_columns(model.classes.to_pylist())
    copied = keep or list(model.column_types) * (dialect in _STAR_EXCEPT)
    check_names(copied, ["prediction", *names])
    kept = [_column(name) for name in keep] or [exp.Star()] * (dialect in _STAR_EXCEPT)
    used = sorted({view for lookup in lookups for view in lookup.views + lookup.gates})
    prefix = "dnb"  # of our own columns and steps, which must be none of the user's
    while any(part.lower().startswith(f"{prefix}_") for part in (*table.split("."), *keep, *model.column_types)):
        prefix += "x"
    own, classes = partial(_own, prefix), range(len(model.classes))
    top = exp.func("GREATEST", *(own("score", label) for label in classes))
    steps = {
        "code": {view: _code(model, model.views[view], dialect) for view in used},
        "cell": {at: _cell(own, lookup, [view.size for view in model.views]) for at, lookup in enumerate(lookups)},
        "score": {label: _score(own, lookups, label, model.intercept) for label in classes},
        "odds": {
            label: exp.func("EXP", exp.func("GREATEST", own("score", label) - top, _number(-700))) for label in classes
        },
    }

    parts = reversed([exp.to_identifier(part, quoted=True) for part in table.rsplit(".", 2)])
    query, source = exp.Select(), exp.Table(**dict(zip(("this", "db", "catalog"), parts, strict=False)))
    for step, expressions in steps.items():
        named = (one.as_(own(step, at).name, copy=False) for at, one in expressions.items())
        select = exp.Select(expressions=[exp.Star(), *named]).from_(source, copy=False)
        query.with_(f"{prefix}_{step}", select, copy=False)
        source = exp.table_(f"{prefix}_{step}")
    for star in (one for one in kept if isinstance(one, exp.Star)):
        star.set("except_", [own(step, at) for step, expressions in steps.items() for at in expressions])
    total = _sum([own("odds", label) for label in classes])
    chances = [own("odds", label) / total for label in classes]
    outputs = [
        _prediction(own, model, chances).as_("prediction"),
        *(one.as_(name, quoted=True) for one, name in zip(chances, names, strict=True)),
    ]
    try:
        query.select(*kept, *outputs, copy=False).from_(source, copy=False)
        return str(query.sql(dialect, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE))
    except sqlglot.errors.UnsupportedError as error:
        raise DnbError(f"The dialect {dialect} cannot express this model: {error}") from error


def _check_expressible(model: FittedModel, lookups: Sequence[Lookup]) -> None:
    spellings: dict[str, str] = {}
    for name in model.column_types:
        if spellings.setdefault(name.lower(), name) != name:
            raise DnbError(f"SQL takes the columns {spellings[name.lower()]!r} and {name!r} for one. Rename either.")
    for encoder in (model.encoder_of(term.views[-1]) for term in model.terms):
        if encoder.is_text:
            raise DnbError(f"SQL cannot split column {encoder.name!r} into words. {_train_without(encoder.name)}")
    if (size := sum(numbers_in(one.scores) for one in lookups)) > MAX_SCORES:
        largest = listing(model.encoder_of(view).name for view in max(lookups, key=lambda one: one.scores.size).views)
        raise DnbError(
            f"The query would hold {size:,} numbers, and the limit is {MAX_SCORES:,}. The largest table is that of "
            f"{largest}: train with {option('ignore')} for it, a lower {option('max_values')}, or {option('max_size')}."
        )


def _train_without(column: str) -> str:
    return f"Train with {option('ignore', column)}."


def _code(model: FittedModel, view: View, dialect: str) -> Sql:
    encoder = model.encoders[view.column]
    cell, (*codes, missing, unseen) = _cell_of(encoder.input, dialect), view.codes.tolist()
    absent = cell.is_(exp.null())
    if isinstance(encoder.coding, Bins):
        cell, changes = exp.cast(cell, "double"), np.flatnonzero(np.diff(codes))
        branches = [(_is_below(cell, encoder.coding, at), codes[at]) for at in changes.tolist()]
        return _case([(exp.or_(absent, *_is_nan(cell, dialect)), missing), *branches], codes[-1])
    values, usual = encoder.coding.values.to_pylist(), codes[-1] if len(codes) > len(encoder.coding.values) else unseen
    if encoder.input.part in PART_VALUES:
        values = [PART_VALUES[encoder.input.part].to_pylist().index(value) for value in values]
    nan = _is_nan(cell, dialect) if values and isinstance(values[0], float) else []
    written, first = dict(zip(values, codes, strict=False)), [(exp.or_(absent, *nan), missing)]
    spelt = {other: code for value, code in reversed(written.items()) for other in _other_spellings(value)}
    if not (values and isinstance(values[0], str)):
        return _case([*first, *_branches(cell, spelt | written, usual, encoder.name)], usual)
    # A model from before text was normalised may know a value that has outer spaces.
    spaced = {value: code for value, code in written.items() if value != value.strip(SPACES) or not value}
    tidy = {"": missing} | spelt | {value: code for value, code in written.items() if value not in spaced}
    trimmed = exp.Trim(this=cell.copy(), expression=None if dialect in _TRIM_ONLY_SPACES else exp.convert(SPACES))
    first += _branches(cell, spaced, None, encoder.name)
    listed = sorted((value, code) for value, code in tidy.items() if code != usual)
    ifs = [exp.If(this=_literal(value, encoder.name), true=exp.convert(code)) for value, code in listed]
    return _case(first, exp.Case(this=trimmed, ifs=ifs, default=exp.convert(usual)) if ifs else usual)


def _is_below(cell: Sql, bins: Bins, at: int) -> Sql:
    """A float of single precision that stands for a cut is not below it."""
    cut, single = bins.cuts[at], bins.single_cuts[at]
    return cell < _number(cut) if cut == single else exp.and_(cell < _number(cut), cell.neq(_number(single)))


def _other_spellings(value: Any) -> set[Any]:
    """The other values that the encoder takes for one: its Unicode forms, or its float in the other precision."""
    if isinstance(value, str):
        return {unicodedata.normalize(form, normalised(value)) for form in ("NFC", "NFD")} - {""}
    if (
        isinstance(value, float)
        and abs(value) < 1e38
        and value in (pair := {float(single := np.float32(value)), float(str(single))})
    ):
        return pair
    return set()


def _branches(cell: Sql, codes: Mapping[Any, int], usual: int | None, column: str) -> list[tuple[Sql, int]]:
    by_code: dict[int, list[Sql]] = {}
    for value, code in codes.items():
        if code != usual:
            by_code.setdefault(code, []).append(_literal(value, column))
    return [(exp.In(this=cell.copy(), expressions=some), code) for code, some in by_code.items()]


def _cell_of(input_: Input, dialect: str) -> Sql:
    """The column; or a part of a date, in arithmetic that no time zone or dialect can change."""
    name, part = input_.column, input_.part
    if part is None:
        return _column(name)
    if dialect not in _SECONDS:
        raise DnbError(f"dnb cannot take the dates of column {name!r} apart in {dialect} SQL. {_train_without(name)}")

    def whole(value: Sql, divisor: int) -> Sql:
        return exp.func("FLOOR", value / _number(divisor))

    def rest(value: Sql, divisor: int) -> Sql:
        return exp.paren(exp.cast(value, "bigint") % divisor)

    seconds = exp.Var(this=_SECONDS[dialect].format(_column(name).sql(dialect)))
    if part == "seconds":
        return seconds
    days = exp.paren(whole(seconds, 86_400) + 719_468)  # since 1 March of the year 0, so that leap days come last
    if part != "month":
        return rest(days + 6, 7) if part == "weekday" else rest(whole(seconds, 3600) + 719_468 * 24, 24)
    day = rest(days, 146_097)  # of the calendar's 400 years
    year = whole(day - whole(day, 1460) + whole(day, 36_524) - whole(day, 146_096), 365)
    return rest(whole((day - year * 365 - whole(year, 4) + whole(year, 100)) * 5 + 2, 153) + 2, 12)


def _cell(own: Own, lookup: Lookup, sizes: Sequence[int]) -> Sql:
    cell = exp.cast(own("code", lookup.views[0]), "bigint")
    for view, size in zip(lookup.views[1:], lookup.shape[1:], strict=True):
        cell = cell * size + own("code", view)
    return _case([(own("code", gate).eq(sizes[gate]), -1) for gate in lookup.gates], cell) if lookup.gates else cell


def _score(own: Own, lookups: Sequence[Lookup], label: int, intercept: np.ndarray) -> Sql:
    parts = [_number(intercept[label] - intercept[0])]
    for at, lookup in enumerate(lookups):
        scores = lookup.scores[:, label] - lookup.scores[:, 0]
        if len(rows := np.flatnonzero(scores)):
            cells = rows if lookup.cells is None else lookup.cells[rows]
            parts.append(exp.Var(this=_search(own("cell", at).name, cells.tolist(), scores[rows].tolist())))
    return _sum(parts)


def _search(cell: str, cells: list[int], scores: list[float]) -> str:
    """A tree of CASEs, since a warehouse tries the branches of one in turn.

    It holds only numbers and a name of ours, and reads the same in every dialect, so it can skip sqlglot's nodes.
    """
    if len(cells) <= 2 * _BRANCHES:
        branches = (f"WHEN {one} THEN {_digits(score)}" for one, score in zip(cells, scores, strict=True))
        return f"CASE {cell} {' '.join(branches)} ELSE {_digits(0)} END"
    step = -(-len(cells) // _BRANCHES)
    *parts, last = (_search(cell, cells[at : at + step], scores[at : at + step]) for at in range(0, len(cells), step))
    branches = (f"WHEN {cell} < {end} THEN {part}" for end, part in zip(cells[step::step], parts, strict=True))
    return f"CASE {' '.join(branches)} ELSE {last} END"


def _prediction(own: Own, model: FittedModel, chances: list[Sql]) -> Sql:
    decider, labels = Decider(model.decision, model.classes), model.classes.to_pylist()
    merits, first = {label: own("score", label) for label in range(len(labels))}, []
    if decider.costs is not None:
        savings = ([own("odds", at) * _number(-cost) for at, cost in enumerate(costs)] for costs in decider.costs.T)
        merits = dict(enumerate(map(_sum, savings)))
    elif decider.threshold is not None and decider.positive is not None:
        first = [(chances[decider.positive] >= _number(decider.threshold), decider.positive)]
        del merits[decider.positive]
    *earlier, last = merits
    best = exp.func("GREATEST", *merits.values()) if earlier else None
    branches = [*first, *((merits[label] >= best, label) for label in earlier)]
    name = "prediction"
    return _case([(test, _literal(labels[label], name)) for test, label in branches], _literal(labels[last], name))


def _case(branches: Sequence[tuple[Sql, Any]], default: Any) -> Sql:
    ifs = [exp.If(this=test, true=exp.convert(value)) for test, value in branches]
    return exp.Case(ifs=ifs, default=exp.convert(default))


def _sum(parts: Sequence[Sql]) -> Sql:
    """Add expressions up in halves, since parsers limit how deep an expression may be."""
    if len(parts) == 1:
        return parts[0]
    return exp.Paren(this=exp.Add(this=_sum(parts[: len(parts) // 2]), expression=_sum(parts[len(parts) // 2 :])))


def _is_nan(cell: Sql, dialect: str) -> list[Sql]:
    return [] if dialect in _NO_NAN else [cell.eq("NaN") if dialect in _NAN_AS_TEXT else exp.IsNan(this=cell.copy())]


def _literal(value: object, column: str) -> Sql:
    if isinstance(value, float) and np.isfinite(value):
        return _number(value)
    if isinstance(value, Decimal):
        return exp.Literal.number(value)
    if isinstance(value, int) or type(value) is date or (isinstance(value, str) and "\0" not in value):
        return exp.convert(value)
    raise DnbError(f"Column {column!r} has the value {value!r}, which SQL has no sure way to write. Store it as text.")


def _number(value: float) -> Sql:
    return exp.Literal(this=_digits(value), is_string=False)


def _digits(value: float) -> str:
    """Write a number with an exponent, or SQL would take it for a decimal and round it."""
    return text if "e" in (text := repr(float(value))) else f"{text}e0"


def _column(name: str) -> Sql:
    return exp.column(name, quoted=True)


def _own(prefix: str, step: str, number: int) -> Sql:
    return exp.column(f"{prefix}_{step}_{number}")

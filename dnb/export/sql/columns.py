"""Reading a raw column in SQL as the encoder reads it."""

from collections.abc import Sequence
from decimal import Decimal

from dnb.dataset.inputs import Input
from dnb.dataset.spellings import SPACES
from dnb.errors import DnbError, option
from dnb.export.compact import Intervals, Values
from dnb.export.sql.dialects import Dialect, number

_BRANCHES = 8
_SINGLE = "float"  # as Arrow writes it
_HOUR = 3_600_000_000  # in microseconds
_DAYS_TO_1970 = 719_468  # from 1 March of the year 0. Years that start in March have their leap day last.


def hours_of(dialect: Dialect, input_: Input) -> str:
    """The whole hours of a time since 1 March of the year 0."""
    ticks = f"({_microseconds(dialect, input_)} + {_DAYS_TO_1970 * 24 * _HOUR})"
    # Division may be in floats, so it gets a whole multiple, and the result is rounded.
    return dialect.call(f"CAST(ROUND((_0 - _0 % {_HOUR}) / {_HOUR}) AS BIGINT)", ticks)


def value_of(dialect: Dialect, input_: Input, reading: Intervals | Values, hours: str) -> str:
    """A feature's value. Dates are taken apart from their `hours`, in arithmetic that no time zone can change."""

    def whole(value: str, divisor: int) -> str:
        return f"FLOOR(({value})/{number(divisor)})"

    def rest(value: str, divisor: int) -> str:
        return dialect.call(f"(CAST(_0 AS BIGINT) % {divisor})", value)

    if input_.part is None:
        return _plain_value(dialect, input_, reading)
    if input_.part == "seconds":
        return f"{_microseconds(dialect, input_)}/1e6"
    if input_.part == "hour":
        return dialect.double(rest(hours, 24)) if isinstance(reading, Intervals) else rest(hours, 24)
    if input_.part == "weekday":
        return rest(f"{whole(hours, 24)}+6", 7)
    day = rest(whole(hours, 24), 146_097)  # of the calendar's 400 years
    year = whole(f"{day}-{whole(day, 1460)}+{whole(day, 36_524)}-{whole(day, 146_096)}", 365)
    of_year = f"{day}-{year}*365-{whole(year, 4)}+{whole(year, 100)}"
    return rest(f"{whole(f'({of_year})*5+2', 153)}+2", 12)


def entry_of(dialect: Dialect, value: str, reading: Intervals | Values, input_: Input) -> str:
    """The entry of a feature's value."""
    if isinstance(reading, Intervals):
        entry = _interval(dialect, value, reading, input_.type == _SINGLE)
    else:
        entry = _position(dialect, value, reading, input_.name)
    absent = f"{value} IS NULL"
    if dialect.has_nan and (isinstance(reading, Intervals) or _holds(reading, float)):
        absent += " OR " + (dialect.is_nan.format(value) if dialect.is_nan else dialect.call("ISNAN(_0)", value))
    return f"CASE WHEN {absent} THEN {reading.missing} ELSE {entry} END"


def _plain_value(dialect: Dialect, input_: Input, reading: Intervals | Values) -> str:
    """A float of single precision stands for its shortest decimal.

    If training had such floats, `_interval` knows them even once they are widened. That takes more room.
    """
    column = dialect.identifier(input_.column)
    if isinstance(reading, Values):
        return _category(dialect, column, reading)
    if len(reading.singles) and input_.type != _SINGLE and dialect.is_single:
        decimal = dialect.double(dialect.call("CAST(_0 AS TEXT)", column))
        return f"CASE WHEN {dialect.is_single.format(column)} THEN {decimal} ELSE {dialect.double(column)} END"
    return dialect.double(column)


def _category(dialect: Dialect, column: str, reading: Values) -> str:
    if _holds(reading, str):
        return dialect.call("CAST(_0 AS TEXT)", column)  # It may be an enum.
    if _holds(reading, Decimal) and not dialect.has_decimals:
        return f"CAST({column} AS NUMERIC)"  # It may be stored as text.
    if _holds(reading, float) and 0.0 in reading.values:
        return f"{dialect.double(column)}+0"  # This turns -0.0 into 0.
    return column


def _holds(reading: Values, type_: type) -> bool:
    return any(isinstance(one, type_) for one in reading.values[:1])


def _microseconds(dialect: Dialect, input_: Input) -> str:
    column = input_.column
    if input_.part == "seconds":
        kind, is_known = "durations", dialect.has_durations
    elif (input_.type or "").startswith(("time32", "time64")):
        kind, is_known = "times of day", dialect.has_times_of_day
    else:
        kind, is_known = "dates", True
    if dialect.microseconds is None or not is_known:
        advice = f"Train on them as numbers, or with {option('ignore', column)}."
        raise DnbError(f"dnb cannot read the {kind} of column {column!r} in {dialect.name} SQL. {advice}")
    return dialect.microseconds.format(dialect.identifier(column))


def _interval(dialect: Dialect, value: str, reading: Intervals, may_be_single: bool) -> str:
    cuts = list(map(number, reading.cuts))
    if dialect.interval and cuts:
        entry = dialect.interval.format(value=value, items=",".join(cuts))
    else:
        entry = _search(value, cuts, list(map(str, range(len(cuts) + 1))))
    if may_be_single and len(reading.singles):
        entry += f"+CASE WHEN {value} IN ({','.join(map(number, reading.singles))}) THEN 1 ELSE 0 END"
    return entry


def _position(dialect: Dialect, value: str, reading: Values, name: str) -> str:
    literals = [dialect.literal(one, name) for one in reading.values]
    if not _holds(reading, str):
        starts = range(0, max(len(literals), 1), _BRANCHES)
        leaves = [_matches(value, literals[at : at + _BRANCHES], at + 1, "0") for at in starts]
        return _search(value, literals[_BRANCHES::_BRANCHES], leaves)
    # Texts cannot be searched by their order, which depends on the collation.
    count = len(literals) - reading.spaced
    spaces = dialect.literal(SPACES, name)
    trimmed = dialect.trim.format(value, spaces) if dialect.trim else dialect.call("TRIM(_0, _1)", value, spaces)
    if dialect.position and count:
        entry = dialect.position.format(items=",".join(literals[:count]), value=trimmed)
    else:
        entry = _matches(trimmed, literals[:count], 1, "0")
    return _matches(value, literals[count:], count + 1, entry)


def _matches(value: str, literals: Sequence[str], first: int, otherwise: str) -> str:
    branches = " ".join(f"WHEN {literal} THEN {entry}" for entry, literal in enumerate(literals, first))
    return f"CASE {value} {branches} ELSE {otherwise} END" if literals else otherwise


def _search(value: str, bounds: Sequence[str], results: Sequence[str]) -> str:
    """The result whose ascending bounds hold the value. It is a tree, since a CASE tries its branches in turn."""
    if not bounds:
        return results[0]
    step = 1
    while step * _BRANCHES < len(results):
        step *= _BRANCHES
    starts = range(0, len(results), step)
    *parts, last = (_search(value, bounds[at : at + step - 1], results[at : at + step]) for at in starts)
    branches = (
        f"WHEN {value}<{bound} THEN {part}" for bound, part in zip(bounds[step - 1 :: step], parts, strict=True)
    )
    return f"CASE {' '.join(branches)} ELSE {last} END"

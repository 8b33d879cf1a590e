"""What differs between SQL dialects. sqlglot writes names, values and usual functions; the rest is listed here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import cache
from math import isfinite

import sqlglot
from sqlglot import exp
from sqlglot.dialects import Dialects

from dnb.errors import DnbError, suggestion

_NOT_SQL = "", "dax", "prql", "tableau"  # among sqlglot's dialects


@dataclass(frozen=True)
class Dialect:
    """Each template is for `str.format`. One that is None has a slower or longer stand-in that runs anywhere."""

    name: str = ""
    most_bytes: int = 16_000_000  # in a query
    most_columns: int = 10_000  # in a SELECT
    longest_text: int = 65_000
    has_star_except: bool = False
    has_nan: bool = True
    has_decimals: bool = True
    has_durations: bool = False  # of a type that `microseconds` reads
    has_times_of_day: bool = False  # likewise
    longest_name: int | None = None  # in bytes, if longer ones are cut short in silence
    expands_variables: bool = False  # whether ${name} is replaced even inside quotes
    needs_backticks: bool = False  # whether it takes a name in double quotes for a text, if no column has that name
    text_prefix: str = ""  # marks a text in quotes as Unicode
    greatest: str = "GREATEST"

    element: str | None = None  # the integer at position {index}, from 0, of the list {items}
    packed: str = "{0}"  # a text {0} of digits, in the form that is quickest to cut a piece from
    trim: str | None = None  # the text {0} without the characters {1} at its ends
    position: str | None = None  # of {value} among the texts {items}, from 1, or else 0
    interval: str | None = None  # how many of the numbers {items} the number {value} reaches
    flag: str = "CASE WHEN {test} THEN {number} ELSE 0 END"
    is_nan: str | None = None
    is_single: str | None = None  # whether the column {0} holds floats of single precision
    microseconds: str | None = None  # of the time {0} since 1970, whatever the session's time zone

    # A planner may copy a step's expressions into each place that uses them, which multiplies the work at every step.
    step_fence: str = ""  # ends a step, and keeps it from being merged into the next
    filter_fence: str = ""  # adds 0 to a score, in a way that keeps a caller's WHERE from being pushed into the steps

    def call(self, expression: str, *arguments: str) -> str:
        """An expression in DuckDB's SQL, whose arguments are named _0, _1 and so on, in this dialect."""
        return _translated(expression, self.name).format(*arguments)

    def double(self, value: str) -> str:
        """A number as a float of double precision."""
        return self.call("CAST(_0 AS DOUBLE)", value)

    def identifier(self, name: str) -> str:
        """A name of the user's, in quotes."""
        if not name or "\0" in name or (self.expands_variables and "${" in name):
            raise DnbError(f"{self.name} SQL has no sure way to write the name {name!r}. Rename it.")
        if self.needs_backticks:
            return "`" + name.replace("`", "``") + "`"
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def literal(self, value: object, column: str) -> str:
        """A value of some column."""
        if isinstance(value, float) and isfinite(value):
            return number(value)
        if isinstance(value, str) and "\0" not in value:
            return self._text(value)
        if isinstance(value, bool) or type(value) is date:
            return _generator(self.name).generate(exp.convert(value))
        if isinstance(value, int | Decimal) and (self.has_decimals or _needs_no_decimal(value)):
            return f"{Decimal(value):f}"  # With an exponent it would be a float.
        raise DnbError(
            f"Column {column!r} has the value {value!r}, which {self.name} SQL has no sure way to write. "
            "Store it as text."
        )

    def _text(self, value: str) -> str:
        if self.expands_variables and "${" in value:
            parts = re.split(r"(?<=\$)(?=\{)", value)
            return f"CONCAT({', '.join(map(self._text, parts))})"
        return self.text_prefix + _generator(self.name).generate(exp.Literal.string(value), copy=False)


_VOLATILE_ZERO = " + CAST(FLOOR(RANDOM()) AS BIGINT)"
_EPOCH = "CAST(EXTRACT(EPOCH FROM {0}) * 1000000 AS BIGINT)"
_SPARK = Dialect(
    has_star_except=True,
    expands_variables=True,
    element="CAST(SPLIT('{items}', ',') AS ARRAY<BIGINT>)[{index}]",
    position="ARRAY_POSITION(ARRAY({items}), {value})",
    is_single="TYPEOF({0}) = 'float'",
    flag="INT({test})*{number}",
    microseconds="IF(TYPEOF({0}) = 'timestamp', UNIX_MICROS(CAST({0} AS TIMESTAMP)), "
    "TIMESTAMPDIFF(MICROSECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ), CAST({0} AS TIMESTAMP_NTZ)))",
    filter_fence=_VOLATILE_ZERO,
)
_TRINO = Dialect(
    most_bytes=1_000_000,
    is_single="TYPEOF({0}) = 'real'",
    microseconds="1000000 * DATE_DIFF('second', CAST('1970-01-01' AS TIMESTAMP), "
    "DATE_TRUNC('second', CAST({0} AS TIMESTAMP)))",
    filter_fence=_VOLATILE_ZERO,
)
_DIALECTS = {
    "duckdb": Dialect(
        most_bytes=1 << 27,
        has_star_except=True,
        has_durations=True,
        has_times_of_day=True,
        element="('[{items}]'::BIGINT[])[{index}+1]",
        # TRIM sets its characters up anew for each row, so most rows go without it.
        trim="IF(LEAST(ASCII({0}), ASCII({0}[-1])) > 32 AND STRLEN({0}) = LENGTH({0}), {0}, TRIM({0}, {1}))",
        position="COALESCE(LIST_POSITION([{items}], {value}), 0)",
        flag="({test})::INT*{number}",
        is_single="TYPEOF({0}) = 'FLOAT'",
        # EPOCH alone takes every kind of time, but its float cannot tell the last microsecond of the year 9999.
        microseconds="CASE TYPEOF({0}) WHEN 'TIMESTAMP' THEN EPOCH_US({0}::TIMESTAMP) WHEN 'TIMESTAMP WITH TIME ZONE' "
        "THEN EPOCH_US({0}::TIMESTAMPTZ) ELSE (EPOCH({0}) * 1e6)::BIGINT END",
        filter_fence=_VOLATILE_ZERO,
    ),
    "postgres": Dialect(
        most_bytes=1 << 27,
        most_columns=1664,
        has_durations=True,
        has_times_of_day=True,
        longest_name=63,
        element="('{{{items}}}'::BIGINT[])[{index}+1]",
        position="COALESCE(ARRAY_POSITION(ARRAY[{items}], {value}), 0)",
        interval="WIDTH_BUCKET({value}, '{{{items}}}'::FLOAT8[])",
        is_nan="{0} = 'NaN'",
        is_single="PG_TYPEOF({0}) = 'real'::REGTYPE",
        microseconds=_EPOCH,
        step_fence=" OFFSET 0",
    ),
    "sqlite": Dialect(
        most_bytes=1 << 27,
        most_columns=2000,
        longest_text=1 << 27,
        has_nan=False,
        has_decimals=False,
        has_times_of_day=True,
        needs_backticks=True,
        greatest="MAX",
        packed="CAST({0} AS BLOB)",
        flag="({test})*{number}",
        microseconds="UNIXEPOCH(REPLACE({0}, '.999', '.000')) * 1000000",  # It rounds to milliseconds.
        step_fence=" LIMIT -1 OFFSET 0",
    ),
    "spark": replace(_SPARK, most_bytes=1 << 27),
    "databricks": _SPARK,
    **dict.fromkeys(("hive", "spark2"), Dialect(expands_variables=True)),
    **dict.fromkeys(("trino", "presto"), _TRINO),
    "athena": replace(_TRINO, most_bytes=262_144),
    "bigquery": Dialect(
        most_bytes=1_024_000,
        has_star_except=True,
        element="[{items}][OFFSET({index})]",
        microseconds="UNIX_MICROS(CAST({0} AS TIMESTAMP))",
    ),
    "clickhouse": Dialect(
        most_bytes=262_144,
        element="toInt64([{items}][{index}+1])",
        position="indexOf([{items}], {value})",
        is_single="toTypeName({0}) LIKE '%Float32%'",
        flag="({test})*{number}",
    ),
    "snowflake": Dialect(has_star_except=True, is_nan="{0} = 'NaN'", microseconds="DATE_PART(EPOCH_MICROSECOND, {0})"),
    "redshift": Dialect(most_columns=1600, is_nan="{0} = 'NaN'", microseconds=_EPOCH),
    "mysql": Dialect(
        most_columns=1017,
        has_nan=False,
        trim="TRIM({0})",
        microseconds="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0})",
        step_fence=" LIMIT 18446744073709551615",
    ),
    "tsql": Dialect(most_columns=4096, has_nan=False, text_prefix="N", trim="TRIM({0})"),
    "oracle": Dialect(most_columns=1000, longest_text=4000),
}


def dialect_named(name: str) -> Dialect:
    """Any of sqlglot's dialects of SQL."""
    if name not in (known := [one.value for one in Dialects if one.value not in _NOT_SQL]):
        raise DnbError(f"There is no SQL dialect {name!r}. {suggestion(name, known)}")
    return replace(_DIALECTS.get(name, Dialect()), name=name)


def number(value: float) -> str:
    """A float with an exponent, or SQL would take it for a decimal and round it."""
    return text if "e" in (text := repr(float(value)).removesuffix(".0")) else f"{text}e0"


def total(parts: Sequence[str]) -> str:
    """Add expressions up in halves, since parsers limit how deep an expression may be."""
    half = len(parts) // 2
    return "+".join(parts) if len(parts) <= 8 else f"({total(parts[:half])})+({total(parts[half:])})"


def _needs_no_decimal(value: int | Decimal) -> bool:
    """Whether a number is written as a 64-bit integer, or is the shortest decimal of some double."""
    is_integer = "." not in f"{Decimal(value):f}" and -(2**63) <= value < 2**63
    return is_integer or Decimal(repr(float(value))) == value


@cache
def _generator(dialect: str) -> sqlglot.generator.Generator:
    return sqlglot.Dialect.get_or_raise(dialect).generator()


@cache
def _translated(expression: str, dialect: str) -> str:
    """The expression as a template. It is translated once, since a query repeats it thousands of times."""
    parsed = sqlglot.parse_one(expression, "duckdb")
    for column in list(parsed.find_all(exp.Column)):
        column.replace(exp.Var(this=f"{{{column.name[1:]}}}"))
    try:
        return parsed.sql(dialect, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.UnsupportedError as error:
        raise DnbError(f"The dialect {dialect} cannot express this model: {error}") from error

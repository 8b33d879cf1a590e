"""A query as a row of steps, each a CTE that adds some columns of ours to those of the step before."""

import re
from collections.abc import Sequence

from dnb.errors import DnbError, option
from dnb.export.sql.dialects import Dialect

_STEPS = "hours", "values", "entries", "codes", "cells", "slots", "places", "scores", "odds"
_LETTERS = dict(zip(_STEPS, "hvekclpso", strict=True))


class Steps:
    """Names our columns apart from `taken` names, and passes on only those that a later step reads."""

    def __init__(self, dialect: Dialect, taken: Sequence[str]) -> None:
        self._dialect, self._prefix = dialect, "dnb"
        while any(f"{self._prefix}_" in name.lower() for name in taken):
            self._prefix += "x"
        self._steps = {step: dict[str, str]() for step in _STEPS}
        self._names = re.compile(rf"{self._prefix}_[a-z]\d+\b")  # A leading \b would slow the search tenfold.

    def column(self, step: str, expression: str) -> str:
        """The name of a column of some step that holds an expression, which may read those of earlier steps."""
        own = self._steps[step]
        return own.setdefault(expression, f"{self._prefix}_{_LETTERS[step]}{len(own)}")

    def length(self, *steps: str) -> int:
        """About how many bytes some steps take."""
        return sum(len(expression.encode()) for step in steps for expression in self._steps[step])

    def query(self, table: str, read: Sequence[str], kept: Sequence[str] | None, outputs: Sequence[str]) -> str:
        """The query of a table, whose columns `read` give the values. It has the `kept` columns, or all, and more."""
        steps = [(step, columns) for step, columns in self._steps.items() if columns]
        wanted, selects = self._named_in(outputs), list[list[str]]()
        earlier = [name for _, columns in steps for name in columns.values()]
        ours = ", ".join(earlier)
        for step, columns in reversed(steps):
            del earlier[-len(columns) :]
            raw = [*(kept or ()), *(read if step == "hours" else ())]
            passed = ["*"] if kept is None else [*dict.fromkeys(raw), *filter(wanted.__contains__, earlier)]
            selects.insert(0, [*passed, *(f"{expression} AS {name}" for expression, name in columns.items())])
            wanted |= self._named_in(list(columns))
        if (width := max(map(len, selects))) > (most := self._dialect.most_columns):
            raise DnbError(
                f"The query would need {width:,} columns, and {self._dialect.name} allows {most:,}. "
                f"Train on fewer columns, or with {option('max_size')}."
            )

        parts, source = [], table
        for (step, _), select in zip(steps, selects, strict=True):
            parts.append(f"{self._prefix}_{step} AS (\n{_select(select, source)}{self._dialect.step_fence}\n)")
            source = f"{self._prefix}_{step}"
        if kept is None:
            kept = [self._dialect.call("SELECT * EXCLUDE (_0)", ours).removeprefix("SELECT ")]
        return f"WITH {', '.join(parts)}\n{_select([*kept, *outputs], source)}"

    def _named_in(self, expressions: Sequence[str]) -> set[str]:
        return {name for expression in expressions for name in self._names.findall(expression)}


def _select(columns: Sequence[str], source: str) -> str:
    return "SELECT " + ",\n".join(columns) + f"\nFROM {source}"

"""The query: each column's entry, the codes of the axes, a lookup in every table, and the probabilities.

Scores are whole numbers of a small unit, which are shorter to write than floats, and add up exactly.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, log10, prod

import numpy as np

from dnb.errors import DnbError, option
from dnb.export.compact import CompactModel, Table, compact
from dnb.export.sql.arrays import PerfectHash, element
from dnb.export.sql.columns import entry_of, hours_of, value_of
from dnb.export.sql.dialects import Dialect, dialect_named, number, total
from dnb.export.sql.steps import Steps
from dnb.jit import Integers
from dnb.model.decision import Decider
from dnb.model.encoders import Encoder
from dnb.model.fitted import FittedModel
from dnb.model.residual import MAX_CUTS
from dnb.model.score_columns import check_names, probability_columns
from dnb.names import matching

_TOLERANCE = 1e-9  # in the log-odds, if every table's score were rounded the same way
_CELLS_A_SCORE = 6  # An empty cell takes two bytes, and a hashed one some twelve more than its score.
_FEW_CELLS = 128  # take fewer bytes than the expressions of a hash
_SAFE_SHARE = 0.75  # of a limit, that a smaller model should aim for
_MANY_NUMBERS = 500_000  # With more, a query that is sure to be refused is not worth writing.
_LEAST_BYTES, _MOST_BYTES = 8, 40  # that a number comes to in a query


def to_sql(model: FittedModel, table: str, dialect_name: str, keep: Sequence[str]) -> str:
    """A query of `table` that gives the `keep` columns, `prediction` and `proba_<class>`.

    Without `keep` it gives every column, in a dialect that can say "all but these".
    """
    dialect, names = dialect_named(dialect_name), probability_columns(model.classes.to_pylist())
    keep = list(dict.fromkeys(matching(name, model.column_types) or name for name in keep))
    has_all = dialect.has_star_except and not keep
    check_names(list(model.column_types) if has_all else keep, ["prediction", *names])
    _check_distinct([*model.column_types, *keep], dialect)
    if model.size > _MANY_NUMBERS:
        _check_length(_LEAST_BYTES * model.size, 0, model, dialect)
    steps = Steps(dialect, [table, *keep, *model.column_types])

    scores = _Scores(compact(model, "SQL"), model.encoders, dialect, steps).columns()
    top = _greatest(dialect, scores)
    odds = [steps.column("odds", f"EXP({_greatest(dialect, [f'{score}-{top}', number(-700)])})") for score in scores]
    chances = [f"{one}/({total(odds)})" for one in odds]
    outputs = [
        f"{_prediction(dialect, model, scores, odds, chances)} AS prediction",
        *(f"{chance} AS {dialect.identifier(name)}" for chance, name in zip(chances, names, strict=True)),
    ]
    read, kept = (list(map(dialect.identifier, some)) for some in (model.column_types, keep))
    query = steps.query(_table_name(dialect, table), read, None if has_all else kept, outputs)
    _check_length(len(query.encode()), steps.length("values", "entries", "codes"), model, dialect)
    return query


class _Scores:
    """Adds the steps up to each class's score."""

    def __init__(self, model: CompactModel, encoders: Sequence[Encoder], dialect: Dialect, steps: Steps) -> None:
        self._model, self._dialect, self._steps, self._entries = model, dialect, steps, dict[int, str]()
        self._scale = 10 ** ceil(log10(max(len(model.tables), 10) / _TOLERANCE / 2))
        for at, reading in model.columns.items():
            input_ = encoders[at].input
            hours = "" if input_.part in (None, "seconds") else steps.column("hours", hours_of(dialect, input_))
            value = steps.column("values", value_of(dialect, input_, reading, hours))
            self._entries[at] = steps.column("entries", entry_of(dialect, value, reading, input_))
        self._tests = self._tests_of({axis for table in model.tables if _is_of_cuts(table) for axis in table.axes})

    def columns(self) -> list[str]:
        """The columns of each class's log-odds against the first."""
        parts, found = list(map(self._lookups, self._model.tables)), []
        for label, intercept in enumerate(self._model.intercept):
            own = [one for lookups in parts if (one := lookups[label])]
            units = self._dialect.double(total(own or ["0"]) + self._dialect.filter_fence)
            found.append(f"{units}/{number(self._scale)}+({number(intercept)})")
        return [self._steps.column("scores", score) for score in (self._dialect.double("0"), *found)]

    def _lookups(self, table: Table) -> list[str | None]:
        """A table's score for each class, or None where it has none."""
        dialect, cell, scores = self._dialect, self._cell(table), np.rint(table.scores * self._scale).astype(np.int64)
        is_dense = table.size * scores.shape[1] <= _CELLS_A_SCORE * len(scores) + _FEW_CELLS + scores.size
        if is_dense or _is_of_cuts(table):
            size, places = table.size, table.cells
        else:
            hashed, cell = PerfectHash.of(table.cells), self._steps.column("cells", cell)
            slot, size = self._steps.column("slots", hashed.slot(dialect, cell)), len(hashed.cells) + 1
            places = np.argsort(hashed.cells)[-len(table.cells) :]
            cell = f"CASE WHEN {element(dialect, hashed.cells, slot)}={cell} THEN {slot} ELSE {size - 1} END"
            cell = self._steps.column("places", cell) if scores.shape[1] > 1 else cell
        items = np.zeros((scores.shape[1], size), np.int64)
        items[:, places] = scores.T
        return [element(dialect, own, cell) if own.any() else None for own in items]

    def _cell(self, table: Table) -> str:
        strides = [prod(table.shape[at + 1 :]) for at in range(len(table.shape))]
        if _is_of_cuts(table):  # There may be more cuts than a step may have columns, so each is tested in place.
            tests = map(self._tests.__getitem__, table.axes)
            return "+".join(
                self._dialect.flag.format(test=test, number=by) for test, by in zip(tests, strides, strict=True)
            )
        axes = (self._model.axes[at] for at in table.axes)
        codes = (self._recoded(axis.column, axis.codes) for axis in axes)
        return "+".join(f"{code}*{by}" if by > 1 else code for code, by in zip(codes, strides, strict=True))

    def _recoded(self, column: int, codes: Integers) -> str:
        return self._steps.column("codes", element(self._dialect, codes, self._entries[column]))

    def _tests_of(self, axes: set[int]) -> dict[int, str]:
        """For each of some cuts, a test for its second code. Entries are ranked so that one comparison will do."""
        by_column, tests = defaultdict[int, list[int]](list), dict[int, str]()
        for at in sorted(axes):
            by_column[self._model.axes[at].column].append(at)
        for column, own in by_column.items():
            sides, kinds = np.unique([self._model.axes[at].codes for at in own], axis=1, return_inverse=True)
            order = _nested_order(sides)
            rank = self._recoded(column, np.argsort(order)[kinds.ravel()])
            tests |= {at: _test(rank, side[order]) for at, side in zip(own, sides, strict=True)}
        return tests


def _is_of_cuts(table: Table) -> bool:
    return set(table.shape) == {2} and 1 < len(table.shape) <= MAX_CUTS


def _nested_order(sides: Integers) -> Integers:
    """An order for the kinds of entry in which each cut (cut, kind) is a threshold, if the cuts are nested."""
    counts = sides.sum(axis=1)
    return np.argsort(sides[(counts > 1) | (counts == counts.max())].sum(axis=0) * 2 + sides.any(axis=0), kind="stable")


def _test(rank: str, side: Integers) -> str:
    """A test for the ranks at which `side` is 1."""
    ones, zeros = np.flatnonzero(side).tolist(), np.flatnonzero(side == 0).tolist()
    if not ones or not zeros or zeros[-1] < ones[0]:
        return f"{rank}>={len(zeros)}"
    if ones[-1] < zeros[0]:
        return f"{rank}<{len(ones)}"
    relation, listed = ("IN", ones) if len(ones) <= len(zeros) else ("NOT IN", zeros)
    return f"{rank} {relation} ({','.join(map(str, listed))})"


def _prediction(dialect: Dialect, model: FittedModel, scores: list[str], odds: list[str], chances: list[str]) -> str:
    decider, merits, first = Decider(model.decision, model.classes), dict(enumerate(scores)), []
    labels = [dialect.literal(label, model.facts.target.name) for label in model.classes.to_pylist()]
    if decider.costs is not None:
        savings = (
            [f"{one}*({number(-cost)})" for one, cost in zip(odds, costs, strict=True)] for costs in decider.costs.T
        )
        merits = dict(enumerate(map(total, savings)))
    elif decider.threshold is not None and decider.positive is not None:
        first = [f"WHEN {chances[decider.positive]}>={number(decider.threshold)} THEN {labels[decider.positive]}"]
        del merits[decider.positive]
    (*earlier, last), best = merits, _greatest(dialect, list(merits.values()))
    branches = [*first, *(f"WHEN {merits[label]}>={best} THEN {labels[label]}" for label in earlier)]
    return f"CASE {' '.join(branches)} ELSE {labels[last]} END"


def _greatest(dialect: Dialect, parts: Sequence[str]) -> str:
    """SQLite's function takes only about a hundred arguments."""
    if len(parts) > 64:
        return _greatest(dialect, [_greatest(dialect, parts[at : at + 64]) for at in range(0, len(parts), 64)])
    return f"{dialect.greatest}({', '.join(parts)})" if len(parts) > 1 else parts[0]


def _table_name(dialect: Dialect, table: str) -> str:
    if not all(parts := table.rsplit(".", 2)):
        raise DnbError(f"{option('table', table)} names no table. Write it as name or schema.name.")
    return ".".join(map(dialect.identifier, parts))


def _check_distinct(columns: Sequence[str], dialect: Dialect) -> None:
    """Raise if two names differ only in case, or in a part that the dialect cuts off."""
    spellings: dict[str, str] = {}
    for name in columns:
        as_read = name.encode()[: dialect.longest_name].decode(errors="ignore").lower()
        if (earlier := spellings.setdefault(as_read, name)) != name:
            raise DnbError(f"{dialect.name} SQL takes the columns {earlier!r} and {name!r} for one. Rename either.")


def _check_length(length: int, for_reading: int, model: FittedModel, dialect: Dialect) -> None:
    """Raise if a query is too long. Its bytes `for_reading` the columns shrink only as the root of the model's size."""
    if length <= dialect.most_bytes:
        return
    root = np.roots([length - for_reading, for_reading, -_SAFE_SHARE * dialect.most_bytes]).max()
    fitting = max(int(min(root**2 * model.size, dialect.most_bytes / _MOST_BYTES)), 1)
    unit = 10 ** max(len(str(fitting)) - 2, 0)  # Two digits are enough.
    size = option("max_size", fitting // unit * unit)
    structure = "" if model.facts.structure == "auto" else f"{option('structure', 'auto')} and "
    raise DnbError(
        f"The query would take at least {length:,} bytes, and {dialect.name} allows {dialect.most_bytes:,}. "
        f"Train with {structure}{size}, for a model that fits."
    )

"""The inputs: public tables, and generated ones of other networks, shapes and layouts than the headline cases use."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from benchmarks import accuracy, text
from benchmarks.workloads import LABEL, SHAPES, Shape, Table, Workloads

SEED = 1763
MEDIUM_ROWS = 1_000_000
LAYOUTS = {
    "no dictionaries": {"use_dictionary": False},
    "row groups of 1,000": {"row_group_size": 1000},
}
_SHAPES = {**SHAPES, "floats": Shape(strings=0, floats=30)}
_MESSAGES = 200_000


def public(workloads: Workloads, *names: str) -> list[Table]:
    """None without a folder of them."""
    return [Table(name, accuracy.file_of(workloads.sets, name)) for name in names if workloads.sets]


def generated(workloads: Workloads, shape: str, rows: int = MEDIUM_ROWS, **changes: int) -> Table:
    name = "-".join(map(str, [shape, rows, *(part for change in changes.items() for part in change)]))
    return Table(shape, workloads.stored(name, workloads.drawn(_shape(shape, rows, **changes))).path)


def foreign(workloads: Workloads) -> list[Table]:
    """Tables that no network of ours could have drawn."""
    return [workloads.test_table(shape) for shape in ("smooth", "clicks")]


def messages(workloads: Workloads) -> Table:
    parts = (text.messages(math.ceil(_MESSAGES * workloads.scale / 2), SEED + part) for part in range(2))
    return workloads.stored("messages", parts)


def other_shapes(workloads: Workloads) -> Iterator[Table]:
    """All but `mixed`."""
    for shape in (shape for shape in _SHAPES if shape != "mixed"):
        yield generated(workloads, shape, MEDIUM_ROWS // 5 if shape == "wide" else MEDIUM_ROWS)


def every_layout(workloads: Workloads) -> Iterator[Table]:
    """Twice the medium size of `categorical`, stored or ordered in awkward ways."""

    def parts() -> Iterator[pa.Table]:
        return workloads.drawn(_shape("categorical", 2 * MEDIUM_ROWS))

    def whole() -> Iterator[pa.Table]:
        yield pa.concat_tables(parts())

    for name, writing in LAYOUTS.items():
        yield workloads.stored(name, parts(), **writing)
    yield workloads.stored("one row group", whole(), row_group_size=1 << 26)
    yield workloads.stored(
        "sorted", (rows.sort_by([(name, "ascending") for name in (LABEL, "x9", "x7")]) for rows in whole())
    )
    yield workloads.stored("skewed", map(_skewed, parts()))


def _shape(name: str, rows: int, **changes: int) -> Shape:
    return replace(_SHAPES[name], rows=rows, seed=SEED, **changes)


def _skewed(rows: pa.Table) -> pa.Table:
    """In each column, and in the label, about 98% of the cells have the first row's value."""
    rng, own = np.random.default_rng(SEED), np.arange(len(rows))
    return pa.table([cells.take(own * (rng.random(len(rows)) < 0.02)) for cells in rows.columns], rows.column_names)

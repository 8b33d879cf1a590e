"""Generated Parquet tables, most of them drawn from a planted tree-augmented network."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import foreign

LABEL = "class"
ROWS_PER_FILE = 500_000
CARDINALITIES = (2, 3, 4, 5, 8, 12, 20, 50, 7, 200)
TEST_ROWS = 500_000
FLOAT_STATES = 8
SEED = 2004


@dataclass(frozen=True)
class Shape:
    strings: int
    floats: int = 0
    ids: int = 0
    classes: int = 2
    null_share: float = 0.0
    rows: int = 10_000_000
    seed: int = SEED


SHAPES = {
    "categorical": Shape(strings=30),
    "mixed": Shape(strings=20, floats=10, classes=3, null_share=0.02),
    "wide": Shape(strings=300, rows=1_000_000),
    "many-classes": Shape(strings=20, classes=100),
    "ids": Shape(strings=10, ids=3),
}
FOREIGN = {"smooth": foreign.smooth, "clicks": foreign.clicks}
FOREIGN_FILES = 6


class Network:
    """A random tree over the columns of a shape, with the class as every column's other parent."""

    def __init__(self, shape: Shape) -> None:
        rng = np.random.default_rng(shape.seed)
        sizes = [*islice(cycle(CARDINALITIES), shape.strings), *[FLOAT_STATES] * shape.floats]
        self.shape = shape
        self.prior = rng.dirichlet(np.full(shape.classes, 8.0))
        self.parents = {child: int(rng.integers(child)) for child in range(1, len(sizes))}
        self.tables = [
            _conditional(rng, shape.classes, sizes[self.parents[node]] if node else 1, size)
            for node, size in enumerate(sizes)
        ]

    @property
    def edges(self) -> list[tuple[str, str]]:
        """The planted (parent, child) pairs."""
        return [(f"x{parent}", f"x{child}") for child, parent in self.parents.items()]

    def sample(self, rows: int, rng: np.random.Generator) -> pa.Table:
        label = rng.choice(self.shape.classes, rows, p=self.prior)
        states: list[np.ndarray] = []
        for node, table in enumerate(self.tables):
            parent = states[self.parents[node]] if node else 0
            states.append(_draw(rng, table.reshape(-1, table.shape[2]), label * table.shape[1] + parent))
        features = {f"x{node}": self._observe(node, state, rng) for node, state in enumerate(states)}
        ids = {f"id{index}": _identifiers(rng, index, label) for index in range(self.shape.ids)}
        return pa.table({**features, **ids, LABEL: _names("k", self.shape.classes).take(label)})

    def _observe(self, node: int, state: np.ndarray, rng: np.random.Generator) -> pa.Array:
        """Show a node's states as strings or as right-skewed floats, some of them missing."""
        missing = rng.random(len(state)) < self.shape.null_share
        if node < self.shape.strings:
            return _names(f"c{node}_value_", self.tables[node].shape[2]).take(pa.array(state, mask=missing))
        return pa.array(np.exp(rng.uniform(state, state + 1) / 2), mask=missing)


def _conditional(rng: np.random.Generator, classes: int, parent_size: int, size: int) -> np.ndarray:
    """P(state | class, parent state). The parent matters most, so that the tree can be recovered."""
    by_parent = rng.lognormal(sigma=0.9, size=(parent_size, size))
    by_class = rng.lognormal(sigma=0.15, size=(classes, 1, size))
    by_both = rng.lognormal(sigma=0.25, size=(classes, parent_size, size))
    weight = by_parent * by_class * by_both
    return weight / weight.sum(axis=2, keepdims=True)


def _draw(rng: np.random.Generator, distributions: np.ndarray, context: np.ndarray) -> np.ndarray:
    """One state a row, from `distributions[context]`: deal each context's multinomial draw to its rows."""
    contexts, size = distributions.shape
    counts = rng.multinomial(np.bincount(context, minlength=contexts), distributions)
    shuffled = rng.permutation(len(context))
    by_context = shuffled[np.argsort(context[shuffled].astype(np.min_scalar_type(contexts)), kind="stable")]
    state = np.empty(len(context), np.int16)
    state[by_context] = np.repeat(np.tile(np.arange(size), contexts), counts.ravel())
    return state


def _identifiers(rng: np.random.Generator, index: int, label: np.ndarray) -> pa.Array:
    """The first ID column is all but unique; the others are long-tailed and depend on the class."""
    if index == 0:
        return pa.array(rng.integers(2**60, size=len(label))).cast(pa.string())
    keys = rng.zipf(1.2, len(label))
    return pa.array(np.where(label % 2, keys * (index + 1), keys)).cast(pa.string())


def _names(prefix: str, count: int) -> pa.Array:
    return pa.array(f"{prefix}{index}" for index in range(count))


@dataclass(frozen=True)
class Table:
    """Some Parquet."""

    shape: str
    path: Path  # a folder, or one file

    @property
    def files(self) -> list[Path]:
        return [self.path] if self.path.is_file() else sorted(self.path.glob("*.parquet"))

    @property
    def schema(self) -> pa.Schema:
        return pq.read_schema(self.files[0])

    @property
    def features(self) -> list[str]:
        return [name for name in self.schema.names if name != LABEL]

    def __str__(self) -> str:
        rows = sum(pq.read_metadata(file).num_rows for file in self.files)
        return f"`{self.shape}`, {f'{rows / 1e6:g}M' if rows % 100_000 == 0 else f'{rows:,}'} rows"


class Workloads:
    """The tables under one folder, each generated the first time that it is asked for.

    `sets` is the folder of public tables, if there is one. `only` is a pattern for the rows of a grid to measure.
    """

    def __init__(self, root: Path, scale: float = 1.0, sets: Path | None = None, only: str = "") -> None:
        # Scaled tables live apart, so that a smoke run never stands in for a full one.
        self.root = root.resolve() if scale == 1 else root.resolve() / f"scale-{scale:g}"
        self.scale = scale
        self.sets = sets
        self.only = only

    def table(self, shape: str) -> Table:
        parts = self._foreign(shape, range(1, FOREIGN_FILES + 1)) if shape in FOREIGN else self.drawn(SHAPES[shape])
        return self.stored(shape, parts)

    def test_table(self, shape: str) -> Table:
        """Other rows from the same network."""
        parts = self._foreign(shape, [0]) if shape in FOREIGN else self.drawn(replace(SHAPES[shape], rows=TEST_ROWS), 0)
        return Table(shape, self.stored(f"{shape}-test", parts).path)

    def _foreign(self, shape: str, parts: Iterable[int]) -> Iterator[pa.Table]:
        for part in parts:
            rows, rng = math.ceil(ROWS_PER_FILE * self.scale), np.random.default_rng([SEED, part])
            columns, is_positive = FOREIGN[shape](SEED, rows, rng)
            yield pa.table({**columns, LABEL: _names("k", 2).take(is_positive.astype(np.int8))})

    def drawn(self, shape: Shape, *draw: int) -> Iterator[pa.Table]:
        """A shape's rows, a file's worth at a time."""
        network, rows = Network(shape), math.ceil(shape.rows * self.scale)
        for part, start in enumerate(range(0, rows, ROWS_PER_FILE)):
            yield network.sample(min(ROWS_PER_FILE, rows - start), np.random.default_rng([shape.seed, *draw, part + 1]))

    def stored(self, name: str, parts: Iterable[pa.Table], **writing: Any) -> Table:
        """The table of this name. If it is not there yet, each of `parts` is written as a file."""
        table = Table(name, self.root / name)
        if not table.path.exists():
            with _staged(table.path) as folder:
                for number, part in enumerate(parts):
                    pq.write_table(part, folder / f"part-{number:04}.parquet", **writing)
        return table

    @contextmanager
    def linked(self, shape: str, *, copies: int = 1, files: int | None = None) -> Iterator[Table]:
        """A temporary table of hard links: `copies` of each of a table's first `files` files."""
        originals = self.table(shape).files[:files]
        with tempfile.TemporaryDirectory(prefix="links-", dir=self.root) as folder:
            for part, original in enumerate(originals * copies):
                Path(folder, f"part-{part:04}.parquet").hardlink_to(original)
            yield Table(shape, Path(folder))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the same disk as the tables."""
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.root) as folder:
            yield Path(folder)


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A folder that appears at `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="staging-", dir=path.parent) as staging:
        folder = Path(staging, path.name)
        folder.mkdir()
        yield folder
        folder.rename(path)

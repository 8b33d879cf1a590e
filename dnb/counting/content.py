"""Hashes of what rows hold. Samples and folds go by these, and so do not depend on where a row stands."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.hashing import Hashes, hash_table, mixed, scrambled, value_hashes
from dnb.dataset.arrays import decoded, epoch_seconds, numbers
from dnb.dataset.batch import Cells
from dnb.dataset.inputs import Input
from dnb.dataset.types import Kind, kind_of, plain
from dnb.jit import Floats, Integers, kernel


@dataclass(frozen=True)
class Content:
    """The inputs that make up a row's content."""

    inputs: Sequence[Input]

    @property
    def columns(self) -> list[str]:
        """The columns that must be read."""
        return [input_.column for input_ in self.inputs]

    def hashes(self, cells: Cells, rows: int) -> Hashes:
        """Each row's hash. Copies share one."""
        hashes = np.zeros(rows, np.uint64)
        for position, column in enumerate(input_.read(cells) for input_ in self.inputs):
            if kind_of(plain(column.type)) is Kind.TEXT:  # Each distinct text is hashed just once.
                places, bits = hash_table(column)
                add_hashes(bits, position, table := np.zeros_like(bits))
                _add_from(table, places, hashes)
            else:
                add_hashes(cell_bits(column), position, hashes)
        return hashes


def cell_bits(column: pa.Array) -> Hashes:
    """For each cell, 64 bits that equal cells share: those of a number as a double, or else a hash of its text."""
    type_ = column.type.value_type if isinstance(column, pa.DictionaryArray) else column.type
    if (kind := kind_of(type_)) is Kind.STRING_LIST:
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "\0")
    return _number_bits(numbers(column)) if kind is Kind.NUMBER else value_hashes(column)


def exact_bits(column: pa.Array) -> Hashes:
    """As `cell_bits`, but integers too large for a double stay apart, and a time is the same in any unit."""
    type_ = column.type.value_type if isinstance(column, pa.DictionaryArray) else column.type
    if kind_of(type_) is Kind.TIME:
        return _number_bits(epoch_seconds(column, ""))
    if type_ not in (pa.int64(), pa.uint64()):
        return cell_bits(column)
    whole = pc.fill_null(decoded(column), 0).to_numpy()
    return cell_bits(column) + np.where(np.abs(whole) >= 1 << 53, mixed(whole.astype(np.uint64)), np.uint64(0))


def hash_rows(columns: Iterable[Hashes], rows: int) -> Hashes:
    """The hash of each row of some columns of bits: the sum of its cells' hashes."""
    hashes = np.zeros(rows, np.uint64)
    for position, bits in enumerate(columns):
        add_hashes(bits, position, hashes)
    return hashes


@kernel
def add_hashes(bits: Hashes, position: int, hashes: Hashes) -> None:
    """Add to `hashes` those of the cells of the column at `position`."""
    salt = scrambled(np.uint64(position))
    for row in range(len(bits)):
        hashes[row] += scrambled(bits[row] ^ salt)


@kernel
def _add_from(table: Hashes, places: Integers, hashes: Hashes) -> None:
    for row in range(len(places)):
        hashes[row] += table[places[row]]


@kernel
def _number_bits(values: Floats) -> Hashes:
    """A missing number gets 0, as any missing cell does. Zero takes the bits of -0.0 to stay apart from it."""
    bits = np.empty(len(values), np.uint64)
    for row in range(len(values)):
        value = values[row]
        bits[row] = np.float64(-0.0 if value == 0 else value if value == value else 0.0).view(np.uint64)
    return bits

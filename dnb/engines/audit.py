"""Passes over a lazy DataFrame, which is computed anew for each, and so must be seen to give the same rows."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from dnb.counting.content import cell_bits
from dnb.counting.hashing import Hashes, mixed
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import FrameScan, Partial, Reduction, Result
from dnb.dataset.types import Kind, kind_of, plain
from dnb.errors import DnbError

Sums = dict[str, int]
"""By what would have changed if the sum did, in words for a message; a second line only tells sums apart."""

_ROWS = "rows"
_ODD = np.uint64(0x100000001B3)


def audited(reduction: Reduction[Partial, Result]) -> Reduction[tuple[Partial, Sums], tuple[Result, Sums]]:
    """The same pass, which also gives the number of rows and sums of hashes, which no order of rows changes."""

    def fold(batches: Iterable[Batch]) -> tuple[Partial, Sums]:
        sums = {_ROWS: 0}

        def summed(batch: Batch) -> Batch:
            sums.update(_added([sums, _sums(batch)]))
            return batch

        return reduction.fold(map(summed, batches)), sums

    def combine(parts: Sequence[tuple[Partial, Sums]]) -> tuple[Partial, Sums]:
        return reduction.combine([part for part, _ in parts]), _added([sums for _, sums in parts])

    return Reduction(fold, combine, lambda part: (reduction.finalise(part[0]), part[1]))


def audit_result(scan: FrameScan, outcome: tuple[Result, Sums]) -> Result:
    """The result of an audited pass, if it met the rows that earlier passes did."""
    result, sums = outcome
    scan.sums.setdefault(_ROWS, scan.rows)
    for name, total in sums.items():
        if scan.sums.setdefault(name, total) != total:
            raise DnbError(
                f"The DataFrame gave other {name.splitlines()[0]} when it was computed again. "
                "Persist it, or write it to Parquet, and give dnb that."
            )
    return result


def _sums(batch: Batch) -> Sums:
    """A sum of hashes for each column, and one for whole rows, which sees values that only change places."""
    sums, whole, names = {_ROWS: batch.rows}, np.zeros(batch.rows, np.uint64), sorted(batch.columns)
    for name in names:
        hashes = mixed(_bits(batch.columns[name]))
        sums[f"values of {name!r}"] = int(hashes.sum())
        whole *= _ODD
        whole += hashes
    return {**sums, f"{_ROWS}\n{names}": int(mixed(whole).sum())}


def _bits(cells: pa.Array) -> Hashes:
    if kind_of(plain(cells.type)) is Kind.NESTED:
        return np.asarray(cells.is_null().to_numpy(zero_copy_only=False), np.uint64)
    return cell_bits(cells)


def _added(parts: Sequence[Sums]) -> Sums:
    return {name: sum(part.get(name, 0) for part in parts) % (1 << 64) for part in parts for name in part}

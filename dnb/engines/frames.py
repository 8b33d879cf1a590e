"""Passes over a lazy DataFrame, which is computed anew for each, and so must be seen to give the same rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import numbers
from dnb.counting.hashing import mixed, value_hashes
from dnb.counting.reduction import Batch, FrameScan, Partial, Reduction, Result
from dnb.errors import DnbError

Sums = dict[str, int]

_ROWS = ""  # No column can have this name.


def audited(reduction: Reduction[Partial, Result]) -> Reduction[tuple[Partial, Sums], tuple[Result, Sums]]:
    """The same pass, which also gives the number of rows and a sum of each column's hashes."""
    auditor = _Auditor(reduction)
    return Reduction(auditor.fold, auditor.combine, auditor.finalise)


def checked(scan: FrameScan, outcome: tuple[Result, Sums]) -> Result:
    """The result of an audited pass, if it met the rows that earlier passes did."""
    result, sums = outcome
    scan.sums.setdefault(_ROWS, scan.rows)
    for name, total in sums.items():
        if scan.sums.setdefault(name, total) != total:
            raise DnbError(
                f"The DataFrame gave {f'other values of {name!r}' if name else 'other rows'} when it was computed "
                "again. Persist it, or write it to Parquet, and give dnb that."
            )
    return result


@dataclass(frozen=True)
class _Auditor(Generic[Partial, Result]):
    reduction: Reduction[Partial, Result]

    def fold(self, batches: Iterable[Batch]) -> tuple[Partial, Sums]:
        parts: list[Sums] = [{_ROWS: 0}]

        def summed() -> Iterator[Batch]:
            for batch in batches:
                sums = {name: _checksum(cells) for name, cells in batch.columns.items()}
                parts[0] = _added([parts[0], {_ROWS: batch.rows, **sums}])
                yield batch

        return self.reduction.fold(summed()), parts[0]

    def combine(self, parts: Sequence[tuple[Partial, Sums]]) -> tuple[Partial, Sums]:
        return self.reduction.combine([part for part, _ in parts]), _added([sums for _, sums in parts])

    def finalise(self, partial: tuple[Partial, Sums]) -> tuple[Result, Sums]:
        return self.reduction.finalise(partial[0]), partial[1]


def _checksum(cells: pa.Array) -> int:
    if pa.types.is_nested(cells.type):
        return int(cells.null_count)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        return int(mixed(np.nan_to_num(numbers(cells), nan=np.pi).view(np.uint64)).sum())
    return int(value_hashes(cells).sum())


def _added(parts: Sequence[Sums]) -> Sums:
    return {name: sum(part.get(name, 0) for part in parts) % (1 << 64) for part in parts for name in part}

"""The columns that did most for each row's prediction, fast enough to write beside every score."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import indexed
from dnb.counting.jit import Floats, Integers, kernel
from dnb.network.columns import whole_features
from dnb.network.encoder import Encoder
from dnb.network.lookup import Lookup
from dnb.network.naming import statements
from dnb.network.network import Network
from dnb.network.scorer import Scorer

_VALUES_AT_ONCE = 1 << 19


class Reasons:
    """Credits each column with its own terms, and with an equal share of each term that it has with others."""

    def __init__(self, network: Network, count: int) -> None:
        self._count, whole = count, whole_features(network.columns)
        self._encoder = Encoder(network.columns, whole)
        shares: list[list[Lookup]] = [[] for _ in network.columns]
        for term in network.terms:
            for column in (columns := network.columns_of(term)):
                shares[column] += [lookup.scaled(1 / len(columns)) for lookup in term.lookups]
        self._scorer = Scorer(shares, network.sizes, len(network.classes))
        texts = list(map(statements, network.columns, whole))
        self._texts, self._starts = pa.concat_arrays(texts), np.cumsum([0, *map(len, texts[:-1])])

    @property
    def types(self) -> dict[str, pa.DataType]:
        """The columns that `find` gives."""
        kinds = (("", pa.string()), ("_log_odds", pa.float64()))
        return {f"reason_{rank}{suffix}": type_ for rank in range(1, self._count + 1) for suffix, type_ in kinds}

    def find(self, cells: Mapping[str, pa.Array], codes: Integers, between: Integers) -> list[pa.Array]:
        """Each reason's text and log-odds for the first class of `between`, strongest first; null once none is left."""
        rows, step = codes.shape[1], max(_VALUES_AT_ONCE // len(self._starts), 1)
        columns, credits = np.zeros((self._count, rows), np.int64), np.zeros((self._count, rows))
        for start in range(0, rows, step):
            part = slice(start, start + step)
            by_column = self._scorer.contrasts(np.ascontiguousarray(codes[:, part]), between[:, part].copy())
            _keep_largest(by_column, start, columns, credits)
        places = self._starts[columns] + np.take_along_axis(self._encoder.encode(cells, rows), columns, axis=0)
        found = []
        for place, credit in zip(places, credits, strict=True):
            positions, used = indexed(pa.array(place))
            indices = pa.array(positions.view(np.int32), mask=credit <= 0)
            found += [
                pa.DictionaryArray.from_arrays(indices, self._texts.take(used)),
                pa.array(credit, mask=credit <= 0),
            ]
        return found


@kernel
def _keep_largest(by_column: Floats, start: int, columns: Integers, credits: Floats) -> None:
    for column in range(len(by_column)):
        for at in range(by_column.shape[1]):
            credit, row, rank = by_column[column, at], start + at, len(credits)
            while rank and credit > credits[rank - 1, row]:
                rank -= 1
                if rank + 1 < len(credits):
                    columns[rank + 1, row], credits[rank + 1, row] = columns[rank, row], credits[rank, row]
            if rank < len(credits):
                columns[rank, row], credits[rank, row] = column, credit

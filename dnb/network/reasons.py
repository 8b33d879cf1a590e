"""The columns that did most for each row's prediction, fast enough to write beside every score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import indexed
from dnb.counting.coded import Codes
from dnb.counting.jit import Floats, Integers, kernel
from dnb.counting.words import Bag
from dnb.network.columns import whole_features
from dnb.network.encoder import Encoder
from dnb.network.lookup import Lookup
from dnb.network.naming import statements
from dnb.network.network import Network

_VALUES_AT_ONCE = 1 << 19


class Reasons:
    """Credits each column with its own terms, and with an equal share of each term that it has with others.

    In a text, each word is credited on its own.
    """

    def __init__(self, network: Network, count: int) -> None:
        self._count, whole = count, whole_features(network.columns)
        self._encoder = Encoder(network.columns, whole)
        shares: list[list[Lookup]] = [[] for _ in network.columns]
        for term in network.terms:
            for column in (columns := network.columns_of(term)):
                shares[column] += [lookup.scaled(1 / len(columns)) for lookup in term.lookups]
        self._words = {text: shares[text][0] for text in network.texts if shares[text]}
        self._scorer = network.scorer([[] if at in self._words else share for at, share in enumerate(shares)])
        texts = list(map(statements, network.columns, whole))
        self._texts, self._starts = pa.concat_arrays(texts), np.cumsum([0, *map(len, texts[:-1])])

    @property
    def types(self) -> dict[str, pa.DataType]:
        """The columns that `find` gives."""
        kinds = (("", pa.string()), ("_log_odds", pa.float64()))
        return {f"reason_{rank}{suffix}": type_ for rank in range(1, self._count + 1) for suffix, type_ in kinds}

    def find(self, cells: Mapping[str, pa.Array], codes: Codes, between: Integers) -> list[pa.Array]:
        """Each reason's text and log-odds for the first class of `between`, strongest first; null once none is left."""
        rows, step = codes.rows, max(_VALUES_AT_ONCE // len(self._starts), 1)
        columns, credits = np.zeros((self._count, rows), np.int64), np.zeros((self._count, rows))
        for start in range(0, rows, step):
            part = slice(start, start + step)
            by_column = self._scorer.contrasts(codes.take(part), between[:, part].copy())
            _keep_largest(by_column, start, columns, credits)
        places = self._starts[columns] + np.take_along_axis(self._encoder.encode(cells, rows), columns, axis=0)
        for text, lookup in self._words.items():
            words, more = strongest_words(codes.bags[text], lookup, between, self._count)
            places, credits = np.vstack([places, self._starts[text] + words]), np.vstack([credits, more])
            order = np.argsort(-credits, axis=0, kind="stable")[: self._count]
            places, credits = np.take_along_axis(places, order, axis=0), np.take_along_axis(credits, order, axis=0)
        found = []
        for place, credit in zip(places, credits, strict=True):
            positions, used = indexed(pa.array(place))
            indices = pa.array(positions.view(np.int32), mask=credit <= 0)
            found += [
                pa.DictionaryArray.from_arrays(indices, self._texts.take(used)),
                pa.array(credit, mask=credit <= 0),
            ]
        return found


def strongest_words(bag: Bag, lookup: Lookup, between: Integers, count: int) -> tuple[Integers, Floats]:
    """The words (rank, row) that speak most for the first class of `between`, and by how much; 0 once none does."""
    shape = count, len(bag.starts) - 1
    words, credits = np.zeros(shape, np.int64), np.zeros(shape)
    _keep_strongest(*bag, lookup.factors, between, words, credits)
    return words, credits


@kernel
def _keep_largest(by_column: Floats, start: int, columns: Integers, credits: Floats) -> None:
    for column in range(len(by_column)):
        for at in range(by_column.shape[1]):
            if by_column[column, at] > credits[-1, start + at]:
                _insert(column, by_column[column, at], start + at, columns, credits)


@kernel
def _keep_strongest(
    starts: Integers, codes: Integers, factors: Floats, between: Integers, words: Integers, credits: Floats
) -> None:
    sums = np.zeros(len(factors))
    for row in range(len(starts) - 1):
        for code in codes[starts[row] : starts[row + 1]]:
            sums[code] += factors[code, between[0, row]] - factors[code, between[1, row]]
        for code in codes[starts[row] : starts[row + 1]]:
            if sums[code] > credits[-1, row]:
                _insert(np.int64(code), sums[code], row, words, credits)
            sums[code] = 0


@kernel
def _insert(name: Any, credit: float, row: int, names: Integers, credits: Floats) -> None:
    rank = len(credits) - 1
    while rank and credit > credits[rank - 1, row]:
        names[rank, row], credits[rank, row] = names[rank - 1, row], credits[rank - 1, row]
        rank -= 1
    names[rank, row], credits[rank, row] = name, credit

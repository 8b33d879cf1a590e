"""The columns that did most for each row's prediction, fast enough to write beside every score."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dnb.counting.views import Codes, View
from dnb.counting.words import Bag
from dnb.dataset.arrays import numbers
from dnb.dataset.batch import Cells
from dnb.dataset.types import plain
from dnb.jit import Floats, Integers, kernel
from dnb.model.encoders import Bins, Encoder
from dnb.model.explanations.attribution import attribution_of
from dnb.model.explanations.naming import MISSING, statements
from dnb.model.explanations.ranges import Range, broad_ranges
from dnb.model.explanations.stop_words import stop_words
from dnb.model.fitted import FittedModel
from dnb.model.predictor import top_two

_ROWS_AT_ONCE, _VALUES_AT_ONCE = 1 << 15, 1 << 21
_LEAST_CREDIT = 1e-10  # Less is what rounding leaves of nothing.


class Reasons:
    """The largest contributions for each row's prediction, against the likeliest other class.

    A reason names a category's value, the broad range that holds a number, or a word that is not a stop word.
    """

    def __init__(self, model: FittedModel, count: int) -> None:
        attribution, self._predictor, self._count = attribution_of(model), model.predictor, count
        self._credits, self._numbers, self._words = attribution.credits, dict[int, _Numbers](), dict[int, Floats]()
        texts = []
        for at, encoder in enumerate(model.encoders):
            if encoder.is_numeric:
                self._numbers[at] = _Numbers(encoder, broad_ranges(encoder, at, attribution).ranges)
                texts.append(self._numbers[at].statements)
            else:
                texts.append(statements(encoder, View.whole(at, encoder.coding.size)))
            if encoder.is_text:
                is_named = np.append(~stop_words(encoder, model.counts.columns[at]), [False, False])
                self._words[at] = attribution.effects[at] * is_named[:, None]
        self._texts, self._starts = pa.concat_arrays(texts), np.cumsum([0, *map(len, texts[:-1])])
        self._columns = pa.array(model.column_types, pa.string())
        places = {name: place for place, name in enumerate(model.column_types)}
        self._column_of = np.array([places[encoder.input.column] for encoder in model.encoders], np.int32)

    @property
    def schema(self) -> pa.Schema:
        """The columns that `find` gives."""
        kinds = (("", pa.string()), ("_column", pa.string()), ("_log_odds", pa.float64()))
        return pa.schema(
            (f"reason_{rank + 1}{suffix}", type_) for rank in range(self._count) for suffix, type_ in kinds
        )

    def table(self, cells: Cells, rows: int) -> pa.Table:
        """The reasons of some rows."""
        codes = self._predictor.encode(cells, rows)
        log_odds = self._predictor.log_odds(codes)
        found = self.find(cells, codes, log_odds, self._predictor.decide(log_odds)[1])
        return pa.table(found, self.schema.names).cast(self.schema)

    def find(self, cells: Cells, codes: Codes, log_odds: Floats, decided: Integers) -> list[pa.Array]:
        """The columns of `schema` for rows that have been scored, with text as dictionaries. Null once none is left."""
        first, second = top_two(log_odds, self._predictor.intercept)
        between = np.array([decided, np.where(first == decided, second, first)])
        features, credits = self._strongest_features(codes, between)
        named = codes.matrix.copy()
        for at, ranges in self._numbers.items():
            named[at] = ranges.locate(cells)
        places = self._starts[features] + np.take_along_axis(named, features, axis=0)
        for text, scores in self._words.items():
            words, more = strongest_words(codes.bags[text], scores, between, self._count)
            both = (features, np.full_like(words, text)), (places, self._starts[text] + words), (credits, more)
            order = np.argsort(-np.vstack([credits, more]), axis=0, kind="stable")[: self._count]
            features, places, credits = (np.take_along_axis(np.vstack(pair), order, axis=0) for pair in both)
        return [column for rank in zip(features, places, credits, strict=True) for column in self._of_rank(*rank)]

    def _of_rank(self, features: Integers, places: Integers, credits: Floats) -> list[pa.Array]:
        """The three columns of one reason. There may be many texts, so its dictionary holds only those in use."""
        used, absent = np.flatnonzero(np.bincount(places)), credits <= _LEAST_CREDIT
        renumbered = np.zeros(len(self._texts), np.int32)
        renumbered[used] = np.arange(len(used))
        return [
            pa.DictionaryArray.from_arrays(renumbered[places], self._texts.take(used), mask=absent, safe=False),
            pa.DictionaryArray.from_arrays(self._column_of[features], self._columns, mask=absent, safe=False),
            pa.array(credits, mask=absent),
        ]

    def _strongest_features(self, codes: Codes, between: Integers) -> tuple[Integers, Floats]:
        """The features (rank, row) that contribute most, texts aside, and their contributions."""
        step = min(_ROWS_AT_ONCE, max(_VALUES_AT_ONCE // len(self._starts), 1))
        features, credits = np.zeros((self._count, codes.rows), np.int64), np.zeros((self._count, codes.rows))
        for start in range(0, codes.rows, step):
            part = slice(start, start + step)
            _keep_largest(self._credits.contrasts(codes.take(part), between[:, part]), start, features, credits)
        return features, credits


class _Numbers:
    """States which broad range a number is in. A fraction where training had whole numbers has its own wording."""

    def __init__(self, encoder: Encoder, ranges: Sequence[Range]) -> None:
        self._input, self._whole = encoder.input, ranges[0].whole
        self._bins = Bins(np.array([one.low for one in ranges[1:]], np.float64))
        usual, fractional = (
            [one._replace(whole=whole).statement(encoder.name) for one in ranges] for whole in (self._whole, False)
        )
        self.statements = pa.array([*usual, f"{encoder.name} = {MISSING}", *fractional], pa.string())

    def locate(self, cells: Cells) -> Integers:
        """Each row's position in `statements`."""
        places, _ = self._bins.locate(values := self._input.read(cells))
        if self._whole and not pa.types.is_integer(plain(values.type)):
            floats = numbers(values)
            if (is_fraction := np.floor(floats) < floats).any():
                return np.asarray(places + is_fraction * (self._bins.size + 1))
        return places


def strongest_words(bag: Bag, scores: Floats, between: Integers, count: int) -> tuple[Integers, Floats]:
    """The words (rank, row) that speak most for the first class of `between`, and by how much; 0 once none does."""
    shape = count, len(bag.starts) - 1
    words, credits = np.zeros(shape, np.int64), np.zeros(shape)
    _keep_strongest(*bag, scores, between, words, credits)
    return words, credits


@kernel
def _keep_largest(by_column: Floats, start: int, columns: Integers, credits: Floats) -> None:
    """Pass each column down every row's ranking, swapping it for any less. With no branches, that vectorises."""
    passed, passed_columns = np.empty(512), np.empty(512, columns.dtype)
    for begin in range(0, by_column.shape[1], 512):
        for column in range(len(by_column)):
            new = by_column[column, begin : begin + 512]
            for row in range(len(new)):
                passed[row], passed_columns[row] = new[row], column
            for rank in range(min(column + 1, len(credits))):
                held, held_columns = credits[rank, start + begin :], columns[rank, start + begin :]
                for row in range(len(new)):
                    ours, our_column = passed[row], passed_columns[row]
                    theirs, their_column = held[row], held_columns[row]
                    swap = (our_column ^ their_column) * (ours > theirs)
                    held[row], passed[row] = max(ours, theirs), min(ours, theirs)
                    held_columns[row], passed_columns[row] = their_column ^ swap, our_column ^ swap


@kernel
def _keep_strongest(
    starts: Integers, codes: Integers, scores: Floats, between: Integers, words: Integers, credits: Floats
) -> None:
    sums = np.zeros(len(scores))
    for row in range(len(starts) - 1):
        for code in codes[starts[row] : starts[row + 1]]:
            sums[code] += scores[code, between[0, row]] - scores[code, between[1, row]]
        for code in codes[starts[row] : starts[row + 1]]:
            credit, rank, sums[code] = sums[code], len(credits), 0
            while rank and credit > credits[rank - 1, row]:
                rank -= 1
                if rank + 1 < len(credits):
                    words[rank + 1, row], credits[rank + 1, row] = words[rank, row], credits[rank, row]
                words[rank, row], credits[rank, row] = code, credit

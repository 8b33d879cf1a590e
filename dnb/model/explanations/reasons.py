"""The columns that did most for each row's prediction, fast enough to write beside every score."""

import numpy as np
import pyarrow as pa

from dnb.counting.views import Codes
from dnb.counting.words import Bag
from dnb.jit import Floats, Integers, kernel
from dnb.model.encoders import whole_views
from dnb.model.explanations.naming import statements
from dnb.model.fitted import FittedModel
from dnb.model.residual import by_cut
from dnb.model.scorer import Scorer
from dnb.model.terms import Lookup

_VALUES_AT_ONCE = 1 << 19


class Reasons:
    """Credits each column with its own terms, and with an equal share of each term that it has with others.

    A residual term's columns each get what their cut changed. In a text, each word is credited on its own.
    """

    def __init__(self, model: FittedModel, count: int) -> None:
        self._count, whole = count, whole_views(model.encoders)
        shares: dict[frozenset[int], list[Lookup]] = {}
        for term in model.terms:
            if model.is_counted(term):
                shares.setdefault(frozenset(model.encoders_in(term)), []).extend(term.lookups)
            else:
                for step in by_cut(term.lookups[0]):
                    shares.setdefault(frozenset([model.views[step.views[-1]].column]), []).append(step)
        self._word_lookups = {text: own[0] for text in model.texts if (own := shares.pop(frozenset([text]), None))}
        columns = list(map(sorted, shares))
        self._scorer = Scorer(list(shares.values()), model.views, len(model.classes), shared_by=columns)
        texts = list(map(statements, model.encoders, whole))
        self._texts, self._starts = pa.concat_arrays(texts), np.cumsum([0, *map(len, texts[:-1])])

    @property
    def types(self) -> dict[str, pa.DataType]:
        """The columns that `find` gives."""
        kinds = (("", pa.string()), ("_log_odds", pa.float64()))
        return {f"reason_{rank}{suffix}": type_ for rank in range(1, self._count + 1) for suffix, type_ in kinds}

    def find(self, codes: Codes, between: Integers) -> list[pa.Array]:
        """Each reason's text and log-odds for the first class of `between`, strongest first; null once none is left."""
        rows, step = codes.rows, max(_VALUES_AT_ONCE // len(self._starts), 1)
        columns, credits = np.zeros((self._count, rows), np.int64), np.zeros((self._count, rows))
        for start in range(0, rows, step):
            part = slice(start, start + step)
            by_column = self._scorer.contrasts(codes.take(part), between[:, part])
            _keep_largest(by_column, start, columns, credits)
        places = self._starts[columns] + np.take_along_axis(codes.matrix, columns, axis=0)
        for text, lookup in self._word_lookups.items():
            words, more = strongest_words(codes.bags[text], lookup, between, self._count)
            places, credits = np.vstack([places, self._starts[text] + words]), np.vstack([credits, more])
            order = np.argsort(-credits, axis=0, kind="stable")[: self._count]
            places, credits = np.take_along_axis(places, order, axis=0), np.take_along_axis(credits, order, axis=0)
        found = []
        for place, credit in zip(places, credits, strict=True):
            used, absent = np.flatnonzero(np.bincount(place)), credit <= 0
            numbers = np.zeros(len(self._texts), np.int32)
            numbers[used] = np.arange(len(used))
            texts = pa.DictionaryArray.from_arrays(numbers[place], self._texts.take(used), mask=absent, safe=False)
            found += [texts, pa.array(credit, mask=absent)]
        return found


def strongest_words(bag: Bag, lookup: Lookup, between: Integers, count: int) -> tuple[Integers, Floats]:
    """The words (rank, row) that speak most for the first class of `between`, and by how much; 0 once none does."""
    shape = count, len(bag.starts) - 1
    words, credits = np.zeros(shape, np.int64), np.zeros(shape)
    _keep_strongest(*bag, lookup.scores, between, words, credits)
    return words, credits


@kernel
def _keep_largest(by_column: Floats, start: int, columns: Integers, credits: Floats) -> None:
    """Insert each column into every row's ranking, from the last rank up, with selects in place of branches."""
    for begin in range(0, by_column.shape[1], 512):
        for column in range(len(by_column)):
            new, first = by_column[column, begin : begin + 512], start + begin
            for rank in range(min(column, len(credits) - 1), -1, -1):
                held, above = credits[rank, first:], credits[max(rank - 1, 0), first:]
                name, name_above = columns[rank, first:], columns[max(rank - 1, 0), first:]
                for row in range(len(new)):
                    enters, pushes = new[row] > held[row], (new[row] > above[row]) & (rank > 0)
                    name[row] = name_above[row] if pushes else column if enters else name[row]
                    held[row] = above[row] if pushes else max(new[row], held[row])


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

"""Sums of a model's lookups for some rows, as log-odds."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from dnb.counting.views import Codes, View
from dnb.jit import Floats, Integers, kernel
from dnb.model.program import Program, run_program
from dnb.model.terms import Lookup, joined


class Scorer:
    """Computes several sums of lookups. Only odds matter, so each is kept relative to the first class.

    With `shared_by`, `contrasts` gives a line for each column instead: its equal share of every sum that lists it.
    """

    def __init__(
        self,
        sums: Sequence[Sequence[Lookup]],
        views: Sequence[View],
        class_count: int,
        texts: Collection[int] = (),
        shared_by: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self._lines = len(sums) if shared_by is None else 1 + max(view.column for view in views)
        self._of_words = [(index, one) for index, some in enumerate(sums) for one in some if one.views[0] in texts]
        steps = [
            (lookup if len(lines) == 1 else lookup.scaled(1 / len(lines)), lines)
            for some, lines in zip(sums, shared_by or [[index] for index in range(len(sums))], strict=True)
            for lookup in _fewest([lookup for lookup in some if lookup.views[0] not in texts], views)
        ]
        self._program = Program.of(steps, views, class_count)

    def log_odds(self, codes: Codes) -> Floats:
        """The sums (sum, row, class), for every class but the first, against it."""
        out = np.zeros((self._lines, codes.rows, self._program.scores.shape[1]))
        run_program(codes.matrix, tuple(self._program), None, out)
        for index, lookup in self._of_words:
            out[index] += _word_sums(*codes.bags[lookup.views[0]], lookup.scores)[:, 1:]
        return out

    def contrasts(self, codes: Codes, between: Integers) -> Floats:
        """The sums (sum, row), as log-odds of each row's class `between[0]` against its class `between[1]`."""
        out = np.zeros((self._lines, codes.rows, 1))
        run_program(codes.matrix, tuple(self._program), np.ascontiguousarray(between, np.int32), out)
        for index, lookup in self._of_words:
            sums = _word_sums(*codes.bags[lookup.views[0]], lookup.scores)
            out[index, :, 0] += np.subtract(*np.take_along_axis(sums.T, between, axis=0))
        return out[:, :, 0]


@kernel
def _word_sums(starts: Integers, codes: Integers, scores: Floats) -> Floats:
    """The sum (row, class) of each row's words, against the first class."""
    sums = np.zeros((len(starts) - 1, scores.shape[1]))
    for row in range(len(sums)):
        for code in codes[starts[row] : starts[row + 1]]:
            for label in range(1, scores.shape[1]):
                sums[row, label] += scores[code, label] - scores[code, 0]
    return sums


def _fewest(lookups: Sequence[Lookup], views: Sequence[View]) -> list[Lookup]:
    """Lookups with the same sum that are quicker to find."""
    used = {view for lookup in lookups for view in lookup.views}
    cuts = {view for view in used if views[view].codes.max() < views[view].size}
    of_cuts = dict.fromkeys(one for one in lookups if cuts.issuperset(one.views) and one.cells is not None)
    others = (lookup.densified() for lookup in lookups if lookup not in of_cuts)
    return joined(list(others)) + list(map(_compact, of_cuts))


def _compact(lookup: Lookup) -> Lookup:
    """The lookup without room for unknown codes, which makes a table of cuts small enough to hold whole."""
    assert lookup.cells is not None
    shape = tuple(size - 1 for size in lookup.shape)
    cells = np.ravel_multi_index(np.unravel_index(lookup.cells, lookup.shape), shape, mode="clip")
    return replace(lookup, shape=shape, cells=cells).densified()

"""Adding up lookups, row by row."""

from collections.abc import Collection, Sequence

import numpy as np

from dnb.counting.views import Codes, View
from dnb.jit import Floats, Integers, kernel
from dnb.model.prediction.program import Program, run_program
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
            for lookup in joined([lookup for lookup in some if lookup.views[0] not in texts])
        ]
        self._program = Program.of(steps, views, class_count)

    def log_odds(self, codes: Codes) -> Floats:
        """The sums (sum, row, class), for every class but the first, against it."""
        out = np.zeros((self._lines, codes.rows, self._program.scores.shape[1]))
        run_program(codes.matrix, *self._program, None, out)
        for index, lookup in self._of_words:
            out[index] += _word_sums(*codes.bags[lookup.views[0]], lookup.scores)[:, 1:]
        return out

    def contrasts(self, codes: Codes, between: Integers) -> Floats:
        """The sums (sum, row), as log-odds of each row's class `between[0]` against its class `between[1]`."""
        out = np.zeros((self._lines, codes.rows, 1))
        run_program(codes.matrix, *self._program, np.ascontiguousarray(between, np.int32), out)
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

"""The residual terms of a model: tables of yes/no cuts, whose scores were fitted and do not follow from its counts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from dnb.counting.views import View
from dnb.jit import Floats, Integers
from dnb.model.terms import Lookup, Term, numbers_in

MAX_CUTS = 10  # in a term


@dataclass(frozen=True, eq=False)
class ResidualTerms:
    """Each term is one lookup, whose axes are positions in `cuts`. A cut is a view of size 2 with no unknown code."""

    cuts: Sequence[View] = ()
    lookups: Sequence[Lookup] = ()
    effects: Sequence[float] = ()  # by term: how far it moved the log-odds of a training row, on average
    words: Mapping[int, Floats] = field(default_factory=dict)  # by text: scores (word, class), the last for unknown
    weight: float = 0.0  # in the model: without this factor, the terms and the prior would make a model on their own
    first_stacked: int | None = None  # The terms from here on are no part of that model, but complete the counted ones.

    @property
    def standalone(self) -> Sequence[Lookup]:
        """The terms that make a model on their own."""
        return self.lookups[: self.first_stacked]

    @property
    def size(self) -> int:
        """How many numbers the terms hold."""
        return sum(map(numbers_in, [*(lookup.scores for lookup in self.lookups), *self.words.values()]))

    def added_to(self, counted: Sequence[Term], first_view: int) -> list[Term]:
        """Some counted terms and then these, whose cuts follow `first_view` other views. A text keeps one term."""
        terms = {term.views: term for term in counted}
        for text, scores in self.words.items():
            total = scores + terms[text,].lookups[0].scores if (text,) in terms else scores
            terms[text,] = Term((text,), [Lookup((text,), (len(scores),), None, total)])
        moved = (replace(one, views=tuple(first_view + at for at in one.views)) for one in self.lookups)
        return [*terms.values(), *(Term(lookup.views, [lookup]) for lookup in moved)]

    def with_stacked(self, stacked: "ResidualTerms") -> "ResidualTerms":
        """These terms, and then some that complete the counted ones."""
        moved = (replace(one, views=tuple(len(self.cuts) + at for at in one.views)) for one in stacked.lookups)
        cuts, lookups, effects = [*self.cuts, *stacked.cuts], [*self.lookups, *moved], [*self.effects, *stacked.effects]
        return replace(self, cuts=cuts, lookups=lookups, effects=effects, first_stacked=len(self.lookups))

    def within(self, most_numbers: int) -> "ResidualTerms":
        """The terms that come first, and fit in some numbers."""
        words = self.words if sum(map(numbers_in, self.words.values())) <= most_numbers else {}
        sizes = np.cumsum([sum(map(numbers_in, words.values())), *(numbers_in(one.scores) for one in self.lookups)])
        count = int(np.searchsorted(sizes[1:], most_numbers, "right"))
        return replace(self, lookups=self.lookups[:count], effects=self.effects[:count], words=words)

    def recoded(self, old_codes: Mapping[int, Integers], by_new_class: Callable[[Floats], Floats]) -> "ResidualTerms":
        """The terms for other vocabularies and classes. `old_codes` gives, by column, the old code for each new one."""
        return replace(
            self,
            cuts=[replace(cut, codes=cut.codes[old_codes.get(cut.column, slice(None))]) for cut in self.cuts],
            lookups=[replace(lookup, scores=by_new_class(lookup.scores)) for lookup in self.lookups],
            words={text: by_new_class(scores) for text, scores in self.words.items()},
        )


@cache
def cut_cells(depth: int) -> Integers:
    """For each cell of a table of some cuts, its place in a lookup, which has room for unknown codes too."""
    return np.asarray(3 ** np.arange(depth)[::-1] @ np.indices((2,) * depth).reshape(depth, -1), np.int64)


def cut_places(lookup: Lookup) -> Integers:
    """For each row of a residual term's scores, its cell in the table of its cuts."""
    assert lookup.cells is not None
    return np.searchsorted(cut_cells(len(lookup.views)), lookup.cells)

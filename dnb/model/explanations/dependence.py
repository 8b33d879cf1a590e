"""Zhang's analysis of each prediction: the model's odds are naive Bayes's odds times a dependence factor.

Between two classes, + and −, log f_b = log f_nb + log DF. The first is the prior and each feature's naive evidence.
The second is the dependence terms and, in `auto`, whatever its weights change about the naive ones.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.views import Axes, Codes, View
from dnb.dataset.batch import Cells
from dnb.jit import Floats, Integers, kernel
from dnb.model.counted.chains import WeightedChains
from dnb.model.counted.families import naive_lookup
from dnb.model.encoders import Encoder
from dnb.model.explanations.compared import compared_classes, fixed_pair
from dnb.model.explanations.naming import statements, value_names
from dnb.model.explanations.reasons import strongest_words
from dnb.model.fitted import FittedModel
from dnb.model.predictor import top_two
from dnb.model.terms import Lookup, Term

_WORDS_SHOWN = 5


class Odds(NamedTuple):
    """For some rows, the classes (+ and −, row) compared, and the log-odds between them."""

    between: Integers
    log_f_nb: Floats
    log_f_b: Floats


class NaiveComparison:
    """Scores rows with a model, and with naive Bayes on the same counts.

    It compares the classes `between`. By default those are the positive one and the other or, of more, the top two.
    """

    def __init__(self, model: FittedModel, between: tuple[int, int] | None = None) -> None:
        self.predictor, self.log_prior, self._pair = model.predictor, model.log_prior, fixed_pair(model, between)
        self._naive, self._is_naive = model.scorer([naive_lookups(model)]), model.facts.structure == "nb"

    def between(self, log_odds: Floats) -> Integers:
        """Each row's classes (+ and −, row), given the predictor's `log_odds`."""
        return compared_classes(self._pair, len(log_odds), lambda: top_two(log_odds, self.predictor.intercept))

    def naive_log_odds(self, codes: Codes) -> Floats:
        """The sum of the naive evidence (row, class) against the first class, without the prior."""
        return np.asarray(self._naive.log_odds(codes)[0])

    def odds(self, log_odds: Floats, naive_log_odds: Floats) -> Odds:
        """The two models' log-odds between the compared classes, from those of every class against the first."""
        between = self.between(log_odds)
        log_f_nb = _contrast(naive_log_odds, self.log_prior, between)
        log_f_b = log_f_nb if self._is_naive else _contrast(log_odds, self.predictor.intercept, between)
        return Odds(between, log_f_nb, log_f_b)

    def dependence(self, cells: Cells, rows: int) -> pa.Table:
        """A line for each row: the classes compared, log f_nb, log DF and log f_b."""
        codes = self.predictor.encode(cells, rows)
        between, log_f_nb, log_f_b = self.odds(self.predictor.log_odds(codes), self.naive_log_odds(codes))
        plus, minus = map(self.predictor.classes.take, between)
        odds = {"log_f_nb": log_f_nb, "log_df": log_f_b - log_f_nb, "log_f_b": log_f_b}
        return pa.table({"plus": plus, "minus": minus, **odds})


@kernel
def _contrast(log_odds: Floats, intercept: Floats, between: Integers) -> Floats:
    """Each row's log-odds of its class `between[0]` against `between[1]`, from those (row, class) against the first."""
    found = np.empty(len(log_odds))
    for row in range(len(found)):
        plus, minus = between[0, row], between[1, row]
        for_plus, for_minus = log_odds[row, plus - 1] if plus else 0.0, log_odds[row, minus - 1] if minus else 0.0
        found[row] = (for_plus + intercept[plus]) - (for_minus + intercept[minus])
    return found


def naive_lookups(model: FittedModel) -> list[Lookup]:
    """Each feature's evidence in plain naive Bayes."""
    return [naive_lookup(model.counts, at, model.smoothing.alpha) for at in range(len(model.encoders))]


class _Line(NamedTuple):
    """A line in the explanation of every row."""

    kind: str
    views: Axes  # the parents, then the node
    weight: float
    lookups: Sequence[Lookup]


class Explainer:
    """Explains rows, between the two classes that `NaiveComparison` chooses."""

    def __init__(self, model: FittedModel, between: tuple[int, int] | None = None) -> None:
        self._model, self._comparison, self._naive = model, NaiveComparison(model, between), naive_lookups(model)
        self._chains = model.smoothing if isinstance(model.smoothing, WeightedChains) else None
        self._lines = list(self._all_lines())
        self._by_line = model.scorer([line.lookups for line in self._lines])

    def explain(self, cells: Cells, rows: int) -> pa.Table:
        """Several lines for each row, whose `log_odds` add up to its log f_b."""
        model, codes = self._model, self._model.predictor.encode(cells, rows)
        between = self._comparison.between(model.predictor.log_odds(codes))
        plus, minus = map(model.classes.take, between)
        shared = {"row": np.arange(rows), "plus": plus, "minus": minus}

        def lines(kind: str, log_odds: Floats, **more: object) -> pa.Table:
            filled = {name: one if isinstance(one, pa.Array) else pa.repeat(one, rows) for name, one in more.items()}
            return pa.table({**shared, "kind": pa.repeat(kind, rows), **filled, "log_odds": log_odds})

        @cache
        def named(naming: Callable[[Encoder, View], pa.Array], view: int) -> pa.Array:
            if view in model.texts:
                return self._strongest_words(view, codes, between)
            return naming(model.encoder_of(view), model.views[view]).take(codes.matrix[model.views[view].column])

        tables = [self._schema.empty_table(), lines("prior", np.subtract(*model.log_prior[between]))]
        for line, log_odds in zip(self._lines, self._by_line.contrasts(codes, between), strict=True):
            *parents, node = line.views
            more = {"column": model.encoder_of(node).name, "value": named(value_names, node), "weight": line.weight}
            if parents:
                given = pc.binary_join_element_wise(*(named(statements, parent) for parent in parents), ", ")
                more["given"] = given
                if node < len(model.counts.views):  # A residual term has no counts to take dd from.
                    more |= self._derivatives(line.views, codes, between)
            tables.append(lines(line.kind, log_odds, **more))
        if self._chains is not None:
            tables.append(lines("reweighting", np.subtract(*self._chains.offsets[between])))
        return pa.concat_tables(tables, promote_options="default").sort_by("row")

    def _all_lines(self) -> Iterator[_Line]:
        yield from (_Line("naive", lookup.views, 1.0, [lookup]) for lookup in self._naive)
        own: list[list[Term]] = [[] for _ in self._naive]
        for term in self._model.terms:
            *parents, node = self._model.encoders_in(term)
            if parents:
                yield _Line("dependence", term.views, self._model.weight_of(term), term.lookups)
            else:
                own[node].append(term)
        if self._chains is None:
            return
        for naive, terms in zip(self._naive, own, strict=True):
            lookups = [naive.scaled(-1), *(lookup for term in terms for lookup in term.lookups)]
            weight = sum(self._model.weight_of(term) for term in terms if self._model.is_counted(term))
            yield _Line("reweighting", naive.views, float(weight), lookups)

    def _derivatives(self, axes: Axes, codes: Codes, between: Integers) -> dict[str, pa.Array]:
        """The dd of the two classes, and ddr, from the counts. Null where a value is unknown or a count is 0/0."""
        counts, own = self._model.counts, [self._model.views[view].of(codes.matrix) for view in axes]
        alpha, size = self._model.smoothing.alpha if self._chains is None else 0.0, counts.sizes[axes[-1]]
        table, alone = counts.table(axes), counts.of_view(axes[-1])
        contexts = table.margin(range(len(own) - 1)).at(own[:-1])
        known = np.all([code < counts.sizes[view] for code, view in zip(own, axes, strict=True)], axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            given_parents = (table.at(own) + alpha) / (contexts + alpha * size)
            dd = given_parents / ((alone[own[-1]] + alpha) / (alone[:-1].sum(axis=0) + alpha * size))
            plus, minus = np.where(known, np.take_along_axis(dd.T, between, axis=0), np.nan)
            found = {"dd_plus": plus, "dd_minus": minus, "ddr": plus / minus}
        return {name: pa.array(values, mask=~np.isfinite(values)) for name, values in found.items()}

    def _strongest_words(self, text: int, codes: Codes, between: Integers) -> pa.Array:
        """For each row, the words that speak most for whichever class its text favours."""
        model, lookup = self._model, self._naive[text]
        favoured = np.where(model.scorer([[lookup]]).contrasts(codes, between) >= 0, between, between[::-1])
        found, credits = strongest_words(codes.bags[text], lookup.scores, favoured, _WORDS_SHOWN)
        words = value_names(model.encoders[text], model.views[text]).take(found.T.ravel())
        lists = pa.FixedSizeListArray.from_arrays(pc.if_else(credits.T.ravel() > 0, words, ""), _WORDS_SHOWN)
        return pc.utf8_rtrim(pc.binary_join(lists.cast(pa.list_(pa.string())), " "), " ")

    @property
    def _schema(self) -> pa.Schema:
        label = self._model.classes.type
        texts = dict.fromkeys(["kind", "column", "value", "given"], pa.string())
        numbers = dict.fromkeys(["dd_plus", "dd_minus", "ddr", "weight", "log_odds"], pa.float64())
        return pa.schema({"row": pa.int64(), "plus": label, "minus": label, **texts, **numbers})

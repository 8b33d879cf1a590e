"""Zhang's analysis of each prediction: the model's odds are naive Bayes's odds times a dependence factor.

Between two classes, + and −, log f_b = log f_nb + log DF. The first is the prior and each column's naive evidence.
The second is the dependence terms and, in `auto`, whatever its weights change about the naive ones.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.coded import Codes
from dnb.counting.jit import Floats, Integers
from dnb.network.columns import Column, Feature
from dnb.network.lookup import Lookup, Term
from dnb.network.naming import statements, value_names
from dnb.network.network import Network
from dnb.network.posteriors import contenders
from dnb.network.reasons import strongest_words
from dnb.network.scorer import Scorer

_WORDS_SHOWN = 5


class Odds(NamedTuple):
    """For some rows, the classes (+ and −, row) compared, and the log-odds between them."""

    between: Integers
    log_f_nb: Floats
    log_f_b: Floats


@dataclass(frozen=True, eq=False)
class _Part:
    """A line of the explanation of every row."""

    kind: str
    features: tuple[int, ...]  # the parents, then the node
    weight: float | None
    lookups: list[Lookup]
    term: Term | None = None


class Explainer:
    """Explains rows between `between` or else, of two classes, the positive and the other; of more, the top two."""

    def __init__(self, network: Network, between: tuple[int, int] | None = None) -> None:
        if between is None and len(network.classes) == 2 and network.positive is not None:
            between = network.positive, 1 - network.positive
        self.network, self.predictor, self._between = network, network.predictor, between
        naive = [network.naive_lookup(column) for column in range(len(network.columns))]
        self.naive = network.scorer([naive])

    def odds(self, codes: Codes, scores: Floats) -> Odds:
        """The two models' log-odds, given the predictor's `log_odds` of the same rows."""
        network = self.network
        if self._between is None:
            between = contenders(scores, network.bias)
        else:
            between = np.repeat(np.array(self._between, np.int32)[:, None], codes.rows, axis=1)
        full = np.column_stack([np.zeros(len(scores)), scores]) + network.bias
        log_f_b = np.subtract(*np.take_along_axis(full.T, between, axis=0))
        log_f_nb = self.naive.contrasts(codes, between)[0] + np.subtract(*network.log_prior[between])
        return Odds(between, log_f_nb, log_f_b if network.structure != "nb" else log_f_nb)

    def dependence(self, cells: Mapping[str, pa.Array], rows: int) -> pa.Table:
        """A row for each: the classes compared, log f_nb, log DF and log f_b."""
        codes = self.predictor.read(cells, rows)
        between, log_f_nb, log_f_b = self.odds(codes, self.predictor.log_odds(codes))
        plus, minus = map(self.network.classes.take, between)
        return pa.table(
            {"plus": plus, "minus": minus, "log_f_nb": log_f_nb, "log_df": log_f_b - log_f_nb, "log_f_b": log_f_b}
        )

    def explain(self, cells: Mapping[str, pa.Array], rows: int) -> pa.Table:
        """Several lines for each row, whose `log_odds` add up to its log f_b."""
        network, codes = self.network, self.predictor.read(cells, rows)
        between = self.odds(codes, self.predictor.log_odds(codes)).between
        shared = {
            "row": np.arange(rows),
            "plus": network.classes.take(between[0]),
            "minus": network.classes.take(between[1]),
        }

        def lines(kind: str, log_odds: Floats, **more: object) -> pa.Table:
            filled = {
                name: value if isinstance(value, pa.Array) else pa.repeat(value, rows) for name, value in more.items()
            }
            return pa.table({**shared, "kind": pa.repeat(kind, rows), **filled, "log_odds": log_odds})

        def named(naming: Callable[[Column, Feature], pa.Array], feature: int) -> pa.Array:
            view = network.features[feature]
            if feature in network.texts:
                return _telling_words(network, feature, codes, between)
            return naming(network.columns[view.column], view).take(codes.matrix[view.column])

        tables = [lines("prior", np.subtract(*network.log_prior[between]))]
        for part, log_odds in zip(self._parts, self._by_part.contrasts(codes, between), strict=True):
            *parents, node = part.features
            more = {"column": network.name_of(node), "value": named(value_names, node), "weight": part.weight}
            if part.term is not None:
                given = pc.binary_join_element_wise(*(named(statements, parent) for parent in parents), ", ")
                more |= {"given": given, **self._derivatives(part.term, codes, between)}
            tables.append(lines(part.kind, log_odds, **more))
        if network.fitted is not None:
            tables.append(lines("reweighting", np.subtract(*network.fitted.bias[between])))

        blank = self._schema.empty_table()
        return pa.concat_tables([blank, *tables], promote_options="default").sort_by("row")

    def _derivatives(self, term: Term, codes: Codes, between: Integers) -> dict[str, pa.Array]:
        """dd for the two classes, and ddr, from the counts alone. Null where a value is unknown or a count is 0/0."""
        network, own = self.network, [self.network.features[feature].of(codes.matrix) for feature in term.features]
        alpha, size = network.alpha if network.fitted is None else 0.0, network.sizes[term.features[-1]]
        alone = network.feature_counts(term.features[-1])
        contexts = term.counts.margin(range(len(own) - 1)).at(own[:-1])
        known = np.all(
            [code < network.sizes[feature] for code, feature in zip(own, term.features, strict=True)], axis=0
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            given_parents = (term.counts.at(own) + alpha) / (contexts + alpha * size)
            dd = given_parents / ((alone[own[-1]] + alpha) / (alone[:-1].sum(axis=0) + alpha * size))
            plus, minus = np.where(known, np.take_along_axis(dd.T, between, axis=0), np.nan)
            found = {"dd_plus": plus, "dd_minus": minus, "ddr": plus / minus}
        return {name: pa.array(values, mask=~np.isfinite(values)) for name, values in found.items()}

    @cached_property
    def _parts(self) -> list[_Part]:
        return list(_parts(self.network))

    @cached_property
    def _by_part(self) -> Scorer:
        return self.network.scorer([part.lookups for part in self._parts])

    @property
    def _schema(self) -> pa.Schema:
        label = self.network.classes.type
        texts = dict.fromkeys(["kind", "column", "value", "given"], pa.string())
        numbers = dict.fromkeys(["dd_plus", "dd_minus", "ddr", "weight", "log_odds"], pa.float64())
        return pa.schema({"row": pa.int64(), "plus": label, "minus": label, **texts, **numbers})


def _telling_words(network: Network, text: int, codes: Codes, between: Integers) -> pa.Array:
    """For each row, the words that speak most for whichever class its text favours."""
    lookup = network.naive_lookup(text)
    favoured = np.where(network.scorer([[lookup]]).contrasts(codes, between) >= 0, between, between[::-1])
    found, credits = strongest_words(codes.bags[text], lookup, favoured, _WORDS_SHOWN)
    words = value_names(network.columns[text], network.features[text]).take(found.T.ravel())
    lists = pa.FixedSizeListArray.from_arrays(pc.if_else(credits.T.ravel() > 0, words, ""), _WORDS_SHOWN)
    return pc.utf8_rtrim(pc.binary_join(lists.cast(pa.list_(pa.string())), " "), " ")


def _parts(network: Network) -> Iterator[_Part]:
    own: list[list[Term]] = [[] for _ in network.columns]
    for column in range(len(network.columns)):
        yield _Part("naive", (column,), 1.0, [network.naive_lookup(column)])
    for term in network.terms:
        *parents, node = network.columns_of(term)
        if parents:
            yield _Part("dependence", term.features, term.weight, list(term.lookups), term)
        else:
            own[node].append(term)
    for column, terms in enumerate(own if network.fitted is not None else []):
        lookups = [network.naive_lookup(column).scaled(-1), *(lookup for term in terms for lookup in term.lookups)]
        yield _Part("reweighting", (column,), float(sum(term.weight for term in terms)), lookups)

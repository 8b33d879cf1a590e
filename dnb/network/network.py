"""A trained model as data: counts and structure, from which every probability is derived."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.coded import Codes
from dnb.counting.groups import GroupCounts
from dnb.counting.jit import Floats, Integers
from dnb.counting.labels import Target
from dnb.network.columns import Column, Feature, Words
from dnb.network.decision import Decider, Decision
from dnb.network.encoder import ColumnReader
from dnb.network.families import Family, naive_factors
from dnb.network.groups import Fitted
from dnb.network.lookup import Lookup, Term
from dnb.network.posteriors import posteriors
from dnb.network.scorer import Scorer

_SCORES_AT_ONCE = 1 << 21  # rows × classes


@dataclass(frozen=True)
class TrainingFacts:
    """What training met, for reports."""

    rows: int = 0
    unlabelled: int = 0
    weightless: int = 0
    absent: Mapping[str, int] = field(default_factory=dict)  # column: rows in the files that lack it
    left_out: Mapping[str, str] = field(default_factory=dict)  # column: why
    derived: Sequence[str] = ()  # the columns that are parts of a date or time
    options: Mapping[str, Any] = field(default_factory=dict)  # those that were given
    data: str | None = None  # a hash of the files' names and sizes


@dataclass(frozen=True, eq=False)
class Network:
    """A class bias plus a sum of terms. Columns are in name order, and `features[i]` is column i's own."""

    structure: str
    alpha: float
    target: Target
    time: str | None
    key: str | None
    classes: pa.Array
    class_counts: Floats
    positive: int | None
    columns: tuple[Column, ...]
    features: tuple[Feature, ...]
    facts: TrainingFacts
    families: tuple[Family, ...] = ()  # of `tan` and `kdb`
    fitted: Fitted | None = None  # of `auto`
    decision: Decision = field(default_factory=Decision)

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}  # What is derived need not travel.

    @cached_property
    def predictor(self) -> "Predictor":
        """It, compiled for scoring."""
        return Predictor(self)

    @property
    def prior(self) -> Floats:
        """The class shares in training."""
        return np.asarray(self.class_counts / self.class_counts.sum())

    @cached_property
    def log_prior(self) -> Floats:
        """Where naive Bayes starts: from the class shares in training, unless others were given."""
        return np.log(self.decision.starting_shares(self.classes, self.prior))

    @property
    def bias(self) -> Floats:
        """Each class's score before any evidence."""
        return self.log_prior + (0 if self.fitted is None else self.fitted.bias)

    @cached_property
    def sizes(self) -> list[int]:
        """Each feature's size."""
        return [feature.size for feature in self.features]

    @cached_property
    def texts(self) -> list[int]:
        """The columns, and so the features, that are bags of words."""
        return [at for at, column in enumerate(self.columns) if isinstance(column.coding, Words)]

    @property
    def tables(self) -> dict[tuple[int, ...], GroupCounts]:
        """The counts that it holds beyond those of single columns, by their features."""
        return {one.features: one.counts for one in self.families} | dict(self.fitted.counts if self.fitted else {})

    def scorer(self, sums: Sequence[Sequence[Lookup]]) -> Scorer:
        """A scorer of some sums of lookups over its features."""
        return Scorer(sums, self.features, len(self.classes), self.texts)

    def name_of(self, feature: int) -> str:
        """The name of the column that a feature views."""
        return self.columns[self.features[feature].column].name

    def feature_counts(self, feature: int) -> Floats:
        """A feature's training counts (code, class), the last row for its void."""
        view = self.features[feature]
        counts = np.zeros((view.size + 1, len(self.classes)))
        np.add.at(counts, view.codes[:-1], self.columns[view.column].counts)
        return counts

    def naive_lookup(self, column: int) -> Lookup:
        """A column's evidence in plain naive Bayes: log P(x | c)."""
        factors = naive_factors(self.feature_counts(column), self.alpha)
        return Lookup((column,), (len(factors),), None, factors)

    @cached_property
    def terms(self) -> list[Term]:
        """With the bias, the whole score."""
        if self.fitted is not None:
            return self.fitted.terms(self.feature_counts, self.prior, self.texts)
        naive = [self.naive_lookup(column) for column in range(len(self.columns))]
        terms = [
            Term((column,), 1.0, GroupCounts.from_dense(self.feature_counts(column)[:-1]), [lookup])
            for column, lookup in enumerate(naive)
        ]
        return terms + [
            Term(family.features, 1.0, family.counts, family.lookups(naive[family.child].factors, self.alpha))
            for family in self.families
        ]

    def columns_of(self, term: Term) -> tuple[int, ...]:
        """The different columns that a term reads: its node's parents, then the node."""
        *earlier, node = (self.features[feature].column for feature in term.features)
        return (*dict.fromkeys(column for column in earlier if column != node), node)


class Predictor:
    """A network compiled for scoring: all that a worker needs of it. Give it `most_rows` at a time."""

    def __init__(self, network: Network) -> None:
        self.classes, self.most_rows = network.classes, _SCORES_AT_ONCE // len(network.classes)
        self.read = ColumnReader(network.columns)
        self.bias, self._decider = network.bias, Decider(network.decision, network.classes, network.positive)
        self._scorer = network.scorer([[lookup for term in network.terms for lookup in term.lookups]])

    def log_odds(self, codes: Codes) -> Floats:
        """The sum of the terms (row, class) against the first class, without the bias."""
        return np.asarray(self._scorer.log_odds(codes)[0])

    def posteriors(self, codes: Codes) -> tuple[Floats, Integers]:
        """Probabilities (class, row), and each row's prediction."""
        return self.decide(self.log_odds(codes))

    def decide(self, log_odds: Floats) -> tuple[Floats, Integers]:
        """The same, from `log_odds`."""
        probabilities, likeliest = posteriors(log_odds, self.bias)
        return probabilities, self._decider(probabilities, likeliest)

    def labels(self, cells: Mapping[str, pa.Array], rows: int) -> pa.Table:
        """Each row's class, as `prediction`."""
        return pa.table({"prediction": self.classes.take(self.posteriors(self.read(cells, rows))[1])})

    def probabilities(self, cells: Mapping[str, pa.Array], rows: int) -> pa.Table:
        """Each row's probabilities, in columns named by the classes' positions."""
        probabilities, _ = self.posteriors(self.read(cells, rows))
        return pa.table({str(label): chances for label, chances in enumerate(probabilities)})

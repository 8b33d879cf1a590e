"""A trained model as data: counts and structure, from which every probability is derived."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dnb.counting.jit import Floats, Integers
from dnb.counting.labels import Target
from dnb.network.columns import Column, Feature
from dnb.network.encoder import Encoder
from dnb.network.families import Family, naive_factors
from dnb.network.lookup import Lookup
from dnb.network.scorer import Scorer, posteriors


@dataclass(frozen=True)
class TrainingFacts:
    """What training met, for reports."""

    rows: int = 0
    unlabelled: int = 0
    weightless: int = 0
    absent: Mapping[str, int] = field(default_factory=dict)  # column: rows in the files that lack it
    left_out: Mapping[str, str] = field(default_factory=dict)  # column: why


@dataclass(frozen=True, eq=False)
class Network:
    """A class bias plus a sum of terms. Columns are in name order, and `features[i]` is column i's own."""

    structure: str
    alpha: float
    target: Target
    classes: pa.Array
    class_counts: Floats
    positive: int | None
    columns: tuple[Column, ...]
    features: tuple[Feature, ...]
    families: tuple[Family, ...]
    facts: TrainingFacts

    @property
    def prior(self) -> Floats:
        """The class shares in training."""
        return np.asarray(self.class_counts / self.class_counts.sum())

    @property
    def sizes(self) -> list[int]:
        """Each feature's size."""
        return [feature.size for feature in self.features]

    def name_of(self, feature: int) -> str:
        """The name of the column that a feature views."""
        return self.columns[self.features[feature].column].name

    def naive_factors(self, feature: int) -> Floats:
        """log P(x | c) as (code, class), and 0 for the void."""
        return naive_factors(self.features[feature].counts(self.columns), self.alpha)

    def lookups(self) -> list[Lookup]:
        """Every term of the score."""
        naive = [self.naive_factors(feature) for feature in range(len(self.columns))]
        lookups = [Lookup((feature,), (len(table),), None, table) for feature, table in enumerate(naive)]
        for family in self.families:
            lookups += family.lookups(naive[family.child], self.alpha)
        return lookups


class Predictor:
    """A network compiled for scoring: all that a worker needs of it."""

    def __init__(self, network: Network) -> None:
        self.classes = network.classes
        self.encoder = Encoder(network.columns, network.features)
        self._bias = np.log(network.prior)
        self._scorer = Scorer([network.lookups()], network.sizes, len(network.classes))

    def predict(
        self, cells: Mapping[str, pa.Array], rows: int, unseen: dict[str, int] | None = None
    ) -> tuple[Floats, Integers]:
        """Probabilities (class, row), and each row's likeliest class. See `Encoder.encode` for `unseen`."""
        return posteriors(self._scorer.log_odds(self.encoder.encode(cells, rows, unseen))[0], self._bias)

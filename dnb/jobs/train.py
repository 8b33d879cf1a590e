"""Training: from a source to a network."""

from dataclasses import replace
from functools import cached_property

from dnb.data.source import Source
from dnb.engines.engine import Engine
from dnb.engines.progress import logger
from dnb.jobs.describe import giveaways
from dnb.jobs.edges import Edges
from dnb.jobs.options import TrainOptions
from dnb.jobs.passes import Passes
from dnb.jobs.survey import Survey, survey
from dnb.network.auto.views import columns_and_features
from dnb.network.columns import Column, Feature, plain_features
from dnb.network.cuts import supervised_cuts
from dnb.network.decision import Decision
from dnb.network.network import Network

DEFAULT_ALPHA = 1.0
DEFAULT_K = 2


def train(source: Source, options: TrainOptions, engine: Engine) -> Network:
    """Count the columns, then whatever else the structure needs."""
    network = Trainer(survey(source, options, engine), source, engine).train(options)
    for name in giveaways(network):
        logger.warning(
            "Column %r alone gives the label away. If it is not known when you predict, train with --ignore.", name
        )
    return network


class Trainer:
    """Trains any structure from one survey, and repeats no pass that two of them have in common."""

    def __init__(self, found: Survey, source: Source, engine: Engine) -> None:
        self._found, self._source, self._engine = found, source, engine

    def train(self, options: TrainOptions) -> Network:
        """The network of `options.structure`."""
        found = self._found
        decision = Decision.of(found.classes, found.positive, options.threshold, options.costs, options.prior)
        if options.structure == "auto":
            from dnb.jobs.auto import fit_auto  # It needs SciPy, which is slow to import.

            naive = self._naive(*columns_and_features(found.columns, found.class_counts.sum() / found.facts.rows))
            network = fit_auto(Passes(naive, self._source, self._engine), found.class_rows)
        elif options.structure == "tan":
            network = replace(self._plain, families=self._edges.tree(options.root))
        elif options.structure == "kdb":
            families = self._edges.k_dependent(DEFAULT_K if options.k is None else options.k)
            network = replace(self._plain, families=families)
        else:
            network = self._plain
        alpha = DEFAULT_ALPHA if options.alpha is None else float(options.alpha)
        return replace(
            network,
            structure=options.structure,
            alpha=alpha,
            decision=decision,
            facts=replace(found.facts, options=options.given()),
        )

    @cached_property
    def _plain(self) -> Network:
        columns = tuple(
            seen if isinstance(seen, Column) else Column.of_numbers(name, seen, supervised_cuts(seen))
            for name, seen in self._found.columns.items()
        )
        return self._naive(columns, plain_features(columns))

    @cached_property
    def _edges(self) -> Edges:
        return Edges(Passes(self._plain, self._source, self._engine))

    def _naive(self, columns: tuple[Column, ...], features: tuple[Feature, ...]) -> Network:
        found = self._found
        return Network(
            structure="nb",
            alpha=DEFAULT_ALPHA,
            target=found.target,
            time=found.time,
            key=found.key,
            classes=found.classes,
            class_counts=found.class_counts,
            positive=found.positive,
            columns=columns,
            features=features,
            facts=found.facts,
        )

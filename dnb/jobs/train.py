"""Training: from a source to a network."""

from dataclasses import replace

from dnb.counting.reduction import Engine
from dnb.data.source import Source
from dnb.jobs.dependence import Dependence
from dnb.jobs.options import TrainOptions
from dnb.jobs.survey import survey
from dnb.network.columns import Column, plain_features
from dnb.network.cuts import supervised_cuts
from dnb.network.network import Network

DEFAULT_ALPHA = 1.0
DEFAULT_K = 2


def train(source: Source, options: TrainOptions, engine: Engine) -> Network:
    """Count the columns, then whatever else the structure needs."""
    found = survey(source, options, engine)
    columns = tuple(
        seen if isinstance(seen, Column) else Column.of_numbers(name, seen, sorted(supervised_cuts(seen)))
        for name, seen in found.columns.items()
    )
    naive = Network(
        structure=options.structure,
        alpha=DEFAULT_ALPHA if options.alpha is None else float(options.alpha),
        target=found.target,
        classes=found.classes,
        class_counts=found.class_counts,
        positive=found.positive,
        columns=columns,
        features=plain_features(columns),
        families=(),
        facts=found.facts,
    )
    dependence = Dependence(naive, source, engine)
    if options.structure == "tan":
        return replace(naive, families=tuple(dependence.tree(options.root)))
    if options.structure == "kdb":
        return replace(naive, families=tuple(dependence.k_dependent(DEFAULT_K if options.k is None else options.k)))
    return naive

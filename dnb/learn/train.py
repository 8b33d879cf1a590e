"""Training: from a source to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from dnb.counting.column_stats import ColumnStats
from dnb.counting.counts import Counts
from dnb.counting.histogram import Histogram
from dnb.counting.labels import Target
from dnb.counting.views import View
from dnb.dataset.inputs import Input
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.errors import option, spelled
from dnb.learn.auto.views import columns_and_views
from dnb.learn.columns import CodedColumn, column_stats, summarise_columns
from dnb.learn.cuts import supervised_cuts
from dnb.learn.edges import PairSummary, alpha_of, k_dependent, linkable, tree_augmented
from dnb.learn.inputs import check_classes, check_some_left, choose_counters, positive_class
from dnb.learn.passes import Passes
from dnb.model.counted.families import Families
from dnb.model.decision import Decision
from dnb.model.encoders import Encoder, open_vocabularies
from dnb.model.explanations.describe import leaking_features
from dnb.model.fitted import FittedModel, Smoothing, TrainingFacts
from dnb.options import TrainOptions
from dnb.progress import logger


def train_model(source: Source, options: TrainOptions, engine: Engine) -> FittedModel:
    """Count the columns, then whatever else the structure needs."""
    model = Trainer(source, options, engine).train(options)
    for name in leaking_features(model):
        advice = spelled(f"If it is not known when you predict, add {option('ignore', name)}.")
        logger.warning("Column %r alone gives the label away. %s", name, advice)
    return model


class Trainer:
    """Trains any structure on one source, and repeats no pass that two of them have in common.

    It starts by counting the columns, unless it is given their `stats`.
    """

    def __init__(self, source: Source, options: TrainOptions, engine: Engine, stats: ColumnStats | None = None) -> None:
        counters, left_out = choose_counters(source, options)
        self._stats = stats or column_stats(source, counters, options, engine, "Counting values")
        check_classes(self._stats.classes, options, source.name)
        self._decision = Decision(positive_class(self._stats.classes, options.positive))
        self._columns = summarise_columns(source, counters, self._stats, options, engine)
        left_out |= {input_.name: "it has no values" for input_ in counters if input_ not in self._columns}
        check_some_left(self._columns, left_out, source.name)

        target = Target(options.target, options.sample_weight)
        roles = (name for name in (*target.columns, options.time, options.key) if name is not None)
        self._source, self._engine = source, engine
        self._facts = TrainingFacts(
            options.structure,
            target,
            options.time,
            options.key,
            inputs=[source.described(Input(name, name)) for name in roles],
            absent=source.absent(input_.column for input_ in self._columns),
            left_out=dict(sorted(left_out.items())),
            data=source.fingerprint,
        )

    def train(self, options: TrainOptions) -> FittedModel:
        """The model of `options.structure`."""
        decision = self._decision.changed(options, self._stats.classes.labels)
        facts = replace(self._facts, structure=options.structure, options=options.recorded())
        passes = self._fine if options.structure == "auto" else self._plain
        smoothing: Smoothing
        if options.structure == "auto":
            from dnb.learn.auto.fit import fit_auto  # It needs SciPy, which is slow to import.

            counts, smoothing = fit_auto(passes, self._stats.class_rows, facts)
        elif options.structure == "tan":
            counts, smoothing = tree_augmented(passes.encoders, passes.counts, self._pairs, options)
        elif options.structure == "kdb" and options.k != 0:
            counts, smoothing = k_dependent(passes, self._pairs, options)
        else:
            counts, smoothing = passes.counts, Families(alpha_of(options))
        return FittedModel.from_counts(passes.encoders, counts, smoothing, decision, facts)

    def _passes(self, columns: Mapping[Input, CodedColumn], views: Sequence[View]) -> Passes:
        encoders = [Encoder(input_, column.coding) for input_, column in columns.items()]
        own = {at: column.counts for at, column in enumerate(columns.values())}
        counts = Counts(self._stats.classes, open_vocabularies(encoders), own, views)
        return Passes(self._source, self._engine, self._facts.target, encoders, counts)

    @cached_property
    def _plain(self) -> Passes:
        columns = {
            input_: CodedColumn.of_numbers(seen, supervised_cuts(seen)) if isinstance(seen, Histogram) else seen
            for input_, seen in self._columns.items()
        }
        return self._passes(columns, [View.plain(at, one.coding.size) for at, one in enumerate(columns.values())])

    @property
    def _fine(self) -> Passes:
        return self._passes(*columns_and_views(self._columns, self._stats.classes.row_weight))

    @cached_property
    def _pairs(self) -> list[PairSummary]:
        return list(self._plain.pairs(linkable(self._plain.encoders), PairSummary.of_tile))

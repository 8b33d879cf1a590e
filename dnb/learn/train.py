"""Training: from a source to a model."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

from dnb.counting.column_stats import ColumnStats, Counters
from dnb.counting.counts import Counts
from dnb.counting.histogram import Histogram
from dnb.counting.labels import Target
from dnb.counting.views import View
from dnb.counting.words import WordCounter
from dnb.dataset.inputs import Input
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.errors import DnbError, option, spelled
from dnb.learn.auto.constraints import Constraints
from dnb.learn.auto.views import finely_coded
from dnb.learn.columns import CodedColumn, column_stats, summarise_columns
from dnb.learn.cuts import supervised_cuts
from dnb.learn.edges import PairSummary, alpha_of, k_dependent, linkable, tree_augmented
from dnb.learn.inputs import check_some_left, choose_counters, monotone_directions
from dnb.learn.passes import Passes
from dnb.learn.related.relations import IDENTIFIERS, find_relations
from dnb.learn.target import check_classes, positive_class
from dnb.model.counted.families import Families
from dnb.model.decision import Decision
from dnb.model.encoders import Encoder, open_vocabularies
from dnb.model.fitted import FittedModel, TrainingFacts
from dnb.options import TrainOptions
from dnb.progress import logger


def train_model(source: Source, options: TrainOptions, engine: Engine) -> FittedModel:
    """Count the columns, then whatever else the structure needs."""
    with nullcontext() if options.structure == "nb" else source.base.held(options.time, options.key):
        model = Trainer(source, options, engine).train(options)
    for name, why in model.facts.left_out.items():
        if why in IDENTIFIERS:
            advice = spelled(f"To keep it, add {option('numeric', name)} or {option('categorical', name)}.")
            logger.warning("Column %r was left out: %s. %s", name, why, advice)
    for name in model.facts.giveaways:
        advice = spelled(f"If it is not known when you predict, add {option('ignore', name)}.")
        logger.warning("Column %r alone gives the label away. %s", name, advice)
    return model


class Trainer:
    """Trains any structure on one source, and repeats no pass that two of them have in common.

    It starts by counting the columns, unless it is given the `stats` of a fold.
    """

    def __init__(self, source: Source, options: TrainOptions, engine: Engine, stats: ColumnStats | None = None) -> None:
        counters, left_out = choose_counters(source, options)
        self._is_whole = stats is None
        self._stats = stats or column_stats(source, counters, options, engine, "Counting values")
        check_classes(self._stats.classes, options, source.name)
        self._decision = Decision(positive_class(self._stats.classes, options.positive))
        self._columns = summarise_columns(source, counters, self._stats, options, engine)
        left_out |= {input_.name: "it has no values" for input_ in counters if input_ not in self._columns}
        check_some_left(self._columns, left_out, source.name)

        target = Target(options.target, options.sample_weight)
        roles = (name for name in (*target.columns, options.time, options.key) if name is not None)
        self._source, self._engine, self._counters = source, engine, counters
        self._facts = TrainingFacts(
            options.structure,
            target,
            options.time,
            options.key,
            inputs=[source.described(Input(name, name)) for name in roles],
            absent=source.absent(input_.column for input_ in self._columns),
            left_out=dict(sorted(left_out.items())),
            data=source.fingerprint,
            snapshot=source.base.snapshot,
        )

    def train(self, options: TrainOptions) -> FittedModel:
        """The model of `options.structure`."""
        decision = self._decision.changed(options, self._stats.classes.labels)
        facts = replace(self._facts, structure=options.structure, options=options.recorded())
        if options.structure == "auto":
            return self._auto(options, decision, facts)
        passes = self._plain
        if options.structure == "tan":
            counts, smoothing = tree_augmented(passes.encoders, passes.counts, self._pairs, options)
        elif options.structure == "kdb" and options.k != 0:
            counts, smoothing = k_dependent(passes, self._pairs, options)
        else:
            counts, smoothing = passes.counts, Families(alpha_of(options))
        return FittedModel.from_counts(passes.encoders, counts, smoothing, decision, facts)

    def _auto(self, options: TrainOptions, decision: Decision, facts: TrainingFacts) -> FittedModel:
        from dnb.learn.auto.fit import fit_auto  # It needs SciPy, which is slow to import.

        source, engine, columns = self._source, self._engine, self._columns
        relations = find_relations(source, list(columns), options, engine)
        if relations.single and self._is_whole:
            role = relations.single[0]
            name = options.named(role)[0]
            raise DnbError(f"Column {name!r} has too few values to hold some out. Train without {option(role)}.")
        texts: Counters = {
            one: replace(counter, pairs=True)
            for one, counter in self._counters.items()
            if isinstance(counter, WordCounter) and one in columns
        }
        if texts:
            stats = column_stats(source, texts, options, engine, "Counting pairs of words")
            columns = columns | summarise_columns(source, texts, stats, options, engine)
        coded, bins = zip(*(finely_coded(columns[one]) for one in relations.content.inputs), strict=True)
        passes = self._passes(dict(zip(relations.content.inputs, coded, strict=True)), [])
        directions, toward = monotone_directions(source, options), 1 if decision.positive else -1
        signs = {at: directions[one.name] * toward for at, one in enumerate(passes.encoders) if one.name in directions}
        constraints = Constraints(signs, options.max_interaction or len(coded), options.max_size)
        counts, chains, residual, stage = fit_auto(passes, bins, relations, self._stats.class_rows, constraints)
        facts = replace(facts, left_out=dict(sorted({**facts.left_out, **relations.identifiers}.items())), stage=stage)
        return FittedModel.from_counts(passes.encoders, counts, chains, decision, facts, residual)

    def _passes(self, columns: Mapping[Input, CodedColumn], views: Sequence[View]) -> Passes:
        encoders = [Encoder(input_, column.coding) for input_, column in columns.items()]
        own = {at: column.counts for at, column in enumerate(columns.values())}
        counts = Counts(self._stats.classes, open_vocabularies(encoders), own, views)
        return Passes(self._source, self._engine, self._facts.target, encoders, counts)

    @cached_property
    def _plain(self) -> Passes:
        columns = {
            input_: CodedColumn.of_numbers(seen, supervised_cuts(seen.counts)) if isinstance(seen, Histogram) else seen
            for input_, seen in self._columns.items()
        }
        return self._passes(columns, [View.plain(at, one.coding.size) for at, one in enumerate(columns.values())])

    @cached_property
    def _pairs(self) -> list[PairSummary]:
        return list(self._plain.pairs(linkable(self._plain.encoders), PairSummary.of_tile))

"""A night's training: count what is new in the shape of a base model, and rebuild that when it is stale."""

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.views import Axes
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Subset
from dnb.errors import DnbError, TransientError
from dnb.io.storage.folder import Folder, to_json
from dnb.learn.edges import PairSummary, linkable, tree_augmented
from dnb.learn.passes import CountsPass
from dnb.learn.target import check_classes, positive_class
from dnb.learn.train import Trainer, train_model
from dnb.learn.update import with_counts
from dnb.model.file.archive import model_from_bytes, model_to_bytes
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import TrainOptions
from dnb.pipeline.incremental.count_store import CountStore
from dnb.pipeline.incremental.rebuilds import Signature, outgrown, rows_by_period
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.plan import Plan, Selection
from dnb.pipeline.store import cached
from dnb.progress import logger

_BASE_MODEL, _BUILD = "base.dnb", "build.json"
_MOST_PAIR_COUNTS = 1 << 22  # Past this, `tan` keeps its edges between rebuilds rather than every pair's table.


class Build:
    """The base model of one window, and the counts that are kept in its shape, in a folder of their own."""

    def __init__(self, folder: Folder, ingested: Ingested, plan: Plan, signature: Signature, engine: Engine) -> None:
        """Count the plan's training rows, after a rebuild if that is due."""
        self.plan, self._folder, self._ingested, self._engine = plan, folder, ingested, engine
        why: str | None = "there were no counts to start from"
        if last := self._last():
            base, trained_on = last
            why = trained_on.stale_for(signature, base)
            if why is None:
                counts = self._start_from(base)
                why = outgrown(base, counts, ingested.options)
        if why:
            logger.info("Rebuilding, because %s.", why)
            counts = self._start_from(_train_base(ingested, plan, engine))
            self._save(signature)
        self._training_counts = counts
        self.how = f"The model was rebuilt, because {why}." if why else "Training counted only new files."

    @cached_property
    def held_out_model(self) -> FittedModel:
        """The model that has not seen the plan's holdout."""
        return _model_of(self._training_counts, self._base, self._ingested)

    def model(self, selection: Selection) -> FittedModel:
        """The base model with the counts of other rows."""
        return _model_of(self._total(selection), self._base, self._ingested)

    def prune(self) -> None:
        """Remove the counts that tonight had no use for."""
        self._counts.prune()

    def _start_from(self, base: FittedModel) -> Counts:
        self._ingested.source.require(base.column_types, "the model")
        counting = CountsPass.for_model(base, _every_pair(base) or None)
        cells = sum(min(prod(table.shape), base.counts.classes.rows) for table in counting.empty.tables.values())
        most_counts = cells * len(base.classes) + sum(own.size for own in base.counts.columns.values())
        nodes = Folder(self._folder.url(f"{version_of(base)}/nodes"))
        self._base, self._counts = base, CountStore(nodes, counting, most_counts)
        return self._total(self.plan.training)

    def _total(self, selection: Selection) -> Counts:
        part = self.plan.training if selection is self.plan.everything else None
        counts = self._counts.total(selection, self._ingested.source, self._engine, part)
        check_classes(counts.classes, self._ingested.options, _rows_name(self._ingested))
        return counts

    def _last(self) -> tuple[FittedModel, Signature] | None:
        """The base model and what it was trained on. One that is missing or damaged costs only a rebuild."""
        try:
            build = cached(self._folder, _BUILD)
            base = model_from_bytes(self._folder.read(f"{build['base']}/{_BASE_MODEL}"), _BASE_MODEL)
            return base, Signature(**build["signature"])
        except TransientError:
            raise
        except (DnbError, ValueError, KeyError, TypeError):
            return None

    def _save(self, signature: Signature) -> None:
        """The last build stays whole until this one is."""
        name, folder = version_of(self._base), self._folder
        folder.write(f"{name}/{_BASE_MODEL}", model_to_bytes(self._base))
        folder.write(_BUILD, to_json({"base": name, "signature": vars(signature)}))
        folder.remove([file for file in folder.files() if not file.startswith((name, _BUILD))])


def _train_base(ingested: Ingested, plan: Plan, engine: Engine) -> FittedModel:
    """Train on the plan's rows, with no use of the store."""
    options = ingested.options
    files = (file.name for partition in plan.training.partitions.values() for file in partition.files)
    rows = Subset(ingested.source.only(files), plan.training.rows, _rows_name(ingested))
    if options.structure == "auto" and options.time and len(rows_by_period(plan)) < 2:
        # `auto` leaves out whole periods to weigh its terms, and on a feed's first nights there is only one.
        ignored = () if options.time in options.feature else (options.time,)
        untimed = replace(options, time=None, ignore=(*options.ignore, *ignored))
        model = train_model(rows, untimed, engine)
        return replace(model, facts=replace(model.facts, time=options.time))
    if options.structure == "tan":
        return _base_of_tan(Trainer(rows, options, engine), options)
    return train_model(rows, options, engine)


def _base_of_tan(trainer: Trainer, options: TrainOptions) -> FittedModel:
    """Where the store keeps every pair's table, the tree is chosen from those, and the base model needs only bins."""
    naive = trainer.train(replace(options, structure="nb", root=None))
    base = replace(naive, facts=replace(naive.facts, structure="tan", options=options.recorded()))
    return base if _every_pair(base) else trainer.train(options)


def _model_of(counts: Counts, base: FittedModel, ingested: Ingested) -> FittedModel:
    smoothing, options = base.smoothing, ingested.options
    if _every_pair(base):
        pairs = PairSummary.of_tables(counts, linkable(base.encoders))
        counts, smoothing = tree_augmented(base.encoders, counts, [pairs], options)
    model = with_counts(replace(base, facts=replace(base.facts, snapshot=ingested.source.snapshot)), counts, smoothing)
    if options.increasing or options.decreasing:  # The constraints are about the base model's positive class.
        return model
    return replace(model, decision=replace(model.decision, positive=positive_class(counts.classes, options.positive)))


def _every_pair(base: FittedModel) -> list[Axes]:
    """The pairs whose tables let `tan` choose its tree afresh each night; none for another structure, or too many."""
    views = linkable(base.encoders) if base.facts.structure == "tan" else []
    sizes = np.array([base.views[view].size for view in views])
    counts = (sizes.sum() ** 2 - sizes @ sizes) / 2 * len(base.classes)
    return list(combinations(views, 2)) if counts <= _MOST_PAIR_COUNTS else []


def _rows_name(ingested: Ingested) -> str:
    return f"{ingested.source.name}, less the holdout"

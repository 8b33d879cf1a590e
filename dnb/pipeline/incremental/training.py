"""A night's training: count what is new in the shape of a base model, and rebuild that when it is stale."""

import json
from dataclasses import asdict, replace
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
from dnb.learn.inputs import check_classes, positive_class
from dnb.learn.passes import CountsPass
from dnb.learn.train import train_model
from dnb.learn.update import with_counts
from dnb.model.file.archive import model_from_bytes, model_to_bytes
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import TrainOptions
from dnb.pipeline.config import Config
from dnb.pipeline.incremental.count_store import CountStore
from dnb.pipeline.incremental.rebuilds import Signature, outgrown, rows_by_period
from dnb.pipeline.ingest.ingester import Ingested
from dnb.pipeline.plan import Plan
from dnb.pipeline.store import BUILD, COUNTS
from dnb.progress import logger

_BASE_MODEL = "base.dnb"
_MOST_PAIR_COUNTS = 1 << 22  # Past this, `tan` keeps its edges between rebuilds rather than every pair's table.


def train_from_scratch(ingested: Ingested, plan: Plan, options: TrainOptions, engine: Engine) -> FittedModel:
    """Train on the plan's rows, with no use of the store."""
    files = (file.name for partition in plan.trained for file in partition.files)
    rows = Subset(ingested.source.only(files), plan.usable_of(plan.holdout.unrelated), _rows_name(ingested))
    if options.structure == "auto" and options.time and len(rows_by_period(plan)) < 2:
        # `auto` leaves out whole periods to weigh its terms, and on a feed's first nights there is only one.
        ignored = () if options.time in options.feature else (options.time,)
        untimed = replace(options, time=None, ignore=(*options.ignore, *ignored))
        model = train_model(rows, untimed, engine)
        return replace(model, facts=replace(model.facts, time=options.time))
    return train_model(rows, options, engine)


def train_night(ingested: Ingested, plan: Plan, config: Config, engine: Engine) -> tuple[FittedModel, str]:
    """The night's model, and how it was made."""
    store, signature = Folder(config.store), Signature.of(ingested, plan, config)
    why: str | None = "there were no counts to start from"
    if last := _last_build(store):
        base, built_on = last
        if not (why := built_on.stale_for(signature, base)):
            counts = _total_counts(base, ingested, plan, store, engine)
            if not (why := outgrown(base, counts, ingested.options)):
                return _model_of(counts, base, ingested.options), "counted only new files"

    logger.info("Rebuilding, because %s.", why)
    base = train_from_scratch(ingested, plan, ingested.options, engine)
    model = _model_of(_total_counts(base, ingested, plan, store, engine), base, ingested.options)
    _save_build(store, base, signature)
    return model, f"rebuilt, because {why}"


def _last_build(store: Folder) -> tuple[FittedModel, Signature] | None:
    """The base model and what it was trained on. One that is missing or damaged costs only a rebuild."""
    try:
        build = json.loads(store.read(BUILD))
        base = model_from_bytes(store.read(f"{COUNTS}/{build['base']}/{_BASE_MODEL}"), _BASE_MODEL)
        return base, Signature(**build["signature"])
    except TransientError:
        raise
    except (DnbError, ValueError, KeyError, TypeError):
        return None


def _save_build(store: Folder, base: FittedModel, signature: Signature) -> None:
    """The last build stays whole until this one is."""
    name = version_of(base)
    store.write(f"{COUNTS}/{name}/{_BASE_MODEL}", model_to_bytes(base))
    store.write(BUILD, to_json({"base": name, "signature": asdict(signature)}))
    store.remove([file for file in store.files(COUNTS) if not file.startswith(name)], under=COUNTS)


def _total_counts(base: FittedModel, ingested: Ingested, plan: Plan, store: Folder, engine: Engine) -> Counts:
    """The counts of the plan's rows, in the base model's bins and tables."""
    ingested.source.require(base.column_types, "the model")
    counting = CountsPass.for_model(base, _every_pair(base) or None)
    cells = sum(min(prod(table.shape), base.counts.classes.rows) for table in counting.empty.tables.values())
    most_counts = cells * len(base.classes) + sum(own.size for own in base.counts.columns.values())
    kept = CountStore(Folder(store.url(f"{COUNTS}/{version_of(base)}/nodes")), counting, most_counts)
    partitions = {plan.name_of(partition): partition for partition in plan.trained}
    counts = kept.total(partitions, ingested.source, plan.usable_of(plan.holdout.unrelated), engine)
    check_classes(counts.classes, ingested.options, _rows_name(ingested))
    return counts


def _model_of(counts: Counts, base: FittedModel, options: TrainOptions) -> FittedModel:
    smoothing = base.smoothing
    if _every_pair(base):
        pairs = PairSummary.of_tables(counts, linkable(base.encoders))
        counts, smoothing = tree_augmented(base.encoders, counts, [pairs], options)
    model = with_counts(base, counts, smoothing)
    return replace(model, decision=replace(model.decision, positive=positive_class(counts.classes, options.positive)))


def _every_pair(base: FittedModel) -> list[Axes]:
    """The pairs whose tables let `tan` choose its tree afresh each night; none for another structure, or too many."""
    views = linkable(base.encoders) if base.facts.structure == "tan" else []
    sizes = np.array([base.views[view].size for view in views])
    counts = (sizes.sum() ** 2 - sizes @ sizes) / 2 * len(base.classes)
    return list(combinations(views, 2)) if counts <= _MOST_PAIR_COUNTS else []


def _rows_name(ingested: Ingested) -> str:
    return f"{ingested.source.name}, less the holdout"

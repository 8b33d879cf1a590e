"""A night's training: count what is new in the shape of a template, and rebuild that when it has grown stale."""

import json
import logging
from dataclasses import asdict, replace
from itertools import combinations

import numpy as np

from dnb.counting.census import Census
from dnb.data.folder import Folder, to_json
from dnb.data.subset import Subset
from dnb.engines.engine import Engine
from dnb.errors import DnbError, PassingError
from dnb.jobs.edges import Edges, linkable
from dnb.jobs.options import TrainOptions
from dnb.jobs.passes import Passes
from dnb.jobs.predict import model_columns
from dnb.jobs.survey import check_classes, positive_class
from dnb.jobs.train import train
from dnb.network import serial
from dnb.network.network import Network
from dnb.network.recount import Layout
from dnb.pipeline.config import Config
from dnb.pipeline.count_store import CountStore
from dnb.pipeline.ingest import Ingested
from dnb.pipeline.plan import Plan, Training
from dnb.pipeline.rebuilds import Basis, outgrown, rows_by_period
from dnb.pipeline.store import BUILD, COUNTS

_TEMPLATE = "template.dnb"
_MOST_PAIR_COUNTS = 1 << 22  # Past this, `tan` keeps its edges between rebuilds rather than every pair's table.

logger = logging.getLogger("dnb")


def train_from_scratch(ingested: Ingested, plan: Plan, options: TrainOptions, engine: Engine) -> Network:
    """Train on the plan's rows, with no use of the store."""
    files = (file.name for group in plan.trained for file in group.files)
    rows = Subset(ingested.source.only(files), Training(plan.holdout, plan.during), _rows_name(ingested))
    if options.structure == "auto" and options.time and len(rows_by_period(plan)) < 2:
        # `auto` leaves out whole periods to weigh its terms, and on a feed's first nights there is only one.
        ignored = () if options.time in options.feature else (options.time,)
        untimed = replace(options, time=None, ignore=(*options.ignore, *ignored))
        return replace(train(rows, untimed, engine), time=options.time)
    return train(rows, options, engine)


def train_night(ingested: Ingested, plan: Plan, config: Config, engine: Engine) -> tuple[Network, str]:
    """The night's network, and how it was made."""
    store, basis = Folder(config.store), Basis.of(ingested, plan, config)
    why: str | None = "there were no counts to start from"
    if last := _last_build(store):
        template, built_on = last
        if not (why := built_on.stale_for(basis, template)):
            network = _from_counts(template, ingested, plan, store, engine)
            if not (why := outgrown(template, network, ingested.options)):
                return network, "counted only new files"

    logger.info("Rebuilding, because %s.", why)
    template = train_from_scratch(ingested, plan, ingested.options, engine)
    network = _from_counts(template, ingested, plan, store, engine)
    _save_build(store, template, basis)
    return network, f"rebuilt, because {why}"


def _last_build(store: Folder) -> tuple[Network, Basis] | None:
    """The template and what it was trained on. One that is missing or damaged costs only a rebuild."""
    try:
        build = json.loads(store.read(BUILD))
        template = serial.from_bytes(store.read(f"{COUNTS}/{build['template']}/{_TEMPLATE}"), _TEMPLATE)
        return template, Basis(**build["basis"])
    except PassingError:
        raise
    except (DnbError, ValueError, KeyError, TypeError):
        return None


def _save_build(store: Folder, template: Network, basis: Basis) -> None:
    """The last build stays whole until this one is."""
    name = serial.fingerprint(template)
    store.write(f"{COUNTS}/{name}/{_TEMPLATE}", serial.to_bytes(template))
    store.write(BUILD, to_json({"template": name, "basis": asdict(basis)}))
    store.remove([file for file in store.files(COUNTS) if not file.startswith(name)], under=COUNTS)


def _from_counts(template: Network, ingested: Ingested, plan: Plan, store: Folder, engine: Engine) -> Network:
    options, pairs = ingested.options, _pairs_to_keep(template)
    layout = Layout(replace(template, families=()), pairs) if pairs else Layout(template)
    model_columns(template, ingested.source)
    kept = CountStore(Folder(store.url(f"{COUNTS}/{serial.fingerprint(template)}/nodes")), layout)
    groups = {plan.name_of(group): group for group in plan.trained}
    counts = kept.total(groups, ingested.source, Training(plan.holdout, plan.during), engine)

    census = Census(counts.classes, counts.class_counts, counts.tallies[:1].astype(float), {}, 0, 0)
    check_classes(census, options, _rows_name(ingested))
    network = replace(layout.network(counts), positive=positive_class(census, options.positive))
    if not pairs or outgrown(template, network, options):  # A column that has lost or outgrown its values has no edges.
        return network
    edges = Edges(Passes(network, ingested.source, engine))
    edges.take_tables(dict(zip(pairs, counts.tables, strict=True)))
    return replace(network, families=edges.tree(options.root))


def _pairs_to_keep(template: Network) -> list[tuple[int, ...]]:
    """With every pair's table, `tan` can choose its tree afresh each night."""
    features = linkable(template) if template.structure == "tan" else []
    sizes = np.array([template.sizes[feature] for feature in features])
    counts = (sizes.sum() ** 2 - sizes @ sizes) / 2 * len(template.classes)
    return list(combinations(features, 2)) if counts <= _MOST_PAIR_COUNTS else []


def _rows_name(ingested: Ingested) -> str:
    return f"{ingested.source.name}, less the holdout"

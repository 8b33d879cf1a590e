"""A night's training: count what is new in the shape of a template, and rebuild that when it has grown stale."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from dnb.counting.census import Census
from dnb.counting.reduction import Engine
from dnb.data.folder import Folder, to_json
from dnb.data.models import load_network
from dnb.data.subset import Subset
from dnb.jobs.edges import Edges, linkable
from dnb.jobs.options import TrainOptions
from dnb.jobs.passes import Passes
from dnb.jobs.predict import model_columns
from dnb.jobs.survey import check_classes, positive_class
from dnb.jobs.train import train
from dnb.network import serial
from dnb.network.network import Network
from dnb.network.recount import Layout
from dnb.network.structure import MAX_EDGE_VALUES
from dnb.pipeline.config import Config
from dnb.pipeline.count_store import CountStore
from dnb.pipeline.ingest import Ingested
from dnb.pipeline.names import digest
from dnb.pipeline.plan import Plan, Training

_CACHE = "cache/counts"
_BUILD = "cache/build.json"
_TURNOVER = 0.25  # rows added or changed since the rebuild, as a share of those in it
_DRIFT = 0.1  # total variation in the class shares of a column's values
_MOST_PAIR_COUNTS = 1 << 22  # Past this, `tan` keeps its edges between rebuilds rather than every pair's table.

logger = logging.getLogger("dnb")


@dataclass(frozen=True)
class _Build:
    """What the template was trained on."""

    settings: str
    template: str
    groups: Mapping[str, int]  # labelled rows


def train_from_scratch(ingested: Ingested, plan: Plan, options: TrainOptions, engine: Engine) -> Network:
    """Train on the plan's rows, with no use of the store."""
    files = (file.name for group in plan.trained for file in group.files)
    rows = Subset(
        ingested.source.only(files), Training(plan.holdout, plan.during), f"{ingested.source.name}, less the holdout"
    )
    return train(rows, options, engine)


def train_night(ingested: Ingested, plan: Plan, config: Config, engine: Engine) -> tuple[Network, str]:
    """The night's network, and how it was made."""
    store, options = Folder(config.store), ingested.options
    with_values = {
        name for group in plan.trained for name, column in group.profile.columns.items() if column["null"] < 1
    }
    with_values -= set(options.ignore)
    types = {name: str(ingested.source.type_of(name)) for name in sorted({options.target, *with_values})}
    settings = digest(
        config.train_options().given(),
        options.time,
        types,
        config.ingest.exclude,
        config.ingest.accept,
        plan.holdout.columns,
    )
    build = _Build(**json.loads(store.read(_BUILD))) if store.exists(_BUILD) else None

    if build is None or not store.exists(f"{_CACHE}/{build.template}.dnb"):
        why: str | None = "there were no counts to start from"
    elif build.settings != settings:
        why = "the config or the columns changed"
    elif _turnover(build, plan) > _TURNOVER:
        why = f"over {_TURNOVER:.0%} of the rows are new"
    else:
        template = load_network(store.url(f"{_CACHE}/{build.template}.dnb"))
        network = _from_counts(template, ingested, plan, store, engine)
        if not (why := _outgrown(template, network, options)):
            return network, "counted only new files"

    logger.info("Rebuilding, because %s.", why)
    template = train_from_scratch(ingested, plan, options, engine)
    build = _Build(
        settings, serial.fingerprint(template), {group.name: group.profile.labelled for group in plan.trained}
    )
    store.write(f"{_CACHE}/{build.template}.dnb", serial.to_bytes(template))
    network = _from_counts(template, ingested, plan, store, engine)
    store.write(_BUILD, to_json(asdict(build)))
    store.remove([name for name in store.files(_CACHE) if not name.startswith(build.template)], under=_CACHE)
    return network, f"rebuilt, because {why}"


def _from_counts(template: Network, ingested: Ingested, plan: Plan, store: Folder, engine: Engine) -> Network:
    options, features = ingested.options, linkable(template)
    sizes = np.array([template.sizes[feature] for feature in features])
    all_pairs = (
        options.structure == "tan"
        and (sizes.sum() ** 2 - sizes @ sizes) / 2 * len(template.classes) <= _MOST_PAIR_COUNTS
    )
    layout = Layout(replace(template, families=()), list(combinations(features, 2))) if all_pairs else Layout(template)

    model_columns(template, ingested.source)
    counts_store = CountStore(Folder(store.url(f"{_CACHE}/{serial.fingerprint(template)}")), layout)
    groups = {plan.name_of(group): group for group in plan.trained}
    counts = counts_store.total(groups, ingested.source, Training(plan.holdout, plan.during), engine)

    census = Census(counts.classes, counts.class_counts, counts.tallies[:1].astype(float), {}, 0, 0)
    check_classes(census, options, f"{ingested.source.name}, less the holdout")
    network = replace(layout.network(counts), positive=positive_class(census, options.positive))
    if all_pairs:
        edges = Edges(Passes(network, ingested.source, engine))
        edges.take_tables(dict(zip(layout.groups, counts.tables, strict=True)))
        network = replace(network, families=edges.tree(options.root))
    return network


def _turnover(build: _Build, plan: Plan) -> float:
    added = sum(abs(group.profile.labelled - build.groups.get(group.name, 0)) for group in plan.trained)
    return added / sum(build.groups.values())


def _outgrown(template: Network, network: Network, options: TrainOptions) -> str | None:
    """Why the template no longer suits the counts, if it does not."""
    if template.fitted is not None and not network.classes.equals(template.classes):
        return "the classes changed"
    for at, (old, new) in enumerate(zip(template.columns, network.columns, strict=True)):
        before, after = old.coding.size, new.coding.size
        if not new.is_numeric and (
            after > options.max_values + 1 or (before > MAX_EDGE_VALUES) != (after > MAX_EDGE_VALUES)
        ):
            return f"column {new.name!r} passed a limit on its values"
        if before == after <= MAX_EDGE_VALUES and len(template.classes) == len(network.classes):
            shares: Any = [one.feature_counts(at) / one.class_counts.sum() for one in (template, network)]
            if np.abs(shares[0] - shares[1]).sum() / 2 > _DRIFT:
                return f"column {new.name!r} drifted"
    return None

"""When a template's bins, groups and weights no longer suit the data, and it must be trained again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dnb.counting.arrays import positions_in
from dnb.counting.jit import Integers
from dnb.data.periods import Period
from dnb.jobs.options import TrainOptions
from dnb.network.columns import Column
from dnb.network.network import Network
from dnb.network.recount import codes_in, is_open
from dnb.network.structure import MAX_EDGE_VALUES
from dnb.pipeline.config import Config
from dnb.pipeline.digests import digest
from dnb.pipeline.ingest import Ingested
from dnb.pipeline.plan import Plan
from dnb.version import __version__

_TURNOVER = 0.25  # rows that came, or rows that went, as a share of those in the template
_DRIFT = 0.1  # total variation in a column's shares of (value, class)


@dataclass(frozen=True)
class Basis:
    """What a template is trained on."""

    settings: str
    columns: Sequence[str]  # that have values
    rows: Mapping[str, float]  # labelled, by period or else by group
    outliers: Sequence[str]  # the stamps of groups that are there only because the config accepts them

    @classmethod
    def of(cls, ingested: Ingested, plan: Plan, config: Config) -> "Basis":
        """Tonight's."""
        source, options = ingested.source, ingested.options
        columns = {
            name for group in plan.trained for name, column in group.profile.columns.items() if column["null"] < 1
        }.difference(options.ignore)
        read = sorted({options.target, *columns, *source.partition_columns}.difference(options.ignore))
        types = [(name, source.type_of(name), name in source.categoricals) for name in read]
        rows_chosen = config.train.window, config.label_delay, config.ingest.exclude
        held_out = config.gate.periods, config.gate.holdout, options.time, plan.holdout.columns
        return cls(
            digest(__version__, config.train_options().given(), types, rows_chosen, held_out),
            sorted(columns),
            rows_by_period(plan) if plan.holdout.time else {one.name: one.profile.labelled for one in plan.trained},
            [group.stamp for group in plan.trained if not group.profile.checked],
        )

    def stale_for(self, tonight: "Basis", template: Network) -> str | None:
        """Why a template that was trained on this will not do for tonight, if that shows before any counting."""
        if self.settings != tonight.settings:
            return "the config or the columns changed"
        if unused := sorted(template.facts.left_out.keys() & set(tonight.columns)):
            return f"column {unused[0]!r} has values now"
        if set(self.outliers) - set(tonight.outliers):
            return "an accepted outlier has gone, and must leave no trace in bins or weights"
        changes = np.array([tonight.rows.get(at, 0) - self.rows.get(at, 0) for at in {*self.rows, *tonight.rows}])
        if max(changes[changes > 0].sum(), -changes[changes < 0].sum()) > _TURNOVER * sum(self.rows.values()):
            return f"over {_TURNOVER:.0%} of the rows have come or gone"
        return None


def rows_by_period(plan: Plan) -> dict[str, float]:
    """About how many labelled rows each period gives to training. It does not depend on how they lie in files."""
    window, rows = plan.during.period if plan.during else Period(), dict[str, float]()
    for profile in (group.profile for group in plan.trained):
        for period in profile.periods:
            if window.start <= period < min(window.end, plan.holdout.start):
                rows[str(period)] = rows.get(str(period), 0) + profile.labelled / len(profile.periods)
    return rows


def outgrown(template: Network, network: Network, options: TrainOptions) -> str | None:
    """Why the template does not suit the counts in `network`, if it does not."""
    if template.fitted is not None and not network.classes.equals(template.classes):
        return "the classes changed"
    classes = positions_in(template.classes, network.classes, len(template.classes))
    for old, new in zip(template.columns, network.columns, strict=True):
        before, after = old.coding.size, new.coding.size
        if not new.counts[:-1].any():
            return f"column {new.name!r} has no values left"
        if is_open(new) and (after > options.max_values or (before > MAX_EDGE_VALUES) != (after > MAX_EDGE_VALUES)):
            return f"column {new.name!r} passed a limit on its values"
        if (new.is_numeric or after <= MAX_EDGE_VALUES) and _total_variation(old, new, classes) > _DRIFT:
            return f"column {new.name!r} drifted"
    return None


def _total_variation(old: Column, new: Column, classes: Integers) -> float:
    before = np.pad(old.counts / old.counts.sum(), (0, 1))  # The padding is for new values and classes.
    return float(1 - np.minimum(before[np.ix_(codes_in(old, new), classes)], new.counts / new.counts.sum()).sum())

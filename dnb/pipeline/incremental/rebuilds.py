"""When a base model's bins, tables and weights no longer suit the data, and it must be trained again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dnb.counting.counts import Counts, codes_in
from dnb.counting.pairs import MAX_EDGE_VALUES
from dnb.dataset.arrays import positions_in
from dnb.evaluation.drift import shares_of, total_variation
from dnb.io.storage.listing import digest
from dnb.learn.related.relations import IDENTIFIERS
from dnb.model.counted.chains import WeightedChains
from dnb.model.fitted import FittedModel
from dnb.options import DEFAULT_MAX_VALUES, TrainOptions
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.plan import Plan
from dnb.version import __version__

_TURNOVER = 0.25  # rows that came, or rows that went, as a share of those in the base model
_DRIFT = 0.1  # total variation in a column's shares of (value, class)


@dataclass(frozen=True)
class Signature:
    """A summary of the settings and rows that a base model is trained on."""

    settings: str
    columns: Sequence[str]  # that have values
    rows: Mapping[str, float]  # labelled, by period or else by partition
    outliers: Sequence[str]  # the stamps of partitions that are there only because the config accepts them

    @classmethod
    def of(cls, ingested: Ingested, plan: Plan, config: Config, outliers: Collection[str]) -> "Signature":
        """The signature of tonight's training."""
        source, options = ingested.source, ingested.options
        trained = plan.training.partitions.values()
        columns = {name for partition in trained for name in partition.profile.filled}
        read = sorted({options.target, *columns, *source.partition_columns}.difference(options.ignore))
        types = [(name, source.type_of(name), name in source.categoricals) for name in read if source.has(name)]
        rows_chosen = config.train.window, config.label_delay, config.ingest.exclude
        held_out = config.gate.periods, config.gate.holdout, options.time, plan.holdout.rows.columns
        return cls(
            digest(__version__, config.train_options().recorded(), types, rows_chosen, held_out),
            sorted(columns),
            rows_by_period(plan) if plan.holdout.time else {one.name: one.profile.labelled for one in trained},
            [partition.stamp for partition in trained if partition.stamp in outliers],
        )

    def stale_for(self, tonight: "Signature", base: FittedModel) -> str | None:
        """Why a base model that was trained on this will not do for tonight, if that shows before any counting."""
        empty = {name for name, why in base.facts.left_out.items() if why not in IDENTIFIERS}
        if self.settings != tonight.settings:
            return "the config or the columns changed"
        if unused := sorted(empty.intersection(tonight.columns)):
            return f"column {unused[0]!r} has values now"
        if set(self.outliers) - set(tonight.outliers):
            return "an accepted outlier has gone, and must leave no trace in bins or weights"
        changes = np.array([tonight.rows.get(at, 0) - self.rows.get(at, 0) for at in {*self.rows, *tonight.rows}])
        if max(changes[changes > 0].sum(), -changes[changes < 0].sum()) > _TURNOVER * sum(self.rows.values()):
            return f"over {_TURNOVER:.0%} of the rows have come or gone"
        return None


def rows_by_period(plan: Plan) -> dict[str, float]:
    """About how many labelled rows each period gives to training. It does not depend on how they lie in files."""
    window, rows = plan.usable, dict[str, float]()
    for profile in (partition.profile for partition in plan.training.partitions.values()):
        for period in profile.periods:
            if window.start <= period < min(window.end, plan.holdout.start):
                rows[str(period)] = rows.get(str(period), 0) + profile.labelled / len(profile.periods)
    return rows


def outgrown(base: FittedModel, counts: Counts, options: TrainOptions) -> str | None:
    """Why the base model does not suit tonight's counts, if it does not."""
    if isinstance(base.smoothing, WeightedChains) and not counts.classes.labels.equals(base.classes):
        return "the classes changed"
    for at, encoder in enumerate(base.encoders):
        before, after = encoder.coding.size, len(counts.columns[at]) - 1
        if not counts.columns[at][:-1].any():
            return f"column {encoder.name!r} has no values left"
        has_crossed = (before > MAX_EDGE_VALUES) != (after > MAX_EDGE_VALUES)
        if at in counts.vocabularies and (has_crossed or after > (options.max_values or DEFAULT_MAX_VALUES)):
            return f"column {encoder.name!r} passed a limit on its values"
        if (encoder.is_numeric or after <= MAX_EDGE_VALUES) and _drift(base.counts, counts, at) > _DRIFT:
            return f"column {encoder.name!r} drifted"
    return None


def _drift(old: Counts, new: Counts, column: int) -> float:
    """The distance between a column's shares of (value, class), in the old values and classes and one more of each."""
    before, is_open = np.pad(old.columns[column], (0, 1)), column in new.vocabularies
    codes = codes_in(old.vocabularies[column], new.vocabularies[column]) if is_open else np.arange(len(before) - 1)
    after = np.zeros_like(before)
    classes = positions_in(old.classes.labels, new.classes.labels, len(old.classes.labels))
    np.add.at(after, np.ix_(codes, classes), new.columns[column])
    return float(total_variation(shares_of(before), shares_of(after)))

"""Evaluation: from a network and labelled rows to figures."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dnb.counting.labels import Target
from dnb.data.source import Source
from dnb.engines.engine import Engine
from dnb.errors import DnbError, listing
from dnb.jobs.analysis import Analyst
from dnb.jobs.judging import Judge, Seen
from dnb.jobs.metrics import Figures, metrics
from dnb.jobs.predict import check_unseen, model_columns
from dnb.network.network import Network


def evaluate(
    network: Network,
    source: Source,
    sample_weight: str | None,
    engine: Engine,
    split: str | None = None,
    *,
    allow_unseen: bool = False,
) -> Figures:
    """Compare the network's predictions with the source's labels, and with always giving the prior.

    `split` says what the rows are, where the caller knows more than that they are the source's.
    """
    target = Target(network.target.name, sample_weight)
    analyst = Analyst(network)
    (seen,) = Judge([network], source, target, network.classes, network.positive, analyst).run(engine)
    if not seen.tally.confusion[:-1].any():
        raise DnbError(
            f"No row of {source.name} has one of the model's classes ({listing(network.classes.to_pylist())}) in "
            f"{target.name!r}. Evaluate on labelled rows; to predict for others, use `dnb score`."
        )
    if not allow_unseen:
        check_unseen(network, seen.unseen, seen.tally.rows)
    trained_on = source.fingerprint is not None and source.fingerprint == network.facts.data
    split = split or f"all of {source.name}" + ", the model's own training data" * trained_on
    extra = {
        "absent": source.absent(model_columns(network, source)),
        **analysed(analyst, seen),
    }
    return evaluation(seen, network.classes, network.positive, split, extra)


def analysed(analyst: Analyst | None, seen: Seen) -> dict[str, Any]:
    """The figures that come from an analyst's tally."""
    if analyst is None or seen.dependence is None:
        return {"dependence": None, "drift": {}}
    return {"dependence": analyst.figures(seen.dependence), "drift": analyst.drift(seen.dependence)}


def evaluation(seen: Seen, classes: pa.Array, positive: int | None, split: str, extra: Mapping[str, Any]) -> Figures:
    """The figures of what was seen, and `extra`."""
    labels = classes.to_pylist()
    return {
        "split": split,
        "rows": seen.tally.rows,
        "unlabelled_rows": seen.unlabelled,
        "zero_weight_rows": seen.weightless,
        "unknown_label_rows": seen.unknown,
        "classes": labels,
        "positive": None if positive is None else labels[positive],
        **metrics(seen.tally, labels, positive),
        "baseline": metrics(seen.baseline.unranked(), labels, positive),
        "unseen": dict(seen.unseen),
        **extra,
    }

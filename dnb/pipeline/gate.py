"""The gate: compare a candidate with the prior and the current model, on rows that neither was trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import positions_in
from dnb.data.files import FileSource
from dnb.data.listing import PinnedFile
from dnb.data.subset import AllOf, Selector, Subset
from dnb.engines.engine import Engine
from dnb.errors import DnbError
from dnb.jobs.analysis import Analyst
from dnb.jobs.evaluate import analysed, evaluation
from dnb.jobs.judging import Judge, Seen
from dnb.jobs.metrics import Figures
from dnb.network.network import Network
from dnb.pipeline.config import Gate
from dnb.pipeline.incumbent import Incumbent
from dnb.pipeline.ingest import Ingested
from dnb.pipeline.plan import Plan
from dnb.pipeline.verdict import Verdict, verdict_on

_MOST_ROWS = 50_000_000  # read for a holdout by hash, from the last files back


def run_gate(
    candidate: Network, current: Incumbent | None, ingested: Ingested, plan: Plan, floors: Gate, engine: Engine
) -> Verdict:
    """Pass a candidate that beats the prior, meets the floors, and is no worse than the current one beyond noise."""
    files = [file for group in plan.judged for file in group.files]
    if current is None:
        measured = _measure([candidate], _held_out(ingested.source, files, plan), plan, engine)
        if not measured:
            raise DnbError(f"There are too few labelled rows to hold out {plan.description}. Wait for more.")
        return verdict_on(measured, floors, None)

    _check_same_target(candidate, current.network)
    if (unseen := current.unseen(files, ingested.source, plan.holdout)) is None:
        # On rows that it had seen, the current model could win every night.
        alone = run_gate(candidate, None, ingested, plan, floors, engine)
        why = f"It was not compared with version {current.number}, whose training rows can no longer be told."
        return replace(alone, reason=f"{alone.reason} {why}")
    files, selector = unseen
    measured = _measure([candidate, current.network], _held_out(ingested.source, files, plan, selector), plan, engine)
    if not measured:
        return Verdict(False, "There are no labelled rows that neither it nor the current model was trained on.")
    return verdict_on(measured, floors, current.number)


def _check_same_target(candidate: Network, current: Network) -> None:
    if current.target.name != candidate.target.name:
        raise DnbError(f"The store's model predicts {current.target.name!r}. Use a new store for a new target.")
    try:
        current.classes.cast(candidate.classes.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DnbError(
            f"The labels are now {candidate.classes.type}, but the current model's are {current.classes.type}. "
            "Use a new store for new labels."
        ) from error


def _held_out(source: FileSource, files: list[PinnedFile], plan: Plan, *also: Selector) -> Subset:
    if plan.holdout.time is None:
        rows = np.cumsum([source.footers[file].rows for file in reversed(files)])
        files = files[-1 - int(np.searchsorted(rows, _MOST_ROWS)) :]
    selectors: list[Selector] = [plan.holdout, *([plan.during] if plan.during else []), *also]
    return Subset(source.only(file.name for file in files), AllOf(selectors), plan.description)


def _measure(networks: Sequence[Network], rows: Subset, plan: Plan, engine: Engine) -> list[tuple[Seen, Figures]]:
    """Each network's tally and figures, the candidate's first; nothing if no row has a label."""
    candidate = networks[0]
    classes = candidate.target.joined([one.classes.cast(candidate.classes.type) for one in networks])
    places = positions_in(classes, candidate.classes, 0)
    positive = None if candidate.positive is None else int(places[candidate.positive])
    analyst = Analyst(candidate) if len(classes) == len(candidate.classes) else None
    if not rows.rows:
        return []
    seen = Judge(networks, rows, candidate.target, classes, positive, analyst, plan.parts).run(engine)
    if not seen[0].tally.rows:
        return []
    analyses = analysed(analyst, seen[0]), analysed(None, seen[0])
    split = f"the holdout, {plan.description}"
    return [
        (one, evaluation(one, classes, positive, split, {"absent": {}, **analysis}))
        for one, analysis in zip(seen, analyses, strict=False)
    ]

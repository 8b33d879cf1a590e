"""What a run shows in Prefect's UI."""

import re

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from dnb.errors import printable
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.night import Night
from dnb.pipeline.outcome import Outcome
from dnb.pipeline.promotion.gate import Verdict

_METRICS = ("log_loss", "auc", "average_precision", "accuracy", "balanced_accuracy", "brier", "calibration_error")
_NEWEST_PARTITIONS = 30


def data(night: Night, ingested: Ingested) -> None:
    """The newest partitions' rows, label coverage and drift."""
    rows = [
        {
            "partition": partition.name,
            "rows": partition.profile.rows,
            "label coverage": partition.profile.coverage,
            "drifted": ", ".join(drift.column for drift in night.drift if drift.partition == partition.name),
        }
        for partition in ingested.partitions[-_NEWEST_PARTITIONS:]
    ]
    create_table_artifact(rows, key="dnb-data", description=_text(" ".join(night.notes)) or None)


def metrics(verdict: Verdict) -> None:
    """The candidate beside the current model and the prior."""
    if (new := verdict.candidate) is not None:
        rows = [
            {
                "metric": name,
                "candidate": new[name],
                "current": verdict.current and verdict.current[name],
                "prior": new["baseline"][name],
            }
            for name in _METRICS
        ]
        create_table_artifact(rows, key="dnb-metrics", description=_text(f"On {new['rows']:,} rows: {new['split']}."))


def decision(outcome: Outcome) -> None:
    """How the run ended, and why."""
    version = "" if outcome.version is None else f" (candidate version {outcome.version})"
    notes = "".join(f"\n- {_text(note)}" for note in outcome.notes)
    create_markdown_artifact(f"## {outcome.status}{version}\n\n{_text(outcome.reason)}\n{notes}", key="dnb-decision")


def _text(text: str) -> str:
    """Names from the data must not become Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>#|~&!]", lambda mark: "\\" + mark[0], printable(text))

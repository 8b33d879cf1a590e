"""The files of a version in the registry."""

from dataclasses import asdict
from math import inf

from dnb.io.storage.folder import to_json
from dnb.pipeline.prepared import Prepared
from dnb.pipeline.promotion.candidate import Candidate
from dnb.pipeline.promotion.gate import Verdict
from dnb.report.page import report
from dnb.version import __version__


def version_files(candidate: Candidate, verdict: Verdict, data: Prepared, publish: bool) -> dict[str, bytes]:
    """The models, what they were trained on, how they were judged and, if the candidate is published, its report."""
    plan, drift = data.plan_from(candidate.start), list(map(asdict, data.checked.drift))
    version = {
        "dnb_version": __version__,
        "config": data.config.recorded(),
        "window": {"start": candidate.start, "newest": plan.periods[-1] if plan.periods else None},
        "holdout": {name: value for name, value in asdict(plan.holdout).items() if value != inf},
        "passed": verdict.passed,
        "reason": verdict.reason,
        "evaluation": verdict.candidate,
        "current_evaluation": verdict.current,
        "newest_gain": verdict.newest_gain,
        "drift": drift,
    }
    files = {**candidate.files, "version.json": to_json(version), "manifest.json": to_json(data.ingested.manifest)}
    if publish and verdict.candidate is not None:
        outcome = f"It was published. {verdict.reason} The metrics are from before it learned from the holdout."
        page = report(candidate.model, verdict.candidate, verdict.current, outcome, drift)
        files["report.html"] = page.encode()
    return files

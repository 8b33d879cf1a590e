"""What each command says when it is done."""

from collections.abc import Iterator, Mapping
from typing import Any

import dnb
from dnb.cli.terminal import Block, table
from dnb.errors import counted
from dnb.report.notes import absent_notes, constraint_notes, left_out_notes, unseen_notes

MOST_CLASSES = 12


def model(description: Mapping[str, Any], most: int = 40) -> Iterator[Block]:
    """What a model does in plain words, then its classes, and its `most` strongest columns and edges."""
    columns, edges, total = description["columns"], description["edges"], sum(description["class_counts"])
    yield (
        f"The model predicts {description['target']!r} from {counted(len(columns), 'column')}. "
        f"It was trained on {description['rows']:,} rows."
    )
    if strongest := [repr(column["name"]) for column in columns[:3] if column["effect"]]:
        yield f"It relies most on {', then '.join(strongest)}."
    if description["snapshot"]:
        yield f"Its newest rows came from {description['snapshot']} of the table."
    yield from constraint_notes(description)
    yield from left_out_notes(description)
    for name, why in description["left_out"].items():
        yield f"Column {name!r} was left out: {why}."
    for name in description["giveaways"]:
        yield f"Column {name!r} alone gives the label away. Is it known when you predict?"
    yield ""
    yield (
        f"Model {description['model_version']} ({description['structure']}) has {counted(len(edges), 'edge')} "
        "between columns that act together. An effect is in log-odds."
    )
    shares = zip(description["classes"], description["class_counts"], strict=True)
    yield table(["class", "share"], [(label, f"{count / total:.2%}") for label, count in shares], MOST_CLASSES)
    headings = ["column", "read as", "missing", "information (nats)", "effect"]
    read = [(c["name"], _coding(c), f"{c['missing']:.1%}", c["mutual_information"], c["effect"]) for c in columns]
    yield table(headings, read, most, labels=2)
    if edges:
        rows = [(edge["parent"], edge["child"], edge["cmi"], edge["effect"]) for edge in edges]
        yield table(["parent", "child", "CMI (nats)", "effect"], rows, most, labels=2)


def scores(summary: "dnb.ScoreSummary") -> Iterator[Block]:
    """How the predictions fell, and where they are."""
    rows = [
        (label, summary.probability_columns[label], f"{count:,}", f"{count / summary.rows:.2%}")
        for label, count in summary.predicted.items()
    ]
    yield f"Scored {counted(summary.rows, 'row')} with model {summary.model_version}."
    yield from absent_notes(summary.absent)
    yield from unseen_notes(summary.unseen, summary.rows)
    yield table(["prediction", "probability in", "rows", "share"], rows, MOST_CLASSES, labels=2)
    yield f"Wrote {summary.out}"


def _coding(column: Mapping[str, Any]) -> str:
    if column["kind"] == "text":
        return counted(column["values"], "word")
    if column["kind"] == "numeric":
        return counted(len(column["cuts"]) + 1, "bin")
    values = counted(column["values"], "value")
    return f"{values}, the rest pooled" if column["pooled"] else values


def status(found: Mapping[str, Any], periods: int = 14, runs: int = 7) -> Iterator[Block]:
    """A store's state, with its newest periods and runs."""
    if current := found["current"]:
        pinned = ", and pinned until `dnb resume`" if current["pinned"] else ""
        yield f"Version {current['version']} is current{pinned}. It is {current['age_days']:.1f} days old."
    for name in "fault", "warning":
        yield from (f"{name.capitalize()} ({one['kind']}): {one['message']}" for one in found[f"{name}s"])
    if served := found["served"][::-1]:
        headings = ["period", "served by", "rows", "log loss", "the prior's", "ROC AUC"]
        yield table(headings, [one.values() for one in served], periods)
    else:
        yield "No period has got its labels since a model began to serve."
    rows = [(one["time"][:16].replace("T", " "), one["status"], one["reason"]) for one in reversed(found["runs"])]
    yield table(["run (UTC)", "outcome", "reason"], rows[:runs], labels=3)

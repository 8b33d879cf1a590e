"""What each command says when it is done."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import exp
from typing import Any

import dnb
from dnb.cli.terminal import Block, table
from dnb.evaluation import METRIC_TITLES
from dnb.names import text_of

_MOST_CLASSES = 12
_THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_MOST_LINES = 12


def model(description: Mapping[str, Any], most: int) -> Iterator[Block]:
    """A model's classes, and its `most` strongest columns and edges."""
    columns, edges, total = description["columns"], description["edges"], sum(description["class_counts"])
    yield (
        f"Model {description['model_version']} ({description['structure']}) predicts {description['target']!r} "
        f"from {len(columns):,} columns and {len(edges):,} edges. It was trained on {description['rows']:,} rows."
    )
    if description["snapshot"]:
        yield f"Its newest rows came from {description['snapshot']} of the table."
    yield from _left_out(description)
    for name, why in description["left_out"].items():
        yield f"Column {name!r} was left out: {why}."
    for name in description["giveaways"]:
        yield f"Column {name!r} alone gives the label away. Is it known when you predict?"
    shares = zip(description["classes"], description["class_counts"], strict=True)
    yield table(["class", "share"], [(label, f"{count / total:.2%}") for label, count in shares], _MOST_CLASSES)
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
    yield f"Scored {summary.rows:,} rows with model {summary.model_version}."
    yield from _absent(summary.absent)
    yield from _unseen(summary.unseen, summary.rows)
    yield table(["prediction", "probability in", "rows", "share"], rows, _MOST_CLASSES, labels=2)
    yield f"Wrote {summary.out}"


def evaluation(result: Mapping[str, Any]) -> Iterator[Block]:
    """The metrics beside the baseline's, then how each class fared."""
    baseline, labels = result["baseline"], result["classes"]
    positive = "" if result["positive"] is None else f" The positive class is {result['positive']!r}."
    yield f"Evaluated on {result['rows']:,} rows: {result['split']}.{positive}"
    yield from _left_out(result)
    if result["unknown_label_rows"]:
        yield f"{result['unknown_label_rows']:,} rows have a label that the model never saw, and count as wrong."
    yield from _unseen(result["unseen"], result["rows"])

    rows = [(title, result[name], baseline[name]) for name, title in METRIC_TITLES.items()]
    rows += [("lift in the top 10%", lift["lift"], 1.0) for lift in result["lift"] if lift["top"] == 0.1]
    yield table(["metric", "model", "majority baseline"], rows)

    matrix = len(labels) <= 6
    yield table(
        ["class", "rows", "precision", "recall", *(f"predicted {label}" for label in labels if matrix)],
        [
            (one["class"], _count(one["weight"]), one["precision"], one["recall"], *map(_count, row if matrix else []))
            for one, row in zip(result["per_class"], result["confusion"], strict=True)
        ],
        _MOST_CLASSES,
    )
    lines = [(at["threshold"], f"{at['flagged']:.1%}", at["precision"], at["recall"]) for at in result["by_threshold"]]
    if lines:
        yield table(["threshold", "flagged", "precision", "recall"], [line for line in lines if line[0] in _THRESHOLDS])
    if analysis := result.get("dependence"):
        yield from _dependence(analysis, result["rows"])


def comparison(results: Mapping[str, Mapping[str, Any]]) -> Iterator[Block]:
    """Cross-validated metrics, a column for each structure."""
    from statistics import pstdev

    first = next(iter(results.values()))
    yield f"Cross-validated on {first['rows']:,} rows: {first['split']}."
    yield from _left_out(first)
    columns = [*results.values(), first["baseline"]]
    rows = [(title, *(result[name] for result in columns)) for name, title in METRIC_TITLES.items()]
    rows.append(("log loss, spread over folds", *(pstdev(one["fold_log_loss"]) for one in results.values()), None))
    yield table(["metric", *results, "majority baseline"], rows)


def _dependence(analysis: Mapping[str, Any], rows: int) -> Iterator[Block]:
    sampled = f" (On {analysis['rows']:,} of the rows.)" if analysis["rows"] < rows else ""
    yield f"Is naive Bayes good enough here? {analysis['verdict']}{sampled}"
    low, middle, high = (analysis["log_df"][share] for share in ("0.05", "0.5", "0.95"))
    yield (
        f"Its accuracy is {analysis['nb_accuracy']:.4f} and its log loss {analysis['nb_log_loss']:.4f}. "
        f"The median log DF is {middle:.2f}, and 90% of rows lie between {low:.2f} and {high:.2f}."
    )
    edges = [
        (edge["child"], ", ".join(edge["parents"]), edge["cmi"], edge["mean_abs_log_ddr"], f"{edge['decides']:.2%}")
        for edge in analysis["edges"]
    ]
    if edges:
        yield table(["column", "given", "CMI (nats)", "mean |log ddr|", "rows decided"], edges, 8, labels=2)


def _count(weight: float) -> str:
    return f"{weight:,.2f}".removesuffix(".00")


def _coding(column: Mapping[str, Any]) -> str:
    if column["kind"] == "text":
        return f"{column['values']:,} words"
    if column["kind"] == "numeric":
        return f"{len(column['cuts']) + 1} bin{'s' if column['cuts'] else ''}"
    return f"{column['values']:,} value{'s' * (column['values'] != 1)}" + ", the rest pooled" * bool(column["pooled"])


def _left_out(figures: Mapping[str, Any]) -> Iterator[str]:
    for key, why in (("unlabelled_rows", "no label"), ("zero_weight_rows", "a weight of 0")):
        if figures[key]:
            yield f"{figures[key]:,} rows had {why}, and were left out."
    yield from _absent(figures["absent"])


def _absent(absent: Mapping[str, int]) -> Iterator[str]:
    for name, rows in absent.items():
        yield f"Column {name!r} is not in the files that hold {rows:,} of the rows, and counts as missing there."


def _unseen(unseen: Mapping[str, int], rows: int) -> Iterator[str]:
    shares = [f"{name!r} in {count:,} ({count / rows:.1%})" for name, count in Counter(unseen).most_common()]
    if shares:
        yield f"Rows with a value that training never saw, which counts as no evidence: {', '.join(shares[:8])}."


def explanation(result: Mapping[str, Any]) -> Iterator[Block]:
    """One row's explanation: the sums of naive Bayes and of the dependence factor. Small lines are shown as one."""
    plus, minus = text_of(result["plus"]), text_of(result["minus"])
    chance = result["probabilities"][text_of(result["prediction"])]
    yield f"Row {result['row']:,} is predicted {result['prediction']!r}, with probability {chance:.4f}."
    yield f"Figures are log-odds of {plus!r} against {minus!r}: those above 0 speak for {plus!r}."

    def of_kind(kind: str) -> list[Mapping[str, Any]]:
        return sorted((one for one in result["lines"] if one["kind"] == kind), key=lambda one: -abs(one["log_odds"]))

    naive = [("prior", "", of_kind("prior")[0]["log_odds"])]
    naive += _shortened([(line["column"], line["value"], line["log_odds"]) for line in of_kind("naive")])
    yield table(["naive evidence", "value", "log-odds"], [*naive, ("log f_nb", "", result["log_f_nb"])], labels=2)

    keys = ("given", "dd_plus", "dd_minus", "ddr", "weight", "log_odds")
    factor = _shortened([(f"{one['column']}: {one['value']}", *map(one.get, keys)) for one in of_kind("dependence")])
    if reweighting := of_kind("reweighting"):
        factor.append(("reweighting of the naive evidence", *[""] * 5, sum(line["log_odds"] for line in reweighting)))
    if factor:
        headings = ["dependence", "given", f"dd {plus}", f"dd {minus}", "ddr", "weight", "log-odds"]
        yield table(headings, [*factor, ("log DF", *[""] * 5, result["log_df"])], labels=2)
    f_nb, df, f_b = (_odds(result[name]) for name in ("log_f_nb", "log_df", "log_f_b"))
    yield f"log f_b = {result['log_f_b']:.4f}. As odds, f_nb {f_nb} × DF {df} = f_b {f_b}."


def _shortened(lines: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    shown, rest = list(lines[:_MOST_LINES]), lines[_MOST_LINES:]
    if rest:
        shown.append((f"{len(rest):,} more", *[""] * (len(rest[0]) - 2), sum(line[-1] for line in rest)))
    return shown


def _odds(log_odds: float) -> str:
    return f"{exp(log_odds):.4g}" if abs(log_odds) < 700 else f"e^{log_odds:.0f}"


def status(found: Mapping[str, Any], periods: int = 14, runs: int = 7) -> Iterator[Block]:
    """A store's state, with its newest periods and runs."""
    if current := found["current"]:
        pinned = ", and pinned until `dnb resume`" * current["pinned"]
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

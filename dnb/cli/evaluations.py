"""What `dnb evaluate` says."""

from collections.abc import Iterator, Mapping
from typing import Any

from dnb.cli.summaries import MOST_CLASSES
from dnb.cli.terminal import Block, figure, table
from dnb.evaluation import SEGMENT_METRICS, metric_titles
from dnb.report.notes import evaluation_notes, left_out_notes, segment_name, top_tenth_lift, verdict_notes

_THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def evaluation(result: Mapping[str, Any]) -> Iterator[Block]:
    """A verdict in plain words, then the metrics beside the baseline's, and how each class fared."""
    baseline, labels = result["baseline"], result["classes"]
    positive = "" if result["positive"] is None else f" The positive class is {result['positive']!r}."
    yield from verdict_notes(result)
    yield ""
    yield f"Evaluated on {result['rows']:,} rows: {result['split']}.{positive}"
    yield from evaluation_notes(result)

    rows = [
        (title, result[name], baseline[name], _interval(result, name)) for name, title in metric_titles(result).items()
    ]
    if (lift := top_tenth_lift(result)) is not None:
        rows.append(("lift in the top 10%", lift, 1.0, ""))
    yield table(["metric", "model", "majority baseline", "model's 95% interval"], rows)

    matrix = len(labels) <= 6
    yield table(
        ["class", "rows", "precision", "recall", *(f"predicted {label}" for label in labels if matrix)],
        [
            (one["class"], _count(one["weight"]), one["precision"], one["recall"], *map(_count, row if matrix else []))
            for one, row in zip(result["per_class"], result["confusion"], strict=True)
        ],
        MOST_CLASSES,
    )
    lines = [(at["threshold"], f"{at['flagged']:.1%}", at["precision"], at["recall"]) for at in result["by_threshold"]]
    if lines:
        yield table(["threshold", "flagged", "precision", "recall"], [line for line in lines if line[0] in _THRESHOLDS])
    if "segments" in result:
        yield _segments(result)
    if analysis := result.get("dependence"):
        yield from _dependence(analysis, result["rows"])


def comparison(results: Mapping[str, Mapping[str, Any]]) -> Iterator[Block]:
    """A verdict on the best structure, then the cross-validated metrics, with a column for each structure."""
    from statistics import pstdev

    first = next(iter(results.values()))
    best = min(results, key=lambda structure: results[structure]["log_loss"])
    if len(results) > 1:
        yield f"Of these structures, {best} gives the best probabilities."
    yield from verdict_notes(results[best])
    yield ""
    yield f"Cross-validated on {first['rows']:,} rows: {first['split']}."
    yield from left_out_notes(first)
    baseline = first["baseline"]
    rows = [
        (title, *(_with_interval(result, name) for result in results.values()), baseline[name])
        for name, title in metric_titles(first).items()
    ]
    rows.append(("log loss, spread over folds", *(pstdev(one["fold_log_loss"]) for one in results.values()), None))
    yield table(["metric", *results, "majority baseline"], rows)
    yield "Brackets hold 95% intervals."
    for structure, result in results.items():
        if "segments" in result:
            yield from (f"The segments for {structure}:", _segments(result))


def _ends(result: Mapping[str, Any], name: str) -> list[float]:
    """A metric's interval, if it has one. An evaluation that an older version stored has none."""
    return list(result.get("intervals", {}).get(name, ()))


def _interval(result: Mapping[str, Any], name: str) -> str:
    return " to ".join(map(figure, _ends(result, name)))


def _with_interval(result: Mapping[str, Any], name: str) -> str:
    ends = ", ".join(f"{end:.3f}" for end in _ends(result, name))
    return f"{figure(result[name])} [{ends}]" if ends else figure(result[name])


def _segments(result: Mapping[str, Any]) -> Block:
    titles = metric_titles(result, SEGMENT_METRICS)
    rows = []
    for one in result["segments"]:
        figures = [_with_interval(one, name) for name in titles]
        rows.append((segment_name(one), f"{one['rows']:,}", *figures, one["baseline"]["log_loss"]))
    return table([result["by"], "rows", *titles.values(), "baseline's log loss"], rows, len(rows))


def _dependence(analysis: Mapping[str, Any], rows: int) -> Iterator[Block]:
    sampled = f" (On {analysis['rows']:,} of the rows.)" if analysis["rows"] < rows else ""
    yield f"Is naive Bayes good enough here? {analysis['verdict']}{sampled}"
    low, middle, high = (analysis["log_df"][share] for share in ("0.05", "0.5", "0.95"))
    yield (
        f"The model's log-odds less those of naive Bayes (log DF) have a median of {middle:.2f}, "
        f"and 90% of rows lie between {low:.2f} and {high:.2f}."
    )
    edges = [
        (edge["child"], ", ".join(edge["parents"]), edge["cmi"], edge["mean_abs_log_ddr"], f"{edge['decides']:.2%}")
        for edge in analysis["edges"]
    ]
    if edges:
        yield table(["column", "given", "CMI (nats)", "mean |log ddr|", "rows decided"], edges, 8, labels=2)


def _count(weight: float) -> str:
    return f"{weight:,.2f}".removesuffix(".00")

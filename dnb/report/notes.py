"""Sentences about a model and the rows that a job met, which the terminal and the report both show."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def constraint_notes(description: Mapping[str, Any]) -> Iterator[str]:
    """The constraints that a model was trained under."""
    for key, never in (("increasing", "falls"), ("decreasing", "rises")):
        if names := " or ".join(map(repr, description[key])):
            yield f"The probability of {description['positive']!r} never {never} as {names} grows."
    if (most := description["max_interaction"]) == 1:
        yield "It is additive: each column acts alone."
    elif most:
        yield f"No more than {most} columns act together."


def verdict_notes(result: Mapping[str, Any], name: Callable[[object], str] = repr) -> Iterator[str]:
    """How good a model is, in a few plain sentences. `name` writes a class."""
    loss, usual = result["log_loss"], result["baseline"]["log_loss"]
    if loss < 0.99 * usual:
        gain = f"has {1 - loss / usual:.0%} less log loss than"
    else:
        gain = "is barely better than" if loss < usual else "is no better than"
    yield f"The model {gain} the baseline, which knows only how common each class is."
    yield f"It is right on {result['accuracy']:.1%} of rows, and the baseline on {result['baseline']['accuracy']:.1%}."
    for one in result["per_class"]:
        if one["class"] == result["positive"] and (recall := one["recall"]) is not None:
            found = "none" if not recall else "<1%" if recall < 0.005 else f"{recall:.0%}"
            yield f"It finds {found} of the rows of class {name(one['class'])}."
            if lift := top_tenth_lift(result):
                yield f"That class is {lift:.1f} times as common in the tenth of the rows that it ranks highest."


def top_tenth_lift(result: Mapping[str, Any]) -> float | None:
    """How many times its share of the positive class the top tenth of the rows holds, if that is defined."""
    return next((one["lift"] for one in result["lift"] if one["top"] == 0.1), None)


def evaluation_notes(result: Mapping[str, Any]) -> Iterator[str]:
    """All that a reader should know about the rows of an evaluation."""
    yield from left_out_notes(result)
    if result["unknown_label_rows"]:
        yield f"{result['unknown_label_rows']:,} rows have a label that the model never saw, and count as wrong."
    yield from unseen_notes(result["unseen"], result["rows"])


def segment_name(segment: Mapping[str, Any]) -> str:
    """What to call one of an evaluation's segments."""
    from dnb.model.explanations.naming import MISSING, category_name  # `dnb --help` cannot wait for Numba.

    return MISSING if segment["value"] is None else category_name(segment["value"])


def left_out_notes(figures: Mapping[str, Any]) -> Iterator[str]:
    """The rows that a job left out, and the columns that some files lack."""
    for key, why in (("unlabelled_rows", "no label"), ("zero_weight_rows", "a weight of 0")):
        if figures[key]:
            yield f"{figures[key]:,} rows had {why}, and were left out."
    yield from absent_notes(figures["absent"])


def absent_notes(absent: Mapping[str, int]) -> Iterator[str]:
    """The columns that some files lack."""
    for name, rows in absent.items():
        yield f"Column {name!r} is not in the files that hold {rows:,} of the rows, and counts as missing there."


def unseen_notes(unseen: Mapping[str, int], rows: int) -> Iterator[str]:
    """The columns with values that training never saw."""
    shares = [f"{name!r} in {count:,} ({count / rows:.1%})" for name, count in Counter(unseen).most_common()]
    if shares:
        yield f"Rows with a value that training never saw, which counts as no evidence: {', '.join(shares[:8])}."

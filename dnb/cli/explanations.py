"""What `dnb explain` says."""

from collections.abc import Iterator, Mapping, Sequence
from math import exp
from typing import Any

from dnb.cli.terminal import Block, table
from dnb.names import text_of

_MOST_LINES, _MOST_CHARACTERS = 12, 40


def explanation(result: Mapping[str, Any]) -> Iterator[Block]:
    """One row's explanation: each column's net effect, and then Zhang's two sums. Small lines are shown as one."""
    plus, minus = text_of(result["plus"]), text_of(result["minus"])
    chance = result["probabilities"][text_of(result["prediction"])]
    yield f"Row {result['row']:,} is predicted {result['prediction']!r}, with probability {chance:.4f}."
    yield f"Figures are log-odds of {plus!r} against {minus!r}: those above 0 speak for {plus!r}."

    net = _shortened([(one["column"], _value(one["value"]), one["log_odds"]) for one in result["contributions"]])
    typical, total = ("a typical row", "", result["intercept"]), ("this row", "", result["log_f_b"])
    yield table(["net effect", "value", "log-odds"], [typical, *net, total], labels=2)
    yield "The same sum in more detail, as naive Bayes's evidence and what the model changes about it:"

    def of_kind(kind: str) -> list[Mapping[str, Any]]:
        return sorted((one for one in result["lines"] if one["kind"] == kind), key=lambda one: -abs(one["log_odds"]))

    naive = [("prior", "", of_kind("prior")[0]["log_odds"])]
    naive += _shortened([(line["column"], line["value"], line["log_odds"]) for line in of_kind("naive")])
    yield table(["naive evidence", "value", "log-odds"], [*naive, ("log f_nb", "", result["log_f_nb"])], labels=2)

    factor = _shortened([_dependence(line) for line in of_kind("dependence")])
    if reweighting := of_kind("reweighting"):
        factor.append(("reweighting of the naive evidence", *[""] * 5, sum(line["log_odds"] for line in reweighting)))
    if factor:
        headings = ["dependence", "given", f"dd {plus}", f"dd {minus}", "ddr", "weight", "log-odds"]
        yield table(headings, [*factor, ("log DF", *[""] * 5, result["log_df"])], labels=2)
    f_nb, df, f_b = (_odds(result[name]) for name in ("log_f_nb", "log_df", "log_f_b"))
    yield f"log f_b = {result['log_f_b']:.4f}. As odds, f_nb {f_nb} × DF {df} = f_b {f_b}."


def _value(value: object) -> str:
    from dnb.model.explanations.naming import MISSING, category_name  # `dnb --help` cannot wait for Numba.

    if value is None:
        return MISSING
    return f"{value:.10g}" if isinstance(value, float) else _cut(category_name(value))


def _dependence(line: Mapping[str, Any]) -> tuple[Any, ...]:
    figures = (line[key] for key in ("dd_plus", "dd_minus", "ddr", "weight", "log_odds"))
    return f"{line['column']}: {line['value']}", _cut(line["given"]), *figures


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 1] + "…"


def _shortened(lines: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    shown, rest = list(lines[:_MOST_LINES]), lines[_MOST_LINES:]
    if rest:
        shown.append((f"{len(rest):,} more", *[""] * (len(rest[0]) - 2), sum(line[-1] for line in rest)))
    return shown


def _odds(log_odds: float) -> str:
    return f"{exp(log_odds):.4g}" if abs(log_odds) < 700 else f"e^{log_odds:.0f}"

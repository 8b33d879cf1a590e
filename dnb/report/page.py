"""The report and the views for notebooks. Jinja escapes whatever comes from the data."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from dnb.counting.views import View
from dnb.evaluation import METRIC_TITLES
from dnb.evaluation.metrics import Figures
from dnb.io.storage.locations import check_replaceable, write_whole
from dnb.jit import Floats
from dnb.model.encoders import Encoder
from dnb.model.explanations.describe import describe
from dnb.model.explanations.naming import value_names
from dnb.model.fitted import FittedModel
from dnb.names import text_of
from dnb.options import Location
from dnb.report import figures

_SIGNATURE = b'<meta name="generator" content="dnb">'
_MOST_VALUES = 12


def report(
    model: FittedModel,
    result: Figures,
    current: Figures | None = None,
    verdict: str | None = None,
    drift: Sequence[Figures] = (),
) -> str:
    """The whole page. A pipeline also gives the `current` model's figures, its `verdict`, and new data's `drift`."""
    described, analysis = describe(model), result.get("dependence")
    charts = {"performance": list(figures.performance(result, current))}
    charts["edges"] = [figures.edge_graph(described["edges"], described["columns"])] if described["edges"] else []
    charts["dependence"] = [figures.dependence(analysis["points"])] if analysis else []
    plotly = Markup(files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"))
    shown = {"model": described, "result": result, "current": current, "verdict": verdict or _verdict(result)}
    page = _templates().get_template("report.html")
    return page.render(shown, drift=drift, evidence=evidence(model), charts=charts, plotly=plotly)


def model_view(description: Figures) -> str:
    """A model's description as HTML, for a notebook."""
    view = '{% import "parts.html" as parts %}{{ parts.model(model, 10) }}'
    return _templates().from_string(view).render(model=description)


def evaluation_view(result: Figures) -> str:
    """An evaluation as HTML, for a notebook."""
    view = '{% import "parts.html" as parts %}<p>{{ verdict }}</p>{{ parts.metrics(result, None) }}'
    return _templates().from_string(view).render(result=result, verdict=_verdict(result))


def check_report_destination(location: Location) -> None:
    """Raise unless a report may be written here: over nothing, or over another report."""
    check_replaceable(location, "report", lambda start: _SIGNATURE in start)


def write_report(location: Location, model: FittedModel, result: Figures) -> None:
    """Write the page, whole or not at all."""
    check_report_destination(location)
    write_whole(location, report(model, result).encode())


def _verdict(result: Figures) -> str:
    loss, usual = result["log_loss"], result["baseline"]["log_loss"]
    gain = "is no better than" if loss >= usual else f"removes {1 - loss / usual:.0%} of the loss of"
    return f"The model {gain} guessing by class shares. Its log loss is {loss:.4f}, against {usual:.4f}."


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("dnb.report", "."), autoescape=True, trim_blocks=True)
    environment.filters["figure"] = lambda value, form=".4f": "–" if value is None else format(value, form)
    environment.globals["titles"] = METRIC_TITLES
    return environment


def evidence(model: FittedModel) -> dict[str, list[dict[str, Any]]]:
    """For each column, its commonest values or its bins: their share, and the log-odds they add to a class's prior."""
    return {encoder.name: _lines(model, encoder, model.counts.columns[at]) for at, encoder in enumerate(model.encoders)}


def _lines(model: FittedModel, encoder: Encoder, own: Floats) -> list[dict[str, Any]]:
    view, prior = _view(encoder, own), model.counts.classes.shares
    codes, counts = view.codes[:-1], np.zeros((view.size, len(prior)))
    np.add.at(counts, codes, own)
    rows = counts.sum(axis=1)
    shares = (counts + len(prior) * prior) / (rows[:, None] + len(prior))
    log_odds = np.log(shares / np.maximum(1 - shares, 1e-15)) - np.log(prior / (1 - prior))

    shown = np.flatnonzero(rows)
    if not encoder.is_numeric:
        shown = shown[np.argsort(-rows[shown], kind="stable")[:_MOST_VALUES]]
    names, lines = value_names(encoder, view), []
    for code in shown:
        label = int(log_odds[code].argmax()) if model.decision.positive is None else model.decision.positive
        line = {"value": names[int(np.argmax(codes == code))].as_py(), "share": rows[code] / rows.sum()}
        lines.append(line | {"label": text_of(model.classes[label].as_py()), "log_odds": log_odds[code, label]})
    return lines


def _view(encoder: Encoder, own: Floats) -> View:
    """A view that keeps each value apart, but merges many bins into runs of about equal weight."""
    weights = own[:-1].sum(axis=1)
    codes = np.arange(len(weights))
    if encoder.is_numeric and len(weights) > _MOST_VALUES:
        middles = (np.cumsum(weights) - weights / 2) * _MOST_VALUES / max(weights.sum(), 1e-300)
        codes = np.unique(middles.astype(int), return_inverse=True)[1]
    return View.merging(0, codes, knows_missing=True)

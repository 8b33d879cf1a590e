"""Filling in the templates. Jinja escapes whatever comes from the data."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from dnb.evaluation import METRIC_TITLES
from dnb.evaluation.metrics import Figures
from dnb.io.storage.locations import check_replaceable, write_whole
from dnb.model.explanations.describe import describe
from dnb.model.fitted import FittedModel
from dnb.options import Location
from dnb.report import figures
from dnb.report.evidence import evidence

_SIGNATURE = b'<meta name="generator" content="dnb">'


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

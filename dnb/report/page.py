"""The report and the views for notebooks. Jinja escapes whatever comes from the data."""

from collections.abc import Iterable, Sequence
from functools import cache

import jinja2

from dnb.evaluation import SEGMENT_METRICS, metric_titles
from dnb.evaluation.metrics import Figures
from dnb.io.storage.locations import check_replaceable, write_whole
from dnb.model.explanations.compared import default_class
from dnb.model.explanations.describe import describe
from dnb.model.fitted import FittedModel
from dnb.names import text_of
from dnb.options import Location
from dnb.report import columns, performance, plots
from dnb.report.notes import constraint_notes, evaluation_notes, segment_name, verdict_notes

_SIGNATURE = b'<meta name="generator" content="dnb">'
_SHORT_NAME, _LONGEST_NAME = 28, 160


def report(
    model: FittedModel,
    result: Figures,
    replaced: Figures | None = None,
    outcome: str | None = None,
    drift: Sequence[Figures] = (),
) -> str:
    """The whole page. A pipeline also gives the `replaced` model's figures, its `outcome`, and new data's `drift`."""
    cards, more_columns, unused_columns = columns.cards(model)
    return (
        _templates()
        .get_template("report.html")
        .render(
            model=describe(model),
            decision=model.decision,
            shown_class=model.classes[default_class(model)].as_py(),
            cards=cards,
            more_columns=more_columns,
            unused_columns=unused_columns,
            pairs=columns.pairs(model),
            result=result,
            replaced=replaced,
            verdict=_verdict(result),
            outcome=outcome,
            curves=list(performance.curves(result, replaced)),
            confusions=performance.commonest_confusions(result),
            classes=performance.classes_by_recall(result),
            drifts=performance.drifts(result),
            nightly_drift=drift,
        )
    )


def model_view(description: Figures) -> str:
    """A model's description as HTML, for a notebook."""
    view = '{% import "parts.html" as parts %}{{ parts.model(model) }}{{ parts.columns(model) }}'
    return _templates().from_string(view).render(model=description)


def evaluation_view(result: Figures) -> str:
    """An evaluation as HTML, for a notebook."""
    view = (
        '{% import "parts.html" as parts %}<p>{{ verdict }}</p>{{ parts.notes(result) }}'
        "{{ parts.metrics(result, None) }}{% if result.segments %}{{ parts.segments(result) }}{% endif %}"
    )
    return _templates().from_string(view).render(result=result, verdict=_verdict(result))


def check_report_destination(location: Location) -> None:
    """Raise unless a report may be written here: over nothing, or over another report."""
    check_replaceable(location, "report", lambda start: _SIGNATURE in start)


def write_report(location: Location, model: FittedModel, result: Figures) -> None:
    """Write the page, whole or not at all."""
    check_report_destination(location)
    write_whole(location, report(model, result).encode())


def _verdict(result: Figures) -> str:
    return " ".join(verdict_notes(result, _name))


def _figure(value: float | None, form: str = ".4f") -> str:
    return "–" if value is None else format(value, form).replace("-", "−")


def _share(value: float | None, digits: int = 1) -> str:
    """A percentage. One that is not quite nothing is never shown as 0."""
    least = 10.0 ** -(digits + 2)
    return f"<{least:.{digits}%}" if value and value < least / 2 else _figure(value, f".{digits}%")


def _weight(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 100 else f"{weight:.3g}"


def _name(value: object) -> str:
    """A user's text. Only what is far longer than any name is cut, in its middle, since names often differ last."""
    text, half = text_of(value), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[-half:]}"


def _has_long_names(values: Iterable[object]) -> bool:
    """Whether some names need a line of their own."""
    return any(len(text_of(value)) > _SHORT_NAME for value in values)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("dnb.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"figure": _figure, "share": _share, "weight": _weight, "name": _name}
    environment.tests["long"] = _has_long_names
    helpers = {one.__name__: one for one in (metric_titles, constraint_notes, evaluation_notes, segment_name)}
    environment.globals |= {**helpers, "frame": plots, "segment_metrics": SEGMENT_METRICS}
    return environment

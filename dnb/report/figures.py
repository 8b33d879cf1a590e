"""The report's charts, as Plotly's plain JSON."""

from collections.abc import Iterator, Sequence
from html import escape
from math import cos, pi, sin
from typing import Any

from dnb.evaluation.metrics import Figures
from dnb.names import text_of

Figure = dict[str, Any]

_BLUE, _ORANGE, _GREY = "#2166ac", "#d6604d", "#999"
_MOST_EDGES = 40


def performance(result: Figures, current: Figures | None) -> Iterator[Figure]:
    """The charts of ROC, precision and recall, calibration, lift and confusion."""
    models = [
        ("this model", result, _BLUE),
        *([("current model", current, _ORANGE)] if current else []),
        ("baseline", result["baseline"], _GREY),
    ]

    def chart(title: str, key: str, x: tuple[str, str], y: tuple[str, str], mode: str = "lines") -> Figure:
        traces = [
            {
                "name": name,
                "x": [point[x[0]] for point in one[key]],
                "y": [point[y[0]] for point in one[key]],
                "mode": mode,
                "connectgaps": True,
                "line": {"color": colour, "dash": "dot" if colour == _GREY else "solid"},
            }
            for name, one, colour in models
        ]
        return _figure(title, traces, x[1], y[1], legend={"orientation": "h", "y": -0.25})

    roc = chart("ROC", "curve", ("false_positive_rate", "false positive rate"), ("recall", "recall"))
    for trace in roc["data"]:
        trace |= {"x": [*trace["x"], 1], "y": [*trace["y"], 1]}
    yield roc
    precision = chart("Precision and recall", "curve", ("recall", "recall"), ("precision", "precision"))
    for trace in precision["data"]:  # At a recall of 0 it rests on one row.
        trace |= {"x": trace["x"][1:], "y": trace["y"][1:]}
    yield precision
    calibration = chart(
        "Calibration", "calibration", ("predicted", "predicted"), ("observed", "observed"), "lines+markers"
    )
    calibration["data"][-1] |= {"name": "perfect", "x": [0, 1], "y": [0, 1], "mode": "lines"}
    yield calibration
    yield chart("Lift", "lift", ("top", "share of rows, from the top"), ("lift", "lift"), "lines+markers")
    yield _confusion(result)


def edge_graph(edges: Sequence[Figures], columns: Sequence[Figures]) -> Figure:
    """The strongest edges, as arrows between columns on a circle."""
    edges = edges[:_MOST_EDGES]
    linked = {edge[end] for edge in edges for end in ("parent", "child")}
    shown = [column for column in columns if column["name"] in linked]
    place = {
        one["name"]: (sin(2 * pi * at / len(shown)), cos(2 * pi * at / len(shown))) for at, one in enumerate(shown)
    }
    strongest, largest = max(edge["effect"] for edge in edges) or 1, max(one["effect"] for one in shown) or 1
    arrows = [
        dict(zip(("ax", "ay", "x", "y"), (*place[edge["parent"]], *place[edge["child"]]), strict=True))
        | {
            "axref": "x",
            "ayref": "y",
            "text": "",
            "arrowhead": 2,
            "arrowcolor": _BLUE,
            "standoff": 12,
            "startstandoff": 10,
        }
        | {"arrowwidth": 1 + 2.5 * edge["effect"] / strongest, "opacity": 0.25 + 0.7 * edge["effect"] / strongest}
        for edge in edges
    ]
    nodes = {
        "x": [x for x, _ in place.values()],
        "y": [y for _, y in place.values()],
        "text": list(map(_label, place)),
        "textposition": [_outward(*point) for point in place.values()],
        "marker": {"color": _ORANGE, "size": [7 + 15 * one["effect"] / largest for one in shown]},
        "mode": "markers+text",
        "hoverinfo": "text",
        "cliponaxis": False,
    }
    axes = {"xaxis": {"visible": False, "range": [-1.6, 1.6]}, "yaxis": {"visible": False, "range": [-1.15, 1.15]}}
    return _figure(
        f"The {len(edges)} strongest edges", [nodes], "", "", annotations=arrows, height=420 + 6 * len(shown), **axes
    )


def dependence(points: Sequence[Sequence[float]]) -> Figure:
    """log f_nb against log DF, over the two wedges in which their sum has the other sign."""
    reach = max(1, *(sorted(abs(value) for point in points for value in point)[: max(int(1.98 * len(points)), 1)]))
    shade = {"type": "path", "fillcolor": _ORANGE, "opacity": 0.12, "line": {"width": 0}}
    wedges = [shade | {"path": f"M0,0 L0,{edge} L{-edge},{edge} Z"} for edge in (reach, -reach)]
    traces = []
    for name, colour, flips in (("same decision", _BLUE, False), ("flipped", _ORANGE, True)):
        some = [(naive, factor) for naive, factor in points if ((naive > 0) != (naive + factor > 0)) == flips]
        marker = {"color": colour, "size": 5, "opacity": 0.55}
        points_at = {"x": [x for x, _ in some], "y": [y for _, y in some]}
        traces.append({"name": name, **points_at, "mode": "markers", "marker": marker})
    figure = _figure("Where dependence flips the decision", traces, "log f_nb", "log DF", shapes=wedges, height=460)
    for axis in ("xaxis", "yaxis"):
        figure["layout"][axis]["range"] = [-reach, reach]
    return figure


def _outward(x: float, y: float) -> str:
    vertical = "top" if y > 0.6 else "bottom" if y < -0.6 else "middle"
    return f"{vertical} {'right' if x > 0.05 else 'left' if x < -0.05 else 'center'}"


def _confusion(result: Figures) -> Figure:
    labels = [_label(label) for label in result["classes"]]
    heatmap = {
        "type": "heatmap",
        "z": [[count / (sum(row) or 1) for count in row] for row in result["confusion"]],
        "text": result["confusion"],
        "texttemplate": "%{text:,.0f}" if len(labels) <= 8 else "",
        "customdata": [[f"{actual} as {predicted}" for predicted in labels] for actual in labels],
        "hovertemplate": "%{customdata}: %{text:,.0f}<extra></extra>",
        "colorscale": [[0, "#fff"], [1, _BLUE]],
        "showscale": False,
    }
    figure, step = _figure("Confusion", [heatmap], "predicted", "actual"), 1 + len(labels) // 13
    for axis in ("xaxis", "yaxis"):
        ticks = {"tickvals": list(range(0, len(labels), step)), "ticktext": labels[::step]}
        figure["layout"][axis] |= ticks | {"zeroline": False, "showgrid": False}
    figure["layout"]["yaxis"]["autorange"] = "reversed"
    return figure


def _figure(title: str, traces: Sequence[Figure], x: str, y: str, **layout: Any) -> Figure:
    axes = {name: {"title": {"text": text}, "automargin": True} for name, text in (("xaxis", x), ("yaxis", y))}
    margin = {"l": 50, "r": 15, "t": 40, "b": 45}
    usual = {"title": {"text": title, "font": {"size": 15}}, "height": 330, "margin": margin}
    return {"data": list(traces), "layout": usual | axes | layout}


def _label(value: object) -> str:
    """Plotly reads tags in its labels, so users' text is escaped."""
    text = text_of(value)
    return escape(text if len(text) <= 28 else text[:27] + "…", quote=False)

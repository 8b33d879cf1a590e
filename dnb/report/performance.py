"""What the report shows of an evaluation: its curves, the classes that are confused, and the columns that drifted."""

from collections.abc import Iterator
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from dnb.evaluation.metrics import Figures
from dnb.report.plots import Axis, Line, Plot

_MOST_CONFUSIONS = 12
_LEAST_CALIBRATED = 0.002  # of the rows, in a bin that is drawn


class Curve(NamedTuple):
    """A chart, and how to read it."""

    title: str
    hint: str
    plot: Plot


class Confusion(NamedTuple):
    """The rows of one class that are taken for another."""

    actual: object
    predicted: object
    weight: float
    share: float  # of the actual class


class Drift(NamedTuple):
    """How far a column is from training, and how far chance alone could take it."""

    column: str
    distance: float
    chance: float
    unseen: float  # the share of the rows with a value that training never saw

    @property
    def is_beyond_chance(self) -> bool:
        """Whether the column has really changed."""
        return self.distance > self.chance


def curves(result: Figures, replaced: Figures | None) -> Iterator[Curve]:
    """Each chart that the rows define, beside that of any model which was `replaced`."""
    models = [*([("replaced model", "second", replaced)] if replaced else []), ("this model", "first", result)]

    def lines(key: str, x: str, y: str, skipped: int = 0) -> list[Line]:
        return [Line(name, style, [(at[x], at[y]) for at in one[key][skipped:]]) for name, style, one in models]

    if result["curve"]:
        recall, diagonal = Axis.of_shares("recall"), [(0, 0), (1, 1)]
        roc = [line._replace(points=[*line.points, (1, 1)]) for line in lines("curve", "false_positive_rate", "recall")]
        plot = Plot(Axis.of_shares("false positive rate"), recall, [Line("baseline", "guide", diagonal), *roc])
        yield Curve("ROC", "Nearer the top left is better.", plot)

        usual = [(at["recall"], at["precision"]) for at in result["baseline"]["curve"]]
        precision = lines("curve", "recall", "precision", skipped=1)  # At a recall of 0 it rests on one row.
        precision.insert(0, Line("baseline", "guide", usual))
        plot = Plot(
            recall, Axis.of_shares("precision", max(y for line in precision for _, y in line.points)), precision
        )
        yield Curve("Precision and recall", "Nearer the top right is better.", plot)

        lift = lines("lift", "top", "lift")
        height = Axis.covering("lift", [0, 1, *(y for line in lift for _, y in line.points)])
        flat = Line("baseline", "guide", [(0, 1), (1, 1)])
        yield Curve(
            "Lift", "Higher is better.", Plot(Axis.of_shares("rows, from the top score"), height, [flat, *lift])
        )

    bins = [Line(name, f"{style} dotted", _calibration(one)) for name, style, one in models]
    largest = max(max(point) for line in bins for point in line.points)
    predicted, observed = (Axis.of_shares(title, largest) for title in ("predicted", "observed"))
    plot = Plot(predicted, observed, [Line("perfect", "guide", [(0, 0), (observed.high, observed.high)]), *bins])
    yield Curve("Calibration", "Nearer the diagonal is better.", plot)


def _calibration(result: Figures) -> list[tuple[float, float]]:
    least = _LEAST_CALIBRATED * sum(one["weight"] for one in result["calibration"])
    return [(one["predicted"], one["observed"]) for one in result["calibration"] if one["weight"] > least]


def commonest_confusions(result: Figures) -> list[Confusion]:
    """The commonest mistakes, the commonest first."""
    labels, wrong = result["classes"], np.array(result["confusion"])
    np.fill_diagonal(wrong, 0)
    cells = nlargest(_MOST_CONFUSIONS, np.argwhere(wrong).tolist(), key=lambda cell: wrong[tuple(cell)])
    return [
        Confusion(labels[row], labels[to], wrong[row, to], wrong[row, to] / result["per_class"][row]["weight"])
        for row, to in cells
    ]


def classes_by_recall(result: Figures) -> list[Figures]:
    """The figures of each class that has rows, from the least recalled, with what it is most often `taken_for`."""
    labels, found = result["classes"], []
    for at, (figures, row) in enumerate(zip(result["per_class"], result["confusion"], strict=True)):
        other = int(np.argmax([*row[:at], -1, *row[at + 1 :]]))
        if figures["weight"]:
            found.append(figures | {"taken_for": labels[other] if row[other] else None})
    return sorted(found, key=lambda figures: figures["recall"])


def drifts(result: Figures) -> list[Drift]:
    """The columns whose drift is known: first those beyond chance, and the furthest first."""
    found = [
        Drift(name, distance, result["chance_drift"][name], result["unseen"].get(name, 0) / result["rows"])
        for name, distance in result["drift"].items()
        if distance is not None
    ]
    return sorted(found, key=lambda one: (one.is_beyond_chance, one.distance), reverse=True)

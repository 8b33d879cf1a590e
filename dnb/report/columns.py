"""What the report shows of a model: it chooses among the fitted effects, and works out none of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnb.jit import Floats, Integers
from dnb.model.explanations.compared import default_class
from dnb.model.explanations.effects import Effect, feature_effect, feature_importances
from dnb.model.explanations.interactions import Interaction, strongest_pairs
from dnb.model.explanations.ranges import holds_whole_numbers
from dnb.model.fitted import FittedModel
from dnb.names import text_of
from dnb.report.plots import LEFT, RIGHT, Axis, Line, Plot, Tick

_MOST_CARDS, _MOST_PAIRS = 30, 4
_CARDS_WITH_TIPS = 8  # Tips are most of a card's size.
_MOST_BARS = {"range": 12, "value": 16, "word": 30}
_LEAST_CELL = 0.0005  # of the training rows in which both features are known
_LEAST_ROWS = 10  # A rarer value is shown only if there is room.
_LEAST_SCALE = 0.5  # in log-odds, so that a slight effect looks slight
_STYLES = "first", "second", "third", "fourth"
_DIGIT_WIDTH = 6.5 / (RIGHT - LEFT)

Tip = tuple[float, float, str]
"""Where a range starts and ends in a shape, and its figures."""


class Bar(NamedTuple):
    """One value, range or word. Of more than two classes, `favours` is the one that its log-odds are for."""

    label: str
    share: float
    log_odds: float
    favours: str


class Card(NamedTuple):
    """One feature: any shape of its effect with a tip for each range, and bars for the rest."""

    name: str
    importance: float
    kind: str  # range, value or word
    listed: int  # how many of those it has
    shape: Plot | None
    tips: Sequence[Tip]
    bars: Sequence[Bar]

    @property
    def scale(self) -> float:
        """The log-odds of a bar of full length."""
        return max([_LEAST_SCALE, *(abs(bar.log_odds) for bar in self.bars)])


class Pair(NamedTuple):
    """Two features' interaction in the log-odds of one class. The feature with the longer labels gives the rows."""

    names: Sequence[str]
    labels: Sequence[Sequence[str]]
    label: str
    strength: float
    cells: Sequence[Sequence[float | None]]  # None where there are almost no rows

    @property
    def scale(self) -> float:
        """The log-odds of a cell of the deepest shade."""
        return max([_LEAST_SCALE, *(abs(cell) for row in self.cells for cell in row if cell is not None)])


def cards(model: FittedModel) -> tuple[list[Card], int, list[str]]:
    """The cards of the most important features, how many more have an effect, and the names of those without."""
    importances = feature_importances(model)
    used = [at for at in np.argsort(-importances, kind="stable").tolist() if importances[at]]
    shown = [_card(model, at, importances[at]) for at in used[:_MOST_CARDS]]
    shown[_CARDS_WITH_TIPS:] = [card._replace(tips=()) for card in shown[_CARDS_WITH_TIPS:]]
    return shown, len(used) - len(shown), [model.encoders[at].name for at in np.flatnonzero(importances == 0).tolist()]


def pairs(model: FittedModel) -> list[Pair]:
    """The strongest interactions."""
    return [_pair(model, one) for one in strongest_pairs(model, _MOST_PAIRS)]


def _card(model: FittedModel, feature: int, importance: float) -> Card:
    effect, encoder = feature_effect(model, feature), model.encoders[feature]
    kind = "range" if encoder.is_numeric else "word" if encoder.is_text else "value"
    labels = list(map(text_of, model.classes.to_pylist()))
    listed, is_two = effect.kinds.count(kind), len(labels) == 2
    favoured = np.full(len(effect.labels), default_class(model)) if is_two else effect.log_odds.argmax(axis=1)
    log_odds = effect.log_odds[np.arange(len(favoured)), favoured]

    shape, tips, lines, most = None, list[Tip](), list(range(listed)), _MOST_BARS[kind]
    if kind == "range" and listed > most:
        classes = [default_class(model)] if is_two else _most_moved(effect.shares, effect.log_odds, len(_STYLES))
        cuts = np.ceil(effect.lows) if holds_whole_numbers(encoder) else effect.lows
        shape, tips = _shape(effect, cuts[1:listed], {at: labels[at] for at in classes})
        lines = []
    elif listed > most:
        is_common = effect.shares[:listed] * model.counts.classes.rows >= _LEAST_ROWS
        sides = log_odds > 0 if is_two else favoured
        lines = _strongest(np.abs(log_odds[:listed]), is_common, sides[:listed])[:most]
        if kind == "word":  # Words have no order of their own, so they go by class and strength.
            lines.sort(key=lambda at: (favoured[at], -log_odds[at]))
        else:
            lines.sort()
    lines += [at for at in range(listed, len(favoured)) if effect.shares[at]]
    bars = [Bar(effect.labels[at], effect.shares[at], log_odds[at], labels[favoured[at]]) for at in lines]
    return Card(effect.name, importance, kind, listed, shape, tips, bars)


def _strongest(strengths: Floats, is_common: np.ndarray, sides: Integers) -> list[int]:
    """The lines from the strongest down, taken from each side in turn, so that no one class takes all the room."""
    order, turns = np.lexsort((-strengths, ~is_common)), np.empty(len(strengths), np.int64)
    for side in np.unique(sides):
        own = order[sides[order] == side]
        turns[own] = np.arange(len(own))
    return list(np.lexsort((-strengths, turns, ~is_common)).tolist())


def _most_moved(shares: Floats, log_odds: Floats, count: int) -> list[int]:
    """The classes whose log-odds (line, class) vary the most, in their own order."""
    return sorted(np.argsort(-(shares @ log_odds**2), kind="stable")[:count].tolist())


def _shape(effect: Effect, cuts: Floats, classes: dict[int, str]) -> tuple[Plot, list[Tip]]:
    """A step for each range. Half of the width goes by the rows and half evenly, so a long tail stays in sight."""
    ranges = len(cuts) + 1
    widths = effect.shares[:ranges] / max(effect.shares[:ranges].sum(), 1e-300) + 1 / ranges
    edges, log_odds = (np.append(0, np.cumsum(widths)) / widths.sum()).tolist(), effect.log_odds[:ranges]
    lines = [
        Line(name, style, [(edges[at + end], log_odds[at, label]) for at in range(ranges) for end in (0, 1)])
        for (label, name), style in zip(classes.items(), _STYLES, strict=False)
    ]
    heights = Axis.covering("log-odds", [-_LEAST_SCALE, _LEAST_SCALE, *log_odds[:, list(classes)].ravel().tolist()])
    tips = [
        (edges[at], edges[at + 1], f"{effect.labels[at]}: " + ", ".join(f"{log_odds[at, one]:+.2f}" for one in classes))
        for at in range(ranges if len(classes) == 1 else 0)
    ]
    return Plot(Axis("", 0, 1, _ticks(edges[1:-1], cuts.tolist())), heights, lines), tips


def _ticks(places: Sequence[float], cuts: Sequence[float]) -> list[Tick]:
    """As many of the cuts as have room for their labels."""
    ticks, free = [], -0.1
    for place, cut in zip(places, cuts, strict=True):
        label = (f"{cut:,.0f}" if 1000 <= abs(cut) < 1e10 else f"{cut:z.4g}").replace("-", "−")
        reach = _DIGIT_WIDTH * (len(label) + 2) / 2
        if free <= place - reach and place + reach <= 1.06:
            ticks.append((place, label))
            free = place + reach
    return ticks


def _pair(model: FittedModel, found: Interaction) -> Pair:
    by_cell = found.log_odds.reshape(found.shares.size, -1)
    (label,) = [default_class(model)] if len(model.classes) == 2 else _most_moved(found.shares.ravel(), by_cell, 1)
    has_rows = found.shares >= _LEAST_CELL * found.shares.sum()
    kept = [np.flatnonzero(has_rows.any(axis=axis)) for axis in (1, 0)]
    cells = np.where(has_rows, found.log_odds[..., label], np.array(None))[np.ix_(*kept)]
    down, across = ([labels[at] for at in some.tolist()] for labels, some in zip(found.labels, kept, strict=True))
    name = text_of(model.classes[label].as_py())
    if max(map(len, down)) >= max(map(len, across)):
        return Pair(found.names, (down, across), name, found.strength, cells.tolist())
    return Pair(found.names[::-1], (across, down), name, found.strength, cells.T.tolist())

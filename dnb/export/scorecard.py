"""An additive model as a scorecard: a CSV table of points for each value or range, which add up to the score."""

import csv
import io
import re
from collections.abc import Iterator
from math import isfinite, log
from typing import Any

import numpy as np

from dnb.errors import DnbError, option
from dnb.jit import Floats
from dnb.model.explanations.attribution import attribution_of
from dnb.model.explanations.compared import fixed_pair
from dnb.model.explanations.effects import feature_effect
from dnb.model.fitted import FittedModel
from dnb.names import text_of

HEADINGS = ("column", "part", "kind", "value", "at_least", "below", "points", "log_odds", "share", "class", "note")

_POINTS, _AT_ODDS, _TO_DOUBLE = 600, 50, 20  # the scale that lenders commonly use
_POINTS_A_NAT = _TO_DOUBLE / log(2)
_LEAST_LOG_ODDS = 1e-12  # Less is what centring leaves of a column with no effect.
_UNLISTED = "Any value that is not listed, even without its outer spaces."
_NOTES = {"missing": "The cell is empty.", "unseen": _UNLISTED, "rare": _UNLISTED}
_WORD_NOTES = {"word": "Each time that it occurs.", "unseen": "Each word that is not listed."}
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_RETYPED = re.compile(rf"[\W\d_]|(true|false)$|({_MONTHS})[a-z]*\W*\d", re.IGNORECASE)

_Lines = dict[str, list[Any]]
"""Some lines of a card, by heading. A heading that is left out is empty."""


def to_scorecard(model: FittedModel) -> str:
    """The scorecard as CSV. Of more than two classes, each but the first has a card of its own against the first."""
    if joint := attribution_of(model).joint_terms:
        first, second, *_ = (model.encoders[at].name for at in model.encoders_in(joint[0]))
        raise DnbError(
            f"A scorecard needs an additive model, and in this one {first!r} and {second!r} act together. "
            f"Train an auto model with {option('max_interaction', 1)}, or use {option('structure', 'nb')}."
        )
    pair, text = fixed_pair(model, None), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(HEADINGS)
    for plus, minus in [pair] if pair else [(label, 0) for label in range(1, len(model.classes))]:
        label = _as_text(model.classes[plus].as_py())
        for lines in [_base(model, plus, minus), *_features(model, plus, minus)]:
            count = len(lines["kind"])
            lines["class"] = [label] * count
            writer.writerows(zip(*(lines.get(heading, [None] * count) for heading in HEADINGS), strict=True))
    return text.getvalue()


def _base(model: FittedModel, plus: int, minus: int) -> _Lines:
    intercept = attribution_of(model).intercept
    base, (risk, other) = float(intercept[plus] - intercept[minus]), (model.classes[at].as_py() for at in (plus, minus))
    even = _POINTS - _POINTS_A_NAT * log(_AT_ODDS)
    scale = (
        f"Add to this the points of each line that applies. At {_POINTS} points the odds of {other!r} against {risk!r} "
        f"are {_AT_ODDS} to 1, and every {_TO_DOUBLE} more double them. "
        f"The log-odds of {risk!r} are ({even!r} - points) / {_POINTS_A_NAT!r}."
    )
    return {"kind": ["base"], "points": [even - _POINTS_A_NAT * base], "log_odds": [base], "note": [scale]}


def _features(model: FittedModel, plus: int, minus: int) -> Iterator[_Lines]:
    for feature, encoder in enumerate(model.encoders):
        effect, notes = feature_effect(model, feature, minus), _WORD_NOTES if encoder.is_text else _NOTES
        log_odds, count = effect.log_odds[:, plus], len(effect.kinds)
        if abs(log_odds).max() < _LEAST_LOG_ODDS:
            continue
        yield {
            "column": [_as_text(effect.column)] * count,
            "part": [encoder.input.part] * count,
            "kind": effect.kinds,
            "value": list(map(_as_text, effect.values)),
            "at_least": _written(effect.lows),
            "below": _written(effect.highs),
            "points": _written(0.0 - _POINTS_A_NAT * log_odds),
            "log_odds": _written(log_odds),
            "share": _written(effect.shares),
            "note": list(map(notes.get, effect.kinds)),
        }


def _written(numbers: Floats) -> list[str]:
    """Each finite number's text. Writing floats is slow, and the rare values of a column share a few."""
    distinct, places = np.unique(numbers, return_inverse=True)
    texts = [repr(number) if isfinite(number) else "" for number in distinct.tolist()]
    return [texts[place] for place in places.tolist()]


def _as_text(value: object) -> object:
    """A user's value, with an apostrophe before any text that a spreadsheet would run, or take for something else."""
    if not isinstance(value, str | bytes):
        return value
    return "'" + text if _RETYPED.match(text := text_of(value)) else text

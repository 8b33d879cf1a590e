"""What to call a cell's value, in the terms in which a view sees it, and the order to list values in."""

import re
from itertools import pairwise

import numpy as np
import pyarrow as pa

from dnb.counting.views import View
from dnb.dataset.inputs import PART_VALUES
from dnb.jit import Integers
from dnb.model.encoders import Bins, Encoder, WordVocabulary
from dnb.names import text_of

RARE, MISSING, UNSEEN = "(rare)", "(missing)", "(unseen)"

_DIGITS = re.compile(r"[0-9]+")


def value_names(encoder: Encoder, view: View) -> pa.Array:
    """For each of an encoder's codes, the value's name or the range of the view's bin that holds it."""
    coding, codes = encoder.coding, view.codes[: encoder.coding.size]
    if isinstance(coding, Bins):
        edges = [None, *coding.cuts.tolist(), None]
        runs = pairwise([0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)])
        names = [name for start, end in runs for name in [_interval(edges[start], edges[end])] * (end - start)]
    elif isinstance(coding, WordVocabulary):
        names = coding.values.to_pylist()
    else:
        shared = np.bincount(codes)[codes] > 1
        names = [category_name(one) for one in coding.values.to_pylist()]
        names = [f"{name} (with others)" if shared[at] else name for at, name in enumerate(names)]
        if coding.pooled:
            names.append(RARE)
    return pa.array([*names, MISSING, UNSEEN], pa.string())


def statements(encoder: Encoder, view: View) -> pa.Array:
    """For each of an encoder's codes, a phrase, such as `city = Oslo`, `age in [30, 40)` and `age >= 40`."""
    names = value_names(encoder, view).to_pylist()
    relations = {"[": " in ", "<": " ", ">": " "} if encoder.is_numeric else {}
    usual = " has " if encoder.is_text else " = "
    return pa.array([encoder.name + relations.get(name[:1], usual) + name for name in names], pa.string())


def category_name(value: object) -> str:
    """A value's text, in quotes if it would be taken for one of our own marks."""
    return repr(value) if value in (RARE, MISSING, UNSEEN) else text_of(value)


def calendar_of(part: str | None) -> list[str]:
    """The weekdays from Monday, or the months, if that is the part of a date. Otherwise it is empty."""
    names: list[str] = PART_VALUES[part].to_pylist() if part in PART_VALUES else []
    first = names.index("Mon") if part == "weekday" else 0
    return names[first:] + names[:first]


def in_natural_order(encoder: Encoder, codes: Integers) -> Integers:
    """Some ascending codes of values: by the calendar, or as sorted but with `9 months` before `10 months`."""
    assert not isinstance(encoder.coding, Bins)
    keys = encoder.coding.values.take(codes).to_pylist()
    if calendar := calendar_of(encoder.input.part):
        keys = list(map(calendar.index, keys))
    elif keys and isinstance(keys[0], str):
        keys = [_DIGITS.sub(lambda digits: digits[0].zfill(20), value) for value in keys]
    else:
        return codes
    return codes[sorted(range(len(keys)), key=keys.__getitem__)]


def _interval(low: float | None, high: float | None) -> str:
    if low is None:
        return "any number" if high is None else f"< {high:.15g}"
    return f">= {low:.15g}" if high is None else f"[{low:.15g}, {high:.15g})"

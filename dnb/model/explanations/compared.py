"""Which two classes an explanation compares."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnb.errors import DnbError, option
from dnb.jit import Integers
from dnb.model.decision import class_index
from dnb.model.fitted import FittedModel


def default_class(model: FittedModel) -> int:
    """The position of the class whose log-odds are shown, of two: the positive one."""
    return len(model.classes) - 1 if model.decision.positive is None else model.decision.positive


def named_pair(model: FittedModel, between: Sequence[Any] | None) -> tuple[int, int] | None:
    """The positions of the two classes that a user named, if any."""
    if between is None:
        return None
    pair = [class_index(model.classes, label, "between") for label in between]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise DnbError(f"{option('between')} takes two different classes, not {between!r}.")
    return pair[0], pair[1]


def fixed_pair(model: FittedModel, between: tuple[int, int] | None) -> tuple[int, int] | None:
    """The classes that were asked for, or else the positive one and the other. More than two have no default."""
    if between is None and len(model.classes) == 2:
        return default_class(model), 1 - default_class(model)
    return between


def compared_classes(pair: tuple[int, int] | None, rows: int, top_two: Callable[[], Integers]) -> Integers:
    """Each row's classes (+ and −, row): a fixed pair, or else the two that are likeliest."""
    return top_two() if pair is None else np.repeat(np.array(pair, np.int32)[:, None], rows, axis=1)

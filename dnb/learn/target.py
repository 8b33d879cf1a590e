"""Whether a column can serve as the target, and which of its classes is the positive one."""

import numpy as np

from dnb.counting.labels import ClassCounts, Target
from dnb.dataset.arrays import numbers
from dnb.dataset.source import Source
from dnb.dataset.types import Kind, kind_of
from dnb.errors import DnbError, listing, option
from dnb.model.decision import class_index
from dnb.names import text_of
from dnb.options import TrainOptions

_LEAST_MEAN_WEIGHT = 1e-100
_LEAST_SHARE = 1e-15  # A class with less is lost in rounding.
DIRECTIONS = {"increasing": 1, "decreasing": -1}  # by option: which way the positive class may go


def check_target(source: Source, target: Target) -> None:
    """Raise unless the source has rows, and columns that can serve as its labels and weights."""
    source.require([target.name], "the target")
    source.require(target.columns[1:], option("sample_weight"))
    if not source.rows:
        raise source.no_rows()
    if kind_of(source.type_of(target.name)) in (Kind.NESTED, Kind.STRING_LIST):
        raise DnbError(f"The target {target.name!r} holds nested values. Give each row one plain label.")
    if target.weight is not None and (kind := kind_of(source.type_of(target.weight))) is not Kind.NUMBER:
        raise DnbError(f"The weight {target.weight!r} holds {kind.value}. Name a column of numbers.")


def check_classes(counts: ClassCounts, options: TrainOptions, where: str) -> None:
    """Raise unless the labels are two or more classes."""
    name, classes = options.target, counts.labels
    if not counts.rows:
        weight = " and a weight above 0" if options.sample_weight else ""
        raise DnbError(f"No row of {where} has a label in {name!r}{weight}. Check {option('target')}.")
    if counts.row_weight < _LEAST_MEAN_WEIGHT:
        raise DnbError(f"The weights in {options.sample_weight!r} are too small to count. Scale them to a mean of 1.")
    if counts.shares.min() < _LEAST_SHARE:
        raise DnbError(
            f"The weights in {options.sample_weight!r} leave class {classes[counts.shares.argmin()].as_py()!r} under "
            f"{_LEAST_SHARE:g} of the total. Cap the largest of them."
        )
    if len(classes) == 1:
        raise DnbError(f"The target {name!r} has only one class, {classes[0].as_py()!r}. Train on rows of two or more.")
    if len(classes) > 2 and (named_by := next(filter(options.named, DIRECTIONS), None)):
        raise DnbError(
            f"{option(named_by)} needs two classes, and the target {name!r} has {len(classes):,}: "
            f"{listing(classes.to_pylist())}. Group them into two, or leave it out."
        )
    if kind_of(classes.type) is Kind.NUMBER and name not in options.categorical:
        values, mostly_unique = numbers(classes), len(classes) > max(2, counts.rows / 2)
        if (values != values.round()).any():
            continuous = len(classes) > 20 or mostly_unique
        else:
            scattered = len(classes) > 100 and float(np.ptp(values)) > 2 * len(values)
            continuous = scattered or (len(classes) > 20 and mostly_unique)
        if continuous:
            raise DnbError(
                f"The target {name!r} looks continuous: {len(classes):,} distinct numbers in {counts.rows:,} rows. "
                f"dnb predicts classes: group the values, or if each is a class, add {option('categorical', name)}."
            )


def positive_class(counts: ClassCounts, wanted: object) -> int | None:
    """The position of the class named. Of two others it is 1 or true, or else the rarer, and on a tie the later."""
    if wanted is not None:
        return class_index(counts.labels, wanted, "positive")
    if len(counts.labels) != 2:
        return None
    texts = [text_of(label).lower() for label in counts.labels.to_pylist()]
    for no, yes in (("0", "1"), ("0.0", "1.0"), ("false", "true")):
        if {no, yes} == set(texts):
            return texts.index(yes)
    return int(counts.weights[1] <= counts.weights[0])

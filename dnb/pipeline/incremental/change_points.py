"""Finding when the relation between features and labels last changed. It proposes a window, which models then try."""

from collections.abc import Sequence

import numpy as np

from dnb.jit import Floats
from dnb.pipeline.validation.association import change_scores, contingency_tables
from dnb.pipeline.validation.labels import Classes, short_of_a_class
from dnb.pipeline.validation.sketches import Features, Sketch, sample_size
from dnb.pipeline.validation.slices import Slice

_NEWEST, _OLDER = 28, 20  # the periods that are looked at: the newest, and some that are spread over the rest
_MOST_PARTITIONS = 24  # that are sampled of a period
_EVIDENCE = 6.0  # standard errors
_LEAST_PERIODS = 4  # before a change
_LEAST_LEVEL_PERIODS = 3  # after a change in the class shares alone, since single days have their own luck
_LEAST_LEVEL_SHIFT = 0.2  # in the log-odds
_SPELLS = 4.0  # times the earlier periods' own spread. They come in spells, so that hardly averages out.
_LEAST_CLASS_SHARE = 0.002


def last_change(slices: Sequence[Slice], features: Features) -> float | None:
    """The time of the first slice after the last change, by binary segmentation. None if there was no change."""
    older = slices[:-_NEWEST]
    looked_at = [*older[:: 1 + len(older) // _OLDER], *slices[-_NEWEST:]]
    sampled = [(one, sketch) for one in looked_at if (sketch := _sample(one, len(features))) is not None]
    if len(sampled) <= _LEAST_PERIODS:
        return None
    tables = contingency_tables([sketch for _, sketch in sampled], features)
    classes = [one.classes for one, _ in sampled]
    first = 0
    while len(sampled) - first > _LEAST_PERIODS:
        change = _in_dependence(tables[first:]) if features else None
        if change is None and not short_of_a_class([one.classes for one in slices]):
            change = _in_level(classes[first:])
        if change is None:
            break
        first += change
    return sampled[first][0].time if first else None


def _sample(one: Slice, features: int) -> Sketch | None:
    """A sketch of as many of a slice's partitions as it takes to fill one."""
    count = min(int(len(one.members) * 4 * sample_size(features) / one.rows) + 1, _MOST_PARTITIONS)
    members = one.members[:: -(-len(one.members) // count)]
    return Slice(one.key, one.time, one.step, members).sketch


def _in_dependence(tables: Floats) -> int | None:
    deviates, evidence = change_scores(tables)
    return int(np.where(deviates > _EVIDENCE, evidence, -np.inf).argmax()) + 1 if deviates.max() > _EVIDENCE else None


def _in_level(periods: Sequence[Classes]) -> int | None:
    """Where the log-odds of some class moved to a new level, by more than they move from one period to the next."""
    labels = sorted({label for one in periods for label in one})
    counts = np.array([[one.get(label, 0) for label in labels] for one in periods], float)
    others = counts.sum(axis=1, keepdims=True) - counts
    log_odds, chance = np.log((counts + 0.5) / (others + 0.5)), 1 / (counts + 0.5) + 1 / (others + 0.5)
    # The median of a squared normal deviate is 0.455.
    between = np.median(np.square(np.diff(log_odds, axis=0)) / 0.455 - chance[1:] - chance[:-1], axis=0) / 2
    weights = 1 / (chance + np.maximum(between, 0))
    sums, totals = np.cumsum(weights * log_odds, axis=0), np.cumsum(weights, axis=0)
    later = totals[-1] - totals[:-1]
    shifts = np.abs((sums[-1] - sums[:-1]) / later - sums[:-1] / totals[:-1])
    matters = (shifts > _LEAST_LEVEL_SHIFT) & (counts.sum(axis=0) > _LEAST_CLASS_SHARE * counts.sum())
    deviates = shifts * matters / np.sqrt(1 / later + 1 / totals[:-1])
    last, label = map(int, np.unravel_index(deviates.argmax(), deviates.shape))
    if deviates.max() <= _EVIDENCE or not _LEAST_PERIODS <= last + 1 <= len(periods) - _LEAST_LEVEL_PERIODS:
        return None
    earlier = slice(last + 1), label
    excess = np.square(log_odds[earlier] - sums[last, label] / totals[last, label]) - chance[earlier]
    return last + 1 if shifts[last, label] ** 2 > _SPELLS**2 * np.average(excess, weights=weights[earlier]) else None

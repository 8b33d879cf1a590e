"""How the labels depend on each feature, period by period: whether they still do, and whether in the same way."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dnb.jit import Floats
from dnb.pipeline.validation.sketches import UNLABELLED, Features, Sketch

_BUCKETS, _BINS = 64, 8  # for the hashes of categories, and for numbers; the last bucket is for missing
_MOST_CLASSES = 8  # The rarer ones count as one.
_MOST_COLUMNS = 100
_POWER = 6.0  # the standard errors by which the usual dependence must stand out, for its absence to show
_SHORTFALL = 3.0  # those by which a period must fall short of it
_ANY = 3.5  # those by which any dependence shows
_SHRINKAGE = 20.0  # rows
_UNSTEADY = 1.0  # those by which neighbouring periods typically differ
_BEYOND_THE_USUAL = 3.0  # times the shift that is seen between two periods when nothing has changed
_LEAST_SHIFT = 0.04  # in the log-odds, squared: about half a percent of the loss


def contingency_tables(sketches: Sequence[Sketch], features: Features) -> Floats:
    """The counts (period, column, bucket, class) of the sampled rows that have labels."""
    totals = sum((Counter(one.class_rows) for one in sketches), Counter[str]())
    common = [label for label, _ in totals.most_common() if label != UNLABELLED]
    classes = max(min(len(common), _MOST_CLASSES), 1)
    place = {label: min(at, classes - 1) for at, label in enumerate(common)} | {UNLABELLED: classes}
    labels = np.concatenate([np.array([place[label] for label in one.class_rows])[one.labels] for one in sketches])
    periods = np.repeat(np.arange(len(sketches)), [len(one.labels) for one in sketches])
    outer, ways, tables = periods * _BUCKETS * (classes + 1) + labels, list(features.values()), []
    for at in range(0, len(ways), 1 + len(ways) // _MOST_COLUMNS):
        buckets = _buckets(np.concatenate([one.cells[at] for one in sketches]), ways[at])
        counts = np.bincount(outer + buckets * (classes + 1), minlength=len(sketches) * _BUCKETS * (classes + 1))
        tables.append(counts.reshape(len(sketches), _BUCKETS, classes + 1)[..., :classes])
    return np.array(tables, float).reshape(len(tables), len(sketches), _BUCKETS, classes).swapaxes(0, 1)


def has_lost_dependence(tables: Floats) -> bool:
    """Whether in the last period the labels depend on no feature, though enough rows came to show the usual pattern."""
    sizes, totals = tables.sum(axis=3, keepdims=True), tables.sum(axis=2, keepdims=True)
    shares = totals / np.maximum(totals.sum(axis=3, keepdims=True), 1)
    residuals, variances = tables - sizes * shares, sizes * shares

    # Each period is matched with the pattern of the other earlier ones. A strength of 1 is all of that pattern.
    is_earlier = (np.arange(len(tables)) < len(tables) - 1)[:, None, None, None]
    others, weights = (one[:-1].sum(axis=0) - one * is_earlier for one in (residuals, variances))
    pattern = others / (weights + _SHRINKAGE)
    pattern -= (pattern * sizes).sum(axis=2, keepdims=True) / np.maximum(sizes.sum(axis=2, keepdims=True), 1)
    pattern -= (pattern * shares).sum(axis=3, keepdims=True)
    information = np.maximum((np.square(pattern) * variances).sum(axis=(1, 2, 3)), 1e-9)
    strengths = (pattern * residuals).sum(axis=(1, 2, 3)) / information
    usual = np.average(strengths[:-1], weights=information[:-1])
    scatter = np.average(np.square(strengths[:-1] - usual) - 1 / information[:-1], weights=information[:-1])
    error = np.sqrt(max(scatter, 0) * (1 + 4 / len(tables)) + 1 / information[-1])

    chi_squared = (np.square(residuals[-1]) / np.maximum(variances[-1], 1e-9)).sum(axis=(1, 2))
    freedom = np.maximum(
        (np.count_nonzero(sizes[-1], axis=(1, 2)) - 1) * (np.count_nonzero(totals[-1], axis=(1, 2)) - 1), 0
    )
    shows_any = max(_deviates(chi_squared, freedom).max(), _deviates(chi_squared.sum(), freedom.sum())) > _ANY
    deviate, is_telling = strengths[-1] * np.sqrt(information[-1]), usual * np.sqrt(information[-1]) > _POWER
    return bool(is_telling and abs(deviate) < _ANY and usual - strengths[-1] > _SHORTFALL * error and not shows_any)


def change_scores(tables: Floats) -> tuple[Floats, Floats]:
    """For each period but the first, the evidence that the labels depend on the features in a new way from then on.

    That is a normal deviate, which is 0 if the change is too small to matter; and the χ² beyond chance. The class
    shares of a period, and the shares of a feature's values, count for nothing.
    """
    tables = tables[:, :, tables.any(axis=(0, 1, 3))]
    sizes, totals = tables.sum(axis=3, keepdims=True), tables.sum(axis=2, keepdims=True)
    chances = np.broadcast_to(tables.sum(axis=0) + 0.5, tables.shape)
    for _ in range(3):
        chances = chances / chances.sum(axis=3, keepdims=True)
        chances = chances * (totals + 1e-6) / ((sizes * chances).sum(axis=2, keepdims=True) + 1e-6)
    chances /= chances.sum(axis=3, keepdims=True)
    residuals, variances = tables - sizes * chances, sizes * chances * (1 - chances)

    # Where periods differ anyway, as under the weather, a spell of them can too. A change must stand out from that.
    chi_squared, freedom, weight = _compared(residuals[:-1], variances[:-1], residuals[1:], variances[1:])
    is_unsteady = np.median(_deviates(chi_squared.sum(axis=1), freedom.sum(axis=1))) > _UNSTEADY
    usual = np.quantile(_shifts(chi_squared, freedom, weight), 0.8) if is_unsteady and len(tables) > 3 else 0
    sums, weights = np.cumsum(residuals, axis=0), np.cumsum(variances, axis=0)
    chi_squared, freedom, weight = _compared(sums[:-1], weights[:-1], sums[-1] - sums[:-1], weights[-1] - weights[:-1])
    of_all = _deviates(chi_squared.sum(axis=1), freedom.sum(axis=1))
    of_one = _deviates(chi_squared, freedom).max(axis=1)
    matters = _shifts(chi_squared, freedom, weight) > max(_LEAST_SHIFT, _BEYOND_THE_USUAL * usual)
    return np.maximum(of_all, of_one - 0.5) * matters, (chi_squared - freedom).sum(axis=1)


def _buckets(cells: np.ndarray, way: str) -> np.ndarray:
    is_missing = np.isnan(cells)
    if way in ("category", "hour"):
        buckets = np.nan_to_num(cells).astype(np.int64) % (_BUCKETS - 1)
    else:
        some = np.sort(cells[~is_missing][:: 1 + len(cells) // 4096])
        buckets = np.zeros(len(cells), np.int64)
        if len(some):
            for cut in np.unique(some[np.arange(1, _BINS) * len(some) // _BINS]):
                buckets += cells > cut
    return np.where(is_missing, _BUCKETS - 1, buckets)


def _compared(
    sums: Floats, weights: Floats, other_sums: Floats, other_weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """By column, the χ² of two sets of cells' mean residuals, its degrees of freedom, and the weight behind it."""
    is_filled, classes = np.minimum(weights, other_weights) >= 1, sums.shape[-1]
    both = np.where(is_filled, weights * other_weights, 1)
    weight = both / np.maximum(weights + other_weights, 1) * is_filled
    chi_squared = np.square((sums * other_weights - other_sums * weights) / both) * weight
    free = (classes - 1) / classes
    freedom = np.maximum(is_filled.sum(axis=(2, 3)) * free - (classes - 1), 0)
    return chi_squared.sum(axis=(2, 3)) * free * (freedom > 0), freedom, weight.sum(axis=(2, 3)) * free


def _shifts(chi_squared: Floats, freedom: Floats, weight: Floats) -> Floats:
    """The mean square of the difference in a row's log-odds, beyond chance."""
    return np.asarray(((chi_squared - freedom) / np.maximum(weight, 1)).sum(axis=1))


def _deviates(chi_squared: Floats, freedom: Floats) -> Floats:
    """Wilson and Hilferty's normal deviate of each χ²."""
    variance = 2 / (9 * np.maximum(freedom, 1))
    return np.asarray(
        (np.cbrt(chi_squared / np.maximum(freedom, 1)) - 1 + variance) / np.sqrt(variance) * (freedom > 0)
    )

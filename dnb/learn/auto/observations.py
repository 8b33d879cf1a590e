"""From rows to independent observations. Fourteen copies, a weight of 14 and 14 rows of a customer are one each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnb.counting.hashing import numbered
from dnb.counting.sample import Sample, rates_for
from dnb.dataset.arrays import one_of_each
from dnb.jit import Floats, Integers
from dnb.learn.related.copies import copies_per_observation
from dnb.learn.related.relations import Relations

_PAIRS = 4000  # of rows, on which likeness is measured


def as_observations(sample: Sample, relations: Relations, size: int) -> tuple[Sample, bool]:
    """The sample with equal rows apart again, unless they are copies; and whether there was room for them all."""
    if numbered(sample.hashes)[1] == sample.copies.sum():
        return sample, True
    labels, class_count = sample.outcomes.labels, sample.outcomes.class_count
    contents, count = numbered(sample.hashes + labels)
    copies, own_labels = np.bincount(contents, sample.copies).astype(float), labels[one_of_each(contents, count)]
    factors = copies_per_observation(copies, own_labels, class_count, relations.chance_share)[contents]
    times = np.maximum(sample.copies // factors, 1).astype(np.int64)
    sample = replace(sample, outcomes=replace(sample.outcomes, weights=sample.weights / times))
    rates = rates_for(np.bincount(labels, times, class_count).astype(float), max(size, len(sample)))
    kept = times if rates.min() == 1 else np.random.default_rng(0).binomial(times, rates[labels])
    rows = np.repeat(np.arange(len(sample)), kept)
    sample, serial = sample.take(rows), np.arange(len(rows), dtype=np.uint64)
    # Rows that are equal by chance, even but for their labels, are unrelated, and so each needs a hash of its own.
    is_by_chance = np.isfinite(factors)[rows] & (_sharing(sample.hashes) > 1)
    hashes, entities = sample.hashes + serial * is_by_chance, sample.extras["entity"]
    extras = {**sample.extras, "entity": np.where(entities == sample.hashes, hashes, entities)}
    return replace(sample, identities=sample.identities + serial, hashes=hashes, extras=extras), bool(rates.min() == 1)


def observation_units(
    sample: Sample, entities: Integers, are_numbers: Sequence[bool], rates: Floats | float, mean_weights: Floats
) -> Floats:
    """For each class, the weight of one independent observation.

    That is Kish's mean weight, times Moulton's factor for rows whose labels and features are alike within an entity.
    """
    labels, count = sample.outcomes.labels, sample.outcomes.class_count
    weights, rows = sample.weights / mean_weights[labels], np.maximum(np.bincount(labels, minlength=count), 1)
    totals = np.bincount(labels, weights, count)
    units = mean_weights * np.divide(np.bincount(labels, weights**2, count), totals, np.ones(count), where=totals > 0)
    sizes = np.bincount(entities)
    if (pairs := sizes @ (sizes - 1)) == 0:
        return np.asarray(units)
    groups = entities.astype(np.int64) * count + labels
    alike, chance = np.bincount(labels, _sharing(groups) - 1, count), np.square(rows / rows.sum()).sum()
    of_labels = max(alike.sum() / pairs - chance, 0) / max(1 - chance, 1e-9)
    return np.asarray(units * (1 + of_labels * _likeness(sample, groups, are_numbers) * alike / rows / rates))


def _likeness(sample: Sample, groups: Integers, are_numbers: Sequence[bool]) -> float:
    """The correlation of a feature within groups of one class, as the root mean square over the features."""

    def distances(keys: Integers) -> Floats:
        numbers, count = numbered(keys)
        partners = one_of_each(numbers, count)[numbers]
        rows = np.flatnonzero(partners != np.arange(len(keys)))[:_PAIRS]
        steps = sample.codes.matrix[:, rows].astype(np.float32) - sample.codes.matrix[:, partners[rows]]
        sums = np.where(are_numbers, np.square(steps).sum(axis=1), np.count_nonzero(steps, axis=1))
        return np.asarray(sums / max(len(rows), 1))

    any_two = np.arange(len(groups)) % 61 * sample.outcomes.class_count + sample.outcomes.labels
    within, between = distances(groups), distances(any_two)
    correlations = np.maximum(1 - within[between > 0] / between[between > 0], 0)
    return float(np.sqrt(np.mean(correlations**2))) if len(correlations) else 1.0


def _sharing(keys: Integers) -> Integers:
    """For each of some keys, how many are the same."""
    numbers, _ = numbered(keys)
    return np.bincount(numbers)[numbers]

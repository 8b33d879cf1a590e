"""The kernels of `auto` against plain NumPy, and the rule of its check."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax as exact_softmax

from dnb.learn.auto.check import Check, Stage
from dnb.learn.auto.groups import groups_of
from dnb.learn.auto.held_out import _count_unrelated
from dnb.learn.auto.residual.cuts import choose_cuts
from dnb.learn.auto.residual.tables import add_table, cells_of_cuts, count_residuals, newton_step
from dnb.learn.auto.screen import derivatives
from dnb.learn.auto.softmax import importance_sample, log_losses, softmax
from dnb.learn.auto.threads import threads
from dnb.learn.auto.weights import Regression, Regressor
from tests.support import assert_close

ROWS = 3001
by_classes = pytest.mark.parametrize("classes", [2, 5])


def drawn(classes):
    """A generator, and for some rows their labels, weights and probabilities (class, row)."""
    rng = np.random.default_rng(classes)
    chances = exact_softmax(rng.normal(0, 2, (classes, ROWS)), axis=0).astype(np.float32)
    return rng, rng.integers(classes, size=ROWS).astype(np.uint16), rng.random(ROWS), chances


def total_loss(log_odds, labels, weights):
    scores = np.vstack([np.zeros(ROWS), log_odds])
    return -weights @ np.log(exact_softmax(scores, axis=0)[labels, np.arange(ROWS)])


def differences(function, point, step=1e-3):
    """The gradient and the Hessian of a function, by central differences."""
    moves = step * np.eye(len(point))
    gradient = [function(point + one) - function(point - one) for one in moves]
    hessian = [
        [sum(a * b * function(point + a * one + b * other) for a in (1, -1) for b in (1, -1)) for other in moves]
        for one in moves
    ]
    return np.array(gradient) / (2 * step), np.array(hessian) / (2 * step) ** 2


@by_classes
def test_softmax_and_losses(classes):
    rng, labels, *_ = drawn(classes)
    log_odds = rng.normal(0, 8, (classes - 1, ROWS)).astype(np.float32)
    expected = exact_softmax(np.vstack([np.zeros(ROWS), log_odds]), axis=0)
    np.testing.assert_allclose(softmax(log_odds), expected, rtol=1e-4, atol=1e-20)
    assert_close(log_losses(softmax(log_odds), labels), -np.log(expected[labels, np.arange(ROWS)]), 1e-4)


@by_classes
def test_the_gradient_and_hessian_of_the_weights(classes):
    rng, labels, weights, _ = drawn(classes)
    values, point = rng.normal(size=(3, classes - 1, ROWS)).astype(np.float32), rng.random(classes + 2)
    rows = SimpleNamespace(
        outcomes=SimpleNamespace(labels=labels),
        prior=np.full(classes, 1 / classes),
        prior_odds=np.zeros((classes - 1, 1), np.float32),
        learning=ROWS,
        scored=ROWS,
        weights_up_to=lambda _: weights,
    )
    with threads(1) as pool:
        fit = Regression(rows, 3, pool)
        for name, (own, weight) in enumerate(zip(values, point[-3:], strict=True)):
            fit.add(name, own, Regressor(0.0, weight=weight))
        fit.start(point[:-3])
        gradient, hessian = differences(
            lambda at: total_loss(at[:-3, None] + np.tensordot(at[-3:], values, 1), labels, weights), point
        )
        assert_close(fit.gradient(), -gradient, 0.01)
        assert_close(fit.hessian(ROWS), hessian, 0.01)


@by_classes
def test_the_screens_derivatives(classes):
    rng, labels, weights, chances = drawn(classes)
    counts, base = (
        rng.poisson(2, (classes, ROWS)).astype(np.float32),
        rng.dirichlet(np.ones(classes) * 3, ROWS).T.astype("f4", "C"),
    )
    errors, strengths = (np.arange(classes)[:, None] == labels) - chances, np.array([0.5, 8], np.float32)
    found = derivatives(counts, base, strengths, chances, errors, weights.astype(np.float32))
    for m, own in zip(strengths, found, strict=True):
        term = np.log((counts + m * base) / (counts.sum(axis=0) + m) / base)

        def along(at, term=term):
            scores = np.log(chances.astype(float)) + at[0] * term
            return total_loss(scores[1:] - scores[0], labels, weights)

        (gradient,), ((hessian,),) = differences(along, np.zeros(1))
        assert_close(own, [-gradient, hessian], 0.02)


@pytest.mark.parametrize(("entities", "periods"), [(None, 1), (40, 1), (None, 6), (40, 6)])
def test_counts_leave_out_exactly_the_related_rows(entities, periods):
    rng, labels, *_ = drawn(3)
    entity = np.arange(ROWS) if entities is None else rng.integers(entities, size=ROWS)
    period, cells, weights = (
        rng.integers(periods, size=ROWS),
        rng.integers(7, size=ROWS).astype(np.uint32),
        rng.integers(4, size=ROWS),
    )
    chosen, groups = np.arange(0, ROWS, 9, dtype=np.uint32), tuple(groups_of(entity, period, recurring=True))
    related = (entity[chosen, None] == entity) | ((period[chosen, None] == period) & (periods > 1))
    expected = ((cells[chosen, None] == cells) & ~related) * weights @ np.eye(3)[labels]
    assert_close(_count_unrelated(cells, 7, labels, weights << 16, 3, chosen, groups), expected.T, 0)


@by_classes
def test_a_tables_cells_sums_and_probabilities(classes):
    rng, labels, weights, chances = drawn(classes)
    ranks, cuts = rng.integers(256, size=(3, ROWS)).astype(np.uint8), np.array([[2, 100, 156], [0, 30, 90]])
    cells = cells_of_cuts(ranks, cuts)
    assert_close(cells, 2 * (ranks[2] >= 100) + ((ranks[0] >= 30) & (ranks[0] < 120)), 0)

    each = np.array([(np.arange(classes)[:, None] == labels) - chances, chances * (1 - chances)]) * weights
    fitted = slice(int(classes == 2), None)
    sums = count_residuals(cells, 4, chances, labels, weights.astype(np.float32))
    assert_close(sums[:, fitted], (each @ np.eye(4)[cells])[:, fitted], 1e-3)

    scores = newton_step(sums, 0.5, 3.0, 0.0)
    assert_close(scores, 0.5 * sums[0] / (sums[1] + 3), 1e-6)
    expected = exact_softmax(np.log(chances) + scores[:, cells], axis=0)
    add_table(cells, scores, chances)
    assert_close(chances, expected, 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_each_cut_is_the_best_for_all_cells_at_once(seed):
    rng = np.random.default_rng(seed)
    ranks, hessians = rng.integers(6, size=(ROWS, 4)).astype(np.uint8), rng.random(ROWS).astype(np.float32)
    gradients = rng.normal(size=(6,) * 4)[tuple(ranks.T)].astype(np.float32)
    layout = np.array([(feature, 6, 0, 0, feature == 3, 0, 0) for feature in range(4)]).T.copy()
    found = choose_cuts(ranks, layout, np.arange(ROWS, dtype=np.uint32), gradients, hessians, 4, 4, 2.0, 0.0, seed)

    def split(cells, feature, first, count):
        return 2 * cells + ((ranks[:, feature] >= first) & (ranks[:, feature] < first + count))

    def gain(cells):
        return (np.bincount(cells, gradients) ** 2 / (np.bincount(cells, hessians) + 2)).sum()

    cells, options = np.zeros(ROWS, int), [(at, first, 6 - first) for at in range(4) for first in range(6)]
    assert len(found) == 4
    for cut in found:
        best = max(gain(split(cells, *one)) for one in [*options, *((3, rank, 1) for rank in range(6))])
        cells = split(cells, *cut)
        assert gain(cells) == pytest.approx(best, rel=1e-3)


def test_an_importance_sample_stands_for_all_the_rows():
    rng, _, weights, _ = drawn(2)
    sizes = (weights * rng.random(ROWS)).astype(np.float32) + 0.01
    samples = [importance_sample(sizes, weights, 300, seed) for seed in range(200)]
    assert np.mean([len(rows) for rows, _ in samples]) == pytest.approx(300, rel=0.02)
    assert np.mean([stands_for.sum() for _, stands_for in samples]) == pytest.approx(weights.sum(), rel=0.02)


@pytest.mark.parametrize(("on_check", "kept"), [(0.4, "weights"), (0.7, "naive Bayes")])
def test_a_stage_that_does_well_only_on_the_rows_that_it_learned_from_is_refused(on_check, kept):
    rows = SimpleNamespace(
        outcomes=SimpleNamespace(labels=np.zeros(1000, np.uint16)),
        prior=np.array([0.5, 0.5]),
        entities=np.arange(1000),
        learning=900,
        checked=1000,
        weights_up_to=lambda _: np.ones(1000),
    )
    fitted = np.random.default_rng(0).normal(np.where(np.arange(1000) < 900, 0.4, on_check), 0.1)
    stages = Stage("naive Bayes", np.full(1000, 0.5)), Stage("prior", np.full(1000, 0.69)), Stage("weights", fitted)
    assert Check(rows).furthest(*stages) == kept

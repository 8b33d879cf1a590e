"""Monotone columns and limits on interactions hold exactly, whatever the data says."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.metrics import log_loss

import dnb
from dnb.learn.auto import rows as sampled_rows
from dnb.learn.auto.constraints import monotone_scores
from tests.pipeline.support import Pipeline, assert_ended

MONOTONE = {"increasing": ["debt", "late"], "decreasing": "income"}
GRID = np.concatenate([[-np.inf], np.linspace(-4, 4, 400), [np.inf]])


def loans(count, seed=0, direction=1):
    """Risk rises with debt, by a slope that depends on the region, and falls with income, which goes with debt."""
    rng = np.random.default_rng(seed)
    debt, noise, age = rng.normal(size=(3, count))
    income, region, late = 0.7 * (debt + noise), rng.integers(8, size=count), rng.random(count) < 0.3
    risk = direction * (debt * (0.5 + region / 4) - income * (1 + (age > 0)) + late) + np.sin(2 * age) - 1
    frame = pd.DataFrame({"debt": debt, "income": income, "age": age, "region": region.astype(str), "late": late})
    frame.loc[rng.random(count) < 0.05, "debt"] = np.nan
    return frame.assign(y=np.where(rng.random(count) < expit(risk), "bad", "good"))


def assert_monotone(model, positive="bad"):
    """Move each column through its range in real rows, and in rows whose values never occur together."""
    real = loans(30, 99)
    rows = pd.concat([real, real.apply(lambda cells: cells.sample(frac=1, random_state=len(cells.name)).to_numpy())])
    rows.iloc[:4, 3], rows.iloc[2:6, 2] = "unseen", np.nan
    for column, values, sign in (("debt", GRID, 1), ("income", GRID, -1), ("late", [False, True], 1)):
        moved = rows.iloc[np.repeat(np.arange(len(rows)), len(values))].assign(**{column: np.tile(values, len(rows))})
        chances = model.predict_proba(moved)[positive].to_numpy().reshape(len(rows), -1)
        assert (sign * np.diff(chances) >= 0).all(), column


def loss(model, rows):
    return log_loss(rows["y"], model.predict_proba(rows))


@pytest.mark.parametrize("direction", [1, -1], ids=["true", "false"])
@pytest.mark.parametrize(
    ("count", "options"),
    [
        (60, {}),
        (400, {}),
        (6000, {}),
        (6000, {"max_size": 300}),
        (6000, {"max_size": 8}),
        (6000, {"max_interaction": 1}),
    ],
)
def test_constraints_hold_for_every_row_and_after_updates(tmp_path, count, options, direction):
    dnb.train(loans(count, 0, direction), "y", positive="bad", **MONOTONE, **options).save(tmp_path / "model.dnb")
    model = dnb.load(tmp_path / "model.dnb")
    for seed, way in ((1, 1), (2, -1), (3, -1)):
        assert_monotone(model)
        model = model.update(loans(2 * count, seed, way))
    assert_monotone(model)
    assert model.inspect()["size"] <= options.get("max_size", np.inf)


def test_constraints_are_about_the_positive_class():
    model = dnb.train(loans(3000), "y", positive="good", decreasing=["debt", "late"], increasing="income")
    assert_monotone(model)
    assert loss(model, test := loans(5000, 1)) < 0.9 * log_loss(test["y"] == "bad", np.full(5000, 0.38))
    rows = loans(3000)
    estimator = dnb.BayesClassifier(decreasing=[0, "late"], increasing="income").fit(rows.drop(columns="y"), rows["y"])
    assert_monotone(estimator.model_)


def test_constraints_hold_where_tables_are_fitted_by_passes(monkeypatch):
    monkeypatch.setattr(sampled_rows, "SCORED_ROWS", 4000)
    assert_monotone(dnb.train(loans(40_000), "y", positive="bad", **MONOTONE))


def test_true_constraints_cost_under_a_hundredth_of_the_loss():
    train, test = loans(20_000), loans(40_000, 1)
    assert loss(dnb.train(train, "y", **MONOTONE), test) < 1.01 * loss(dnb.train(train, "y"), test)


@pytest.mark.parametrize("count", [500, 5000])
def test_false_constraints_leave_a_model_no_worse_than_the_prior(count):
    train, test = loans(count, 0, -1), loans(20_000, 1, -1)
    prior = log_loss(test["y"] == "bad", np.full(len(test), (train["y"] == "bad").mean()))
    assert loss(dnb.train(train, "y", positive="bad", **MONOTONE), test) < 1.01 * prior


def test_constraints_hold_from_night_to_night(tmp_path):
    pipeline = Pipeline(tmp_path, train=MONOTONE | {"structure": "auto"})
    pipeline.data.mkdir()
    for night in range(3):
        loans(2000, night).to_parquet(pipeline.data / f"{night}.parquet")
        assert_ended(pipeline.run(), "published")
        assert_monotone(dnb.load(pipeline.store))


@pytest.mark.parametrize("most", [1, 2])
def test_no_more_columns_interact_than_are_allowed(most):
    """A sum of terms of n columns has no mixed difference of order n + 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    chances = expit(x[:, 0] + 2 * x[:, 0] * x[:, 1] + 3 * x.prod(axis=1))
    rows = pd.DataFrame(x, columns=list("abc")).assign(y=(rng.random(6000) < chances).astype(int))

    def mixed_difference(model, order):
        corners = np.array(list(product([-1.0, 1.0], repeat=order)))
        frame = pd.DataFrame(np.column_stack([corners, np.ones((len(corners), 3 - order))]), columns=list("abc"))
        return logit(model.predict_proba(frame)[1]) @ corners.prod(axis=1)

    model = dnb.train(rows, "y", max_interaction=most)
    assert abs(mixed_difference(model, most + 1)) < 1e-9
    assert abs(mixed_difference(model, most)) > 0.5
    assert abs(mixed_difference(dnb.train(rows, "y"), most + 1)) > 0.5


@pytest.mark.parametrize("signs", [(1, 0, -1), (1, 1, 1), (0, -1, 0)])
def test_a_tables_scores_are_the_nearest_that_are_monotone(signs):
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=8), rng.uniform(1, 5, 8)

    def steps(flat):
        return np.concatenate(
            [sign * np.diff(flat.reshape(2, 2, 2), axis=at).ravel() for at, sign in enumerate(signs) if sign]
        )

    best = minimize(
        lambda flat: weights @ (flat - scores) ** 2, scores, constraints={"type": "ineq", "fun": steps}, tol=1e-12
    )
    found = monotone_scores(scores, weights, np.array(signs))
    assert (steps(found) >= 0).all()
    np.testing.assert_allclose(found, best.x, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"increasing": "region"}, "needs numbers or truth values, and 'region' holds text"),
        ({"increasing": "dept"}, "no column 'dept'.*debt"),
        ({"increasing": "debt", "decreasing": "Debt"}, "both name 'debt'"),
        ({"increasing": "debt", "categorical": "debt"}, "both name 'debt'"),
        ({"increasing": "debt", "structure": "tan"}, "does not apply to the structure"),
        ({"increasing": "debt", "target": "region"}, "needs two classes"),
        ({"max_interaction": 0}, "whole number of 1 or more"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(options, cause):
    with pytest.raises(dnb.DnbError, match=cause):
        dnb.train(loans(200), **{"target": "y"} | options)


def test_an_update_may_not_bring_a_third_class():
    with pytest.raises(dnb.DnbError, match=r"monotone for the classes.*'fraud'"):
        dnb.train(loans(200), "y", **MONOTONE).update(loans(20).assign(y="fraud"))

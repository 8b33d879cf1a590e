"""Contributions, effects and importances, against brute force over the rows and the cells of small models."""

from dataclasses import replace
from itertools import combinations, product
from math import factorial, log

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dnb
from dnb.model.explanations.effects import feature_importances
from dnb.model.explanations.interactions import strongest_pairs
from tests.support import added, assert_close, chain, dated, run, shared

ALL = ["auto", "nb", "tan", "kdb"]


def log_odds(model, frame, plus, minus):
    chances = model.predict_proba(frame)
    return np.log(chances[plus] / chances[minus])


def mixed(classes, rows=3000):
    """Categories with missing cells, a number, a date and a text."""
    table, rng = chain(rows=rows, classes=classes, missing=0.1), np.random.default_rng(1)
    is_second = table["y"].to_numpy() == "c001"
    days = pd.Timestamp("2024") + pd.to_timedelta(
        7 * rng.integers(50, size=rows) + rng.integers(4 + 3 * is_second), "D"
    )
    notes = np.where(rng.random(rows) < 0.2 + 0.4 * is_second, "the parcel is late", "the parcel came")
    return added(table, n=rng.normal(size=rows) + is_second, day=days.date, note=notes).to_pandas()


@pytest.fixture(scope="module", params=product(ALL, [2, 4]), ids=str)
def trained(request):
    structure, classes = request.param
    frame = mixed(classes)
    strange = frame.head(200).set_axis(range(400, 200, -1)).replace({"x0": {"v000": "never seen"}})
    strange.loc[400, ["n", "day", "note"]] = None
    return dnb.train(frame, "y", structure=structure, text="note"), strange


def test_a_row_sums_to_its_log_odds(trained):
    model, frame = trained
    found, (first, *_, last) = model.contributions(frame), model.classes
    assert list(found) == ["day", "n", "note", "x0", "x1", "x2", "x3", "intercept"]
    assert found.index.equals(frame.index)
    assert_close(found.sum(axis=1), model.dependence(frame).log_f_b)
    assert_close(model.contributions(frame, (first, last)).sum(axis=1), log_odds(model, frame, first, last))
    assert_close(list(model.contributions(frame.iloc[5].to_dict()).values()), found.iloc[5])


def test_reasons_are_the_largest_contributions(trained):
    model, frame = trained
    reasons, chances = model.reasons(frame, 12), model.predict_proba(frame)
    for at in frame.index[:15]:
        between = chances.loc[at].sort_values(ascending=False, kind="stable").index[:2].tolist()
        credits = model.contributions(frame.loc[[at]], between).iloc[0].drop(["intercept", "day", "note"])
        found = pd.Series(*(reasons.loc[at].filter(like=end).tolist() for end in ("_log_odds", "_column"))).dropna()
        assert found.is_monotonic_decreasing
        expected, found = credits[credits > 1e-10], found.drop(["day", "note"], errors="ignore")
        assert_close(found.sort_index(), expected.sort_index())


def test_tables_come_back_in_their_kind():
    frame = chain().to_pandas().rename(columns={"x0": "intercept"})
    model = dnb.train(frame, "y", structure="tan")
    assert list(model.contributions(frame)) == ["intercept", "x1", "x2", "x3", "intercept_"]
    for method in model.contributions, model.reasons:
        expected = method(frame)
        pd.testing.assert_frame_equal(method(dd.from_pandas(frame, 2)).compute(), expected, check_dtype=False)
        pd.testing.assert_frame_equal(method(pl.from_pandas(frame)).to_pandas(), expected)
        pd.testing.assert_frame_equal(method(pa.table(frame)).to_pandas(), expected)
        assert list(method(frame[:0])) == list(expected)


def test_naive_bayes_has_its_evidence_less_the_mean():
    frame = chain().to_pandas()
    model = dnb.train(frame, "y", structure="nb", alpha=0, positive="c001")
    found, importances = model.contributions(frame), {one["name"]: one["effect"] for one in model.inspect()["columns"]}
    for name in model.features:
        chances = pd.crosstab(frame[name], frame.y, normalize="columns")
        evidence = frame[name].map(np.log(chances.c001 / chances.c000))
        assert_close(found[name], evidence - evidence.mean())
        assert_close(importances[name], evidence.std(ddof=0))


def test_in_an_additive_model_the_effect_of_a_value_is_its_contribution():
    frame = mixed(3).drop(columns="day")
    model, between = dnb.train(frame, "y", structure="nb", text="note"), ("c002", "c001")
    frame = frame.head(300).replace({"x0": {"v000": "never seen"}})
    effects, found = model.effects(between), model.contributions(frame, between)
    x0, note = (effects[effects.column == name].set_index("value").log_odds for name in ("x0", "note"))
    assert_close(found.x0, x0[frame.x0.fillna("(missing)").replace("never seen", "(unseen)")])
    assert_close(found.note, [note[text.split()].sum() for text in frame.note])
    ranges = effects.query("column == 'n' and kind == 'range'")
    assert_close(found.n, [ranges[(ranges.low <= n) & (n < ranges.high)].log_odds.item() for n in frame.n])
    assert_close(effects.query("column != 'note'").groupby("column").share.sum(), np.ones(5))
    assert_close(model.explain(frame, between).query("column == 'note'").log_odds, found.note)


@pytest.mark.parametrize("structure", ["tan", "kdb", "auto"])
def test_of_counted_terms_an_effect_is_the_mean_contribution_of_the_rows_with_its_value(structure):
    frame = chain(rows=3000).to_pandas()
    fitted = dnb.train(frame, "y", structure=structure).fitted
    model = dnb.Model(replace(fitted, terms=list(filter(fitted.is_counted, fitted.terms))))
    assert model.edges
    found = model.contributions(frame)
    assert_close(found.drop(columns="intercept").mean(), np.zeros(4))
    for name, effects in model.effects().query("kind == 'value'").groupby("column"):
        assert_close(effects.log_odds, found[name].groupby(frame[name]).mean())


def test_two_copies_of_a_column_each_get_half():
    frame = chain(sizes=(3,)).to_pandas()
    alone = dnb.train(frame, "y", structure="nb", alpha=0).contributions(frame).x0
    found = dnb.train(frame := frame.assign(copy=frame.x0), "y", structure="tan", alpha=0).contributions(frame)
    assert_close(found[["x0", "copy"]], np.column_stack([alone / 2] * 2))


@pytest.fixture(scope="module", params=[2, 3])
def boosted(request):
    """The residual terms of a model, and its log-odds in every cell of its three columns, with their shares."""
    rng = np.random.default_rng(0)
    a, b, c = (rng.binomial(size, 0.4, 6000) for size in (5, 4, 3))
    score = (a - 2) * (b - 1.5) * 0.7 + c * (a > 2) + rng.logistic(size=6000)
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "y": np.digitize(score, [0, 2][: request.param - 1])})
    fitted = dnb.train(frame, "y").fitted
    model = dnb.Model(replace(fitted, terms=[term for term in fitted.terms if not fitted.is_counted(term)]))
    assert model.edges
    cells = pd.DataFrame(product(range(6), range(5), range(4)), columns=[*"abc"])
    shares = [np.bincount(column) / 6000 for column in (a, b, c)]
    return model, cells, log_odds(model, cells, 1, 0).to_numpy().reshape(6, 5, 4), shares


def mean_given(table, shares, kept):
    for axis in set(range(table.ndim)) - set(kept):
        table = np.expand_dims(np.tensordot(table, shares[axis], (axis, 0)), axis)
    return table


def test_residual_terms_give_shapley_values_and_partial_dependence(boosted):
    model, cells, table, shares = boosted
    found, effects = model.contributions(cells, (1, 0)), model.effects((1, 0)).query("kind == 'range'")
    for axis, name in enumerate("abc"):
        expected = np.zeros_like(table)
        for known in (some for size in range(3) for some in combinations({0, 1, 2} - {axis}, size)):
            weight = factorial(len(known)) * factorial(2 - len(known)) / 6
            expected += weight * (mean_given(table, shares, [*known, axis]) - mean_given(table, shares, known))
        assert_close(found[name], expected.ravel())
        own = effects[effects.column == name]
        by_value = own.log_odds.to_numpy()[np.searchsorted(own.high, np.arange(table.shape[axis]), "right")]
        assert_close(by_value, (mean_given(table, shares, [axis]) - mean_given(table, shares, [])).ravel())
        if len(model.classes) == 2:
            spread = mean_given(expected**2, shares, []).item() ** 0.5
            assert feature_importances(model.fitted)[axis] == pytest.approx(spread, rel=0.05)


def test_many_rows_get_the_shapley_values_that_each_gets_alone(boosted):
    model, cells, _, _ = boosted
    alone = [list(model.contributions(record).values()) for record in cells.to_dict("records")]
    assert_close(model.contributions(pd.concat([cells] * 60)), np.tile(alone, (60, 1)))


def test_an_interaction_is_what_two_columns_do_beyond_their_effects(boosted):
    model, _, table, shares = boosted
    both, first, second, neither = (mean_given(table, shares, kept)[..., 0] for kept in ([0, 1], [0], [1], []))
    strongest, classes = strongest_pairs(model.fitted, 1)[0], model.fitted.counts.classes.shares
    assert strongest.names == ("a", "b")
    assert strongest.labels[1] == ["≤ 0", "1", "2", "3", "≥ 4"]
    starts = [0, *(int(label.strip("≥ ")[0]) for label in strongest.labels[0][1:])]
    assert_close(strongest.shares, np.add.reduceat(np.outer(*shares[:2]), starts))
    expected = np.add.reduceat((both - first - second + neither) * np.outer(*shares[:2]), starts) / strongest.shares
    found = strongest.log_odds
    assert_close(found[..., 1] * (1 - classes[1]) - found[..., 0] * (1 - classes[0]), expected)


def test_columns_that_act_only_together_are_important():
    cells = {(0, 0): 90, (1, 1): 90, (0, 1): 10, (1, 0): 10}
    rows = [(a, b ^ y, c, y) for (a, b), count in cells.items() for c in "pq" for y in (0, 1) for _ in range(count)]
    fitted = dnb.train(pd.DataFrame(rows, columns=[*"abcy"]), "y", structure="tan", alpha=0).fitted
    assert_close(feature_importances(fitted), [log(9) / 2, log(9) / 2, 0])
    (pair,) = strongest_pairs(fitted, 3)
    assert pair.names == ("a", "b")
    assert_close(pair.log_odds[..., 1], np.array([[-1, 1], [1, -1]]) * log(9))


def test_a_constrained_column_has_a_monotone_effect_and_is_pointed_out(tmp_path):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 4000))
    frame = pd.DataFrame({"a": a, "b": b, "y": a + np.sin(4 * a) + a * b - b + noise > 0})
    (model := dnb.train(frame, "y", increasing="a", decreasing="b", max_interaction=2)).save(tmp_path / "model")
    steps = model.effects().query("kind == 'range'").groupby("column").log_odds
    assert steps.size().min() > 3
    assert steps.get_group("a").is_monotonic_increasing
    assert steps.get_group("b").is_monotonic_decreasing
    shown = run("inspect", tmp_path / "model").stdout
    assert all(text in shown for text in ("never falls as 'a' grows", "never rises as 'b' grows", "2 columns act"))


def test_values_come_in_their_natural_order():
    terms = np.resize(["9 months", "36 months", "120 months"], 200)
    effects = dnb.train(added(dated(), term=terms), "y", structure="nb").effects().query("kind == 'value'")
    assert effects.query("column == 'term'").value.tolist() == ["9 months", "36 months", "120 months"]
    weekdays = effects.query("column == 'day' and feature == 'day.weekday'").value.tolist()
    assert weekdays == [day for day in ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun") if day in weekdays]
    assert len(weekdays) > 2


def test_a_small_capital_gain_speaks_against_a_high_income():
    effects = dnb.train(shared("data/sets/adult.parquet"), "class").effects()
    small = effects.query("column == 'capital-gain' and 500 <= low and high <= 3000")
    assert set(effects["class"]) == {">50K"}
    assert small.log_odds.max() < -2

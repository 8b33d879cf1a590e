"""Residual terms: what they learn, on the driver and with passes, and that they are terms like any other."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import dnb
from tests.learn.shapes import loss, public, smooth
from tests.support import assert_close, assert_same_model, shared

TRAIN, (TEST, LEAST_LOSS) = smooth(0, 20_000)[0], smooth(1, 20_000)


@pytest.fixture(scope="module")
def model():
    return dnb.train(TRAIN, "class")


def test_they_come_near_the_truth_and_are_calibrated(model):
    assert model.fitted.residual.weight > 0.5
    assert loss(model, TEST) < 1.1 * LEAST_LOSS
    assert dnb.evaluate(model, TEST).calibration_error < 0.02


def test_they_are_explained_exactly_and_count_as_dependence(model):
    chances, odds = model.predict_proba(TEST[:20]), model.dependence(TEST[:20])
    lines = model.explain(TEST[:20])
    assert_close(lines.groupby("row").log_odds.sum(), np.log(chances[True] / chances[False]))
    assert_close(lines[lines.kind.isin(["dependence", "reweighting"])].groupby("row").log_odds.sum(), odds.log_df)


def test_their_credits_add_up_and_pass_over_a_useless_column(model):
    chances = model.predict_proba(TEST[:500])
    assert_close(model.contributions(TEST[:500]).sum(axis=1), np.log(chances[True] / chances[False]))
    assert (model.reasons(TEST[:500], 1).reason_1_column == "x5").sum() < 25


def test_a_record_a_file_and_sql_give_the_same_probabilities(tmp_path):
    model, rows = dnb.train(TRAIN[:3000], "class", max_size=1500), TEST[:50].assign(kind=["new", *TEST["kind"][1:50]])
    model.save(tmp_path / "model")
    expected, loaded = model.predict_proba(rows)[True], dnb.load(tmp_path / "model")
    assert model.fitted.residual.lookups
    assert_same_model(loaded, model)
    assert_close([loaded.predict_proba(row)[True] for row in rows.to_dict("records")], expected)
    database = duckdb.connect()
    database.register("input", rows)
    assert_close(database.sql(model.to_sql()).df().iloc[:, -1], expected)


def test_passes_make_use_of_rows_that_the_driver_does_not_hold(monkeypatch, caplog):
    monkeypatch.setattr("dnb.learn.auto.rows.SCORED_ROWS", 20_000)
    monkeypatch.setattr("dnb.learn.auto.rows.COUNTED_ROWS", 20_000)
    caplog.set_level("INFO", "dnb")
    few, many = dnb.train(TRAIN, "class"), dnb.train(smooth(2, 200_000)[0], "class")
    assert "Counting residuals" in caplog.text
    assert loss(many, TEST) - LEAST_LOSS < 0.75 * (loss(few, TEST) - LEAST_LOSS)


def test_an_update_moves_them_toward_the_new_rows(model):
    early = dnb.train(TRAIN[:16_000], "class")
    assert loss(early.update(TRAIN[16_000:]), TEST) < 1.01 * loss(model, TEST)
    flipped = pd.concat([TRAIN, smooth(3, 60_000)[0]]).assign(**{"class": lambda frame: ~frame["class"]})
    assert (early.update(flipped).predict(TEST) != TEST["class"]).mean() > 0.7


def test_an_update_with_new_values_and_a_new_class_keeps_them(model):
    updated = dnb.train(TRAIN.astype({"class": str}), "class").update(TRAIN[:3].assign(kind="00", **{"class": "Maybe"}))
    assert_close(updated.predict_proba(TEST)["True"], model.predict_proba(TEST)[True], 0.25)
    assert updated.classes == ["False", "Maybe", "True"]


@pytest.mark.parametrize("size", [1, 40, 1000, 10_000])
def test_a_model_keeps_to_its_size_through_updates(model, size):
    small = dnb.train(TRAIN, "class", max_size=size)
    assert small.inspect()["size"] <= size >= small.update(TEST).inspect()["size"]
    three = dnb.train(TRAIN[:3000].astype({"class": str}), "class", max_size=size).update(TEST.assign(**{"class": "?"}))
    assert three.inspect()["size"] <= size
    assert loss(small, TEST) < {1: 0.7, 40: 0.7, 1000: 0.55, 10_000: 1.04 * loss(model, TEST)}[size]


@pytest.mark.parametrize(
    ("name", "columns", "lightgbm_turns"),
    [("credit-default", [f"PAY_AMT{month}" for month in (1, 2)], 10 + 4), ("bank-marketing", ["duration"], 51)],
)
def test_an_effect_turns_at_most_twice_as_often_as_lightgbms(name, columns, lightgbm_turns):
    train, turns = public(name)[0], 0
    model = dnb.train(train, "class")
    for column in columns:
        amounts = np.unique(train[column].quantile(np.linspace(0, 1, 400)))
        risk = model.predict_proba(pd.concat([train[:30].assign(**{column: amount}) for amount in amounts])).iloc[:, 1]
        steps = np.diff(np.log(risk / (1 - risk)).to_numpy().reshape(len(amounts), -1).mean(axis=1))
        turns += np.count_nonzero(np.diff(np.sign(steps[np.abs(steps) > 1e-9])))
    assert turns <= 2 * lightgbm_turns


def test_a_sharp_detail_that_the_rows_prove_is_kept():
    rng = np.random.default_rng(0)
    amount = rng.lognormal(size=50_000)
    is_top = amount > np.quantile(amount, 0.998)
    frame = pd.DataFrame({"amount": amount, "class": rng.random(50_000) < np.where(is_top, 0.95, 0.05)})
    claimed = dnb.train(frame, "class").predict_proba(frame)[True]
    assert claimed[is_top].mean() > 0.75
    assert claimed[~is_top].quantile(0.998) < 0.15


def test_pairs_of_words_tell_what_single_words_cannot():
    rng, phrases = np.random.default_rng(0), ["not bad just good", "not good just bad"]
    labels = rng.integers(2, size=600)
    frame = pd.DataFrame(
        {"note": [f"w{rng.integers(300)} {phrases[one]} w{rng.integers(300)}" for one in labels], "class": labels}
    )
    assert loss(dnb.train(frame[:400], "class", text="note"), frame[400:]) < 0.1


def test_fitted_word_weights_match_logistic_regression():
    table = pd.read_parquet(shared("data/sets/airline-tweets.parquet"))
    order = np.random.RandomState(0).permutation(len(table))
    train, test = table.iloc[order[: len(order) * 3 // 4]], table.iloc[order[len(order) * 3 // 4 :]]
    assert loss(dnb.train(train, "class", text="text"), test) < 0.476  # that of TF-IDF words and pairs, on this split


def test_many_small_updates_do_no_harm():
    model = before = dnb.train(TRAIN[:4000], "class", max_size=3000)
    for start in range(4000, 5000, 50):
        model = model.update(TRAIN[start : start + 50])
    assert loss(model, TEST) < 1.002 * loss(before, TEST)

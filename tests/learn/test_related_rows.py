"""Copies, weights and entities that come back must not make `auto` sure of itself, nor fool cross-validation."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.io.frames.memory import MemorySource
from dnb.learn.auto.observations import as_observations
from dnb.learn.inputs import choose_counters
from dnb.learn.related.copies import copies_per_observation
from dnb.learn.related.relations import find_relations
from dnb.options import TrainOptions
from tests.learn.shapes import auc, loss, public, random_shape, repeated, statements
from tests.support import assert_close, assert_same_model, chain


def is_rare(frame):
    return frame["class"] == frame["class"].value_counts().idxmin()


def resampled(frame):
    return pd.concat([frame, frame[is_rare(frame)].sample(6 * is_rare(frame).sum(), replace=True, random_state=0)])


SAME_SHARES = {
    "every row thrice": lambda frame: (repeated(frame, 3), {}),
    "renumbered copies": lambda frame: (repeated(frame, 3).assign(number=range(3 * len(frame))), {}),
    "a key": lambda frame: (statements(frame).drop(columns="statement"), {"key": "customer"}),
    "a key and a time": lambda frame: (statements(frame), {"key": "customer", "time": "statement"}),
}
OTHER_SHARES = {
    "oversampled": lambda frame: (repeated(frame, np.where(is_rare(frame), 14, 1)), {}),
    "resampled": lambda frame: (resampled(frame), {}),
    "weighted": lambda frame: (frame.assign(w=np.where(is_rare(frame), 17, 1)), {"sample_weight": "w"}),
}


@cache
def plain(source):
    train, test = public(source, 8000) if isinstance(source, str) else random_shape(source)
    return train, test, dnb.train(train, "class")


@pytest.mark.parametrize("change", [*SAME_SHARES, *OTHER_SHARES])
@pytest.mark.parametrize("source", [*range(5), "bank-marketing", "credit-default"])
def test_repeating_or_weighting_rows_costs_next_to_nothing(source, change):
    train, test, expected = plain(source)
    rows, options = (SAME_SHARES | OTHER_SHARES)[change](train)
    model = dnb.train(rows, "class", **options)
    assert auc(model, test) > auc(expected, test) - 0.01
    assert change in OTHER_SHARES or loss(model, test) < 1.02 * loss(expected, test)


def test_the_weight_of_a_whole_class_moves_only_the_intercept():
    train, test, expected = plain(0)
    model = dnb.train(
        train.assign(w=np.where(train["class"], 16, 1)), "class", sample_weight="w", feature=list(test)[:-1]
    )
    log_odds = [np.log(chances[1] / chances[0]) for chances in (one.predict_proba(test) for one in (model, expected))]
    assert np.mean(log_odds[0] - log_odds[1]) == pytest.approx(np.log(16), abs=0.1)


def customers(seed, count, months):
    """Six fixed facts decide each one's label. What they spend changes monthly, and says nothing."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.normal(size=(count, 6)), columns=list("abcdef"))
    people["class"] = people["a"] + people["b"] + rng.normal(size=count) > 0
    return statements(people, months).assign(spend=rng.normal(size=count * months))


@pytest.mark.parametrize(
    "options",
    [
        {"key": "customer", "ignore": "statement"},
        {"key": "customer", "time": "statement"},
        {"ignore": "statement"},
        {"ignore": ["statement", "customer"]},
    ],
    ids=["key", "key and time", "a key that is found", "a fixed amount as the key"],
)
def test_customers_who_come_back_count_once_in_training_and_in_cross_validation(options):
    monthly, new = customers(0, 2000, 12), customers(1, 5000, 1)
    model, once = (
        dnb.train(monthly, "class", **options),
        dnb.train(monthly[::12], "class", ignore=["statement", "customer"]),
    )
    assert loss(model, new) < 1.02 * loss(once, new)
    estimate = dnb.cross_validate(monthly, "class", folds=3, **options)["auto"].log_loss
    assert estimate == pytest.approx(loss(model, new), rel=0.12)


def test_cross_validation_keeps_copies_together_and_ignores_the_order_of_rows():
    train, test, model = plain(1)
    forward, backward = (
        dnb.cross_validate(rows, "class", folds=3)["auto"] for rows in (repeated(train, 5), repeated(train, 5)[::-1])
    )
    assert forward.log_loss == pytest.approx(loss(model, test), rel=0.08)
    assert_close(forward.log_loss, backward.log_loss)


@pytest.mark.parametrize("change", ["every row thrice", "a key and a time", "resampled", "weighted"])
def test_the_order_of_rows_does_not_matter(change):
    rows, options = (SAME_SHARES | OTHER_SHARES)[change](plain(2)[0])
    assert_same_model(*(dnb.train(some, "class", **options) for some in (rows, rows.sample(frac=1, random_state=0))))


def categories(seed, rows, columns, values):
    rng = np.random.default_rng(seed)
    codes = rng.integers(values, size=(rows, columns))
    frame = pd.DataFrame(codes).add_prefix("c").astype(str)
    return frame.assign(**{"class": rng.random(rows) < expit(codes[:, 0] - codes[:, 1] / 2 - 1)})


@pytest.mark.parametrize(("columns", "values"), [(6, 5), (8, 3)])
def test_uneven_copies_are_found_among_rows_that_are_also_equal_by_chance(columns, values):
    train, test = categories(0, 6000, columns, values), categories(1, 10_000, columns, values)
    copies = repeated(train, np.random.default_rng(0).integers(1, 9, len(train)))
    assert loss(dnb.train(copies, "class"), test) < 1.03 * loss(dnb.train(train, "class"), test)


def test_rows_that_are_equal_by_chance_are_not_taken_for_copies():
    """Each of 64 cells has a chance of its own, which only its own rows can tell."""
    rng = np.random.default_rng(0)
    codes, chances = rng.integers(4, size=(30_000, 3)), rng.uniform(0.1, 0.9, (4, 4, 4))
    frame = pd.DataFrame(codes).add_prefix("c").assign(**{"class": rng.random(30_000) < chances[tuple(codes.T)]})
    claimed = dnb.train(frame, "class").predict_proba(frame)[True]
    assert np.abs(claimed - chances[tuple(codes.T)]).mean() < 0.03


def test_a_common_row_of_blanks_does_not_outweigh_the_rest():
    train, test, expected = plain(3)
    blanks = pd.DataFrame({"class": np.zeros(len(train) // 2, int)})
    assert loss(dnb.train(pd.concat([train, blanks]), "class"), test) < 1.02 * loss(expected, test)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1e306, 1e306], "finite weight"), ([1e-320, 1e-320], "too small"), ([1e20, 1e-20], "leave class 1 under")],
)
def test_weights_past_what_sums_can_hold_are_refused(weights, message):
    train = plain(0)[0]
    with pytest.raises(dnb.DnbError, match=message):
        dnb.train(train.assign(w=np.array(weights)[train["class"]]), "class", sample_weight="w")


@pytest.mark.parametrize("structure", ["auto", "nb"])
def test_weights_that_are_far_apart_give_finite_probabilities(structure):
    train, test, _ = plain(0)
    weights = 1e40 ** (np.arange(len(train)) % 2.0)
    assert np.isfinite(loss(dnb.train(train.assign(w=weights), "class", structure=structure, sample_weight="w"), test))


@pytest.mark.parametrize(("rows", "columns"), [(900, 4), (5000, 4), (5000, 6), (50_000, 6), (50_000, 8), (300_000, 7)])
def test_columns_that_depend_on_one_another_do_not_look_like_copies(rows, columns):
    source, options = MemorySource(chain(rows, sizes=(3, 4, 2, 5, 3, 4, 3, 2)[:columns])), TrainOptions(target="y")
    assert not find_relations(source, list(choose_counters(source, options)[0]), options, DaskEngine()).has_copies


def test_labels_that_have_not_yet_come_for_the_latest_rows_do_not_spoil_the_check():
    train, test, expected = plain(0)
    day = np.arange(len(train)) % 100
    model = dnb.train(train.assign(day=day, **{"class": train["class"] * (day < 90)}), "class", time="day")
    assert auc(model, test) > auc(expected, test) - 0.01
    assert loss(model, test) < 1.04 * loss(expected, test)


def test_rows_that_share_only_their_entitys_label_each_count():
    def rows(seed):
        entity = np.arange(3000) % 40
        return pd.DataFrame(
            {"k": entity, "x": np.random.default_rng(seed).normal(2 * (entity % 2)), "class": entity % 2}
        )

    auto, naive = (dnb.train(rows(0), "class", key="k", structure=structure) for structure in ("auto", "nb"))
    assert loss(auto, rows(1)) < 1.03 * loss(naive, rows(1))


def test_the_rows_of_a_timetable_are_no_copies_of_one_another():
    train = statements(plain(0)[0][:500], 20).drop(columns="customer")
    train["class"] = np.random.default_rng(0).random(len(train)) < 0.1
    assert "from those before, of" in dnb.cross_validate(train, "class", time="statement", structure="nb")["nb"].split


def test_cross_validation_may_begin_with_a_single_period():
    train = plain(0)[0].assign(day=lambda frame: frame.index % 3)
    assert dnb.cross_validate(train, "class", time="day", folds=2)["auto"].rows == 2 * len(train) // 3


def test_a_resampled_class_is_found_where_every_row_has_neighbours():
    train = categories(0, 800, 6, 4)
    sample = repeated(train, np.where(train["class"], np.random.default_rng(0).integers(2, 9, len(train)), 1))
    contents = sample.groupby(list(sample)).size().reset_index(name="copies")
    factors = copies_per_observation(contents["copies"].to_numpy(float), contents["class"].to_numpy(int), 2, 1.0)
    assert set(factors[contents["class"]]) == {np.inf}
    assert set(factors[~contents["class"]]) == {1}


def test_common_rows_are_sampled_with_all_of_their_labels(monkeypatch):
    monkeypatch.setattr("dnb.learn.auto.rows.COUNTED_ROWS", 1500)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(7, size=(100_000, 4))).add_prefix("c")
    frame["class"] = rng.random(100_000) < np.where(frame["c0"] > 3, 0.03, 0.01)
    samples, real = [], as_observations
    monkeypatch.setattr(
        "dnb.learn.auto.rows.as_observations", lambda one, *rest: samples.append(one) or real(one, *rest)
    )
    dnb.train(frame, "class")
    (sample,) = samples
    assert len(sample) < 2401
    assert set(sample.hashes[sample.outcomes.labels == 1]) <= set(sample.hashes[sample.outcomes.labels == 0])

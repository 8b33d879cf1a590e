import gc
import weakref

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import balanced_accuracy_score

import dnb
from dnb.evaluation.verdict import verdict_of
from tests.support import added, assert_close, proba


def shops(seed, rows=6000):
    rng = np.random.default_rng(seed)
    signal, region = rng.normal(size=rows), rng.choice(["east", "north", "west"], rows)
    label = np.where(region == "north", rng.random(rows) < 0.5, signal > 1)
    others = {"amount": rng.uniform(1, 100, rows), "shop": rng.integers(400, size=rows).astype(str)}
    return pa.table({"signal": signal, "region": region, **others, "y": label})


@pytest.fixture(scope="module")
def model():
    return dnb.train(shops(0), "y")


def test_drift_is_the_share_of_rows_that_would_have_to_change():
    model = dnb.train(pa.table({"x": list("aabb"), "y": [0, 1, 0, 1]}), "y", structure="nb")
    assert dnb.evaluate(model, pa.table({"x": list("aaac"), "y": [0, 1, 0, 1]})).drift == {"x": 0.5}


def test_unseen_values_do_not_pass_for_missing_ones():
    model = dnb.train(pa.table({"x": ["a", "b", None, None], "y": [0, 1, 0, 1]}), "y", structure="nb")
    assert dnb.evaluate(model, pa.table({"x": list("abcd"), "y": [0, 1, 0, 1]})).drift == {"x": 0.5}


def test_drift_shows_in_a_column_that_says_nothing_and_in_one_of_many_values(model):
    table = shops(1)
    alike = dnb.evaluate(model, table)
    assert all(drift < alike.chance_drift[name] < 0.07 for name, drift in alike.drift.items())
    renamed = np.where(np.arange(len(table)) % 2, table["shop"], "new")
    drift = dnb.evaluate(model, added(table, amount=table["amount"].to_numpy() * 100, shop=renamed)).drift
    assert drift["amount"] > 0.95
    assert drift["shop"] == pytest.approx(0.5, abs=0.01)


def test_drift_in_a_column_that_is_mostly_zero_is_beyond_its_own_chance():
    def gains(seed, factor):
        rng = np.random.default_rng(seed + 10)
        return added(shops(seed), gain=rng.lognormal(7, 1, 6000) * (rng.random(6000) < 0.03) * factor)

    found = dnb.evaluate(dnb.train(gains(0, 1), "y"), gains(1, 100))
    assert found.drift["gain"] == pytest.approx(0.03, abs=0.005)
    assert [name for name, drift in found.drift.items() if drift > found.chance_drift[name]] == ["gain"]


def test_uneven_weights_do_not_pass_for_drift():
    trained, later = (added(shops(at), w=np.random.default_rng(at + 10).exponential(size=6000) ** 2) for at in (0, 1))
    found = dnb.evaluate(dnb.train(trained, "y", sample_weight="w"), later, sample_weight="w")
    assert all(drift < found.chance_drift[name] < 0.2 for name, drift in found.drift.items())


@pytest.mark.parametrize(
    ("accuracy", "balanced", "recall", "words"),
    [
        (0.9, 0.6, 0.3, "this model is right more often, and naive Bayes finds more"),
        (0.7, 0.8, 0.7, "naive Bayes is right more often, and this model finds more"),
        (0.9, 0.7, 0.0, "only naive Bayes finds any of the rarest class"),
    ],
)
def test_the_verdict_says_which_model_is_better_at_what(model, accuracy, balanced, recall, words):
    figures = dnb.evaluate(model, shops(1, 200)).dependence | {"nb_accuracy": 0.8, "nb_balanced_accuracy": 0.7}
    rarest = {"class": True, "nb_recall": 0.5, "recall": recall}
    assert words in verdict_of(figures | {"accuracy": accuracy, "balanced_accuracy": balanced, "rarest": rarest})


def test_what_is_kept_for_a_model_goes_with_it():
    model = dnb.train(shops(0), "y", structure="tan")
    assert dnb.evaluate(model, shops(1, 200)) == dnb.evaluate(model, shops(1, 200))
    model.inspect()
    fitted = weakref.ref(model.fitted)
    del model
    gc.collect()
    assert fitted() is None


def test_drift_is_undefined_where_the_model_keeps_no_ranges():
    assert dnb.evaluate(dnb.train(shops(0), "y", structure="nb"), shops(1)).drift["amount"] is None


def test_the_weakest_spot_is_where_the_labels_are_noise(model):
    table = added(shops(1), w=np.random.default_rng(0).uniform(1, 3, 6000))
    spot = dnb.evaluate(model, table, sample_weight="w").weak_spots[0]
    assert (spot["column"], spot["value"]) == ("region", "north")
    own, weights, truth = np.array(table["region"]) == "north", np.array(table["w"]), np.array(table["y"], int)
    given = proba(model, table)[np.arange(len(table)), truth][own]
    expected = [np.average(one, weights=weights[own]) for one in (-np.log(given), given > 0.5)]
    assert_close([spot["log_loss"], spot["accuracy"], spot["share"]], [*expected, weights[own].sum() / weights.sum()])


@pytest.fixture(scope="module")
def copies():
    """A weak sign of a rare class, in ten copies that naive Bayes takes for ten signs."""
    rng = np.random.default_rng(0)
    label = rng.random(8000) < 0.03
    sign = rng.random(8000) < np.where(label, 0.7, 0.2)
    return pa.table({**{f"x{at}": sign for at in range(10)}, "y": label})


def test_a_model_that_finds_none_of_the_rare_class_is_not_called_better(copies):
    analysis = dnb.evaluate(dnb.train(copies, "y"), copies).dependence
    found = np.array(copies["x0"])[np.array(copies["y"])].mean()
    assert analysis["rarest"] == {"class": True, "nb_recall": pytest.approx(found), "recall": 0}
    assert_close(analysis["nb_balanced_accuracy"], balanced_accuracy_score(copies["y"], copies["x0"]))
    assert "better" not in analysis["verdict"]
    assert f"naive Bayes finds {found:.0%} and this model 0%" in analysis["verdict"]


def test_both_models_decide_by_the_threshold(copies):
    result = dnb.evaluate(dnb.train(copies, "y"), copies, threshold=0.05)
    assert (result.dependence["agreement"], result.dependence["accuracy"]) == (1, pytest.approx(result.accuracy))
    assert result.dependence["verdict"].startswith("For decisions, but not for probabilities.")

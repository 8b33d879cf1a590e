import numpy as np
import pytest
from sklearn import metrics

import dnb
from tests.support import added, assert_close, chain, proba, write_split


@pytest.fixture(
    scope="module",
    params=[(2, 4, False), (2, 4, True), (2, 14, False), (4, 4, False), (4, 14, True)],
    ids=["two classes", "two, weighted", "two, many scores", "four classes", "four, weighted, many scores"],
)
def case(request, tmp_path_factory):
    """An evaluation of held-out rows, with their labels as indices, their probabilities and their weights."""
    classes, columns, weighted = request.param
    sizes, rows = (3, 4, 5, 6, 7, 8, 9)[:columns] * (columns // 7 or 1), 40_000
    model = dnb.train(chain(3000, sizes, classes), "y", structure="nb")
    weights = np.random.default_rng(0).uniform(0.1, 3, rows) if weighted else np.ones(rows)
    table = added(chain(rows, sizes, classes, missing=0.05, seed=1), w=weights).sort_by("y")
    data = write_split(tmp_path_factory.mktemp("test"), table, [0, *range(100, rows, 3500)])
    result = dnb.evaluate(model, data, sample_weight="w" if weighted else None)
    truth = np.searchsorted(model.classes, table["y"].to_pylist())
    return result, truth, proba(model, table), table["w"].to_numpy(), model


def assert_scikit_learn(result, truth, chances, weights):
    weighted, guess, two = {"sample_weight": weights}, chances.argmax(axis=1), chances.shape[1] == 2
    assert_close(result["accuracy"], metrics.accuracy_score(truth, guess, **weighted))
    assert_close(result["balanced_accuracy"], metrics.balanced_accuracy_score(truth, guess, **weighted))
    assert_close(result["log_loss"], metrics.log_loss(truth, chances, **weighted))
    ranked = [1] if two else range(chances.shape[1])
    briers = [metrics.brier_score_loss(truth == label, chances[:, label], **weighted) for label in ranked]
    assert_close(result["brier"], sum(briers))
    assert_close(result["confusion"], metrics.confusion_matrix(truth, guess, **weighted), 1e-6)
    precision, recall, _, _ = metrics.precision_recall_fscore_support(truth, guess, zero_division=np.nan, **weighted)
    assert [one["recall"] for one in result["per_class"]] == pytest.approx(recall)
    assert [one["precision"] for one in result["per_class"]] == [
        None if np.isnan(value) else pytest.approx(value) for value in precision
    ]
    for name, metric in ("auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score):
        exact = np.mean([metric(truth == label, chances[:, label], **weighted) for label in ranked])
        assert abs(result[name] - exact) <= result[f"{name}_error"] + 1e-9
        assert result[f"{name}_error"] < 0.005


def test_metrics_equal_scikit_learn_within_the_stated_bounds(case):
    result, truth, chances, weights, _ = case
    assert result.rows == len(truth)
    assert_scikit_learn(result, truth, chances, weights)


def test_the_baseline_gives_every_row_the_training_shares(case):
    result, truth, _, weights, model = case
    shares = np.array(model.inspect()["class_counts"]) / 3000
    assert_scikit_learn(result.baseline, truth, np.tile(shares, (len(truth), 1)), weights)
    assert [step["lift"] for step in result.baseline["lift"]] == pytest.approx([1] * len(result.lift))


def test_calibration_bins(case):
    result, truth, chances, weights, _ = case
    watched = np.ones_like(truth) if chances.shape[1] == 2 else chances.argmax(axis=1)
    claimed = chances[np.arange(len(truth)), watched]
    assert sum(one["weight"] for one in result.calibration) == pytest.approx(weights.sum())
    for one in result.calibration:
        inside = (one["from"] <= claimed) & ((claimed < one["to"]) | (one["to"] == 1))
        expected = [
            pytest.approx(np.average(values[inside], weights=weights[inside])) if inside.any() else None
            for values in (claimed, watched == truth)
        ]
        assert [one["predicted"], one["observed"]] == expected


def test_lift_is_the_hit_rate_at_the_top_over_that_of_all_rows():
    table = {"x": ["hot"] * 10 + ["cold"] * 90, "y": [1] * 8 + [0] * 2 + [1] * 12 + [0] * 78}
    lift = {step["top"]: step["lift"] for step in dnb.evaluate(dnb.train(table, "y", structure="nb"), table).lift}
    assert [lift[0.05], lift[0.1], lift[0.4], lift[1]] == pytest.approx([4, 4, (8 + 4) / 40 / 0.2, 1])


@pytest.mark.parametrize(("positive", "expected"), [(None, "c001"), ("c000", "c000")])
def test_the_positive_class_is_the_one_named_or_the_rarer(positive, expected):
    table = chain()
    model = dnb.train(table, "y", structure="nb", positive=positive)
    result, hits = dnb.evaluate(model, table), [label == expected for label in table["y"].to_pylist()]
    assert result.positive == expected
    assert_close(result.average_precision, metrics.average_precision_score(hits, model.predict_proba(table)[expected]))


def test_missing_and_unknown_labels_and_unseen_values_are_reported():
    model = dnb.train({"x": list("ppq"), "y": list("aab")}, "y", structure="nb")
    result = dnb.evaluate(model, {"x": ["p", "q", "p", "p", "new"], "y": ["a", "b", None, "other", "a"]})
    assert (result.rows, result.unlabelled_rows, result.unknown_label_rows) == (4, 1, 1)
    assert (result.accuracy, result.unseen) == (0.75, {"x": 1})


def test_rows_of_one_class_have_no_auc_and_a_sure_mistake_has_a_finite_loss():
    model = dnb.train({"x": list("ppq"), "y": list("aab")}, "y", structure="nb", alpha=0)
    result = dnb.evaluate(model, {"x": ["p", "q"], "y": ["a", "a"]})
    assert (result.accuracy, result.auc) == (0.5, None)
    assert result.log_loss == pytest.approx(-np.log(1e-15) / 2)


@pytest.mark.parametrize("labels", [[None, None], ["x", "z"], [0, 1]], ids=str)
def test_rows_with_none_of_the_classes_are_refused(labels):
    model = dnb.train({"x": list("ppq"), "y": list("aab")}, "y", structure="nb")
    with pytest.raises(dnb.DnbError, match="'y'"):
        dnb.evaluate(model, {"x": ["p", "q"], "y": labels})

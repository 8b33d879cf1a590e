import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import metrics

import dnb
from dnb.cli import evaluations, terminal
from tests.support import added, assert_close, chain, proba

SIZES = (3, 4, 5, 6, 7)


def figures(truth, chances, weights):
    weighted, guess, two = {"sample_weight": weights}, chances.argmax(axis=1), chances.shape[1] == 2
    ranked = [(truth == label, chances[:, label]) for label in ([1] if two else range(chances.shape[1]))]
    return {
        "accuracy": np.average(truth == guess, weights=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess, **weighted),
        "log_loss": np.average(-np.log(chances[np.arange(len(truth)), truth]), weights=weights),
        "brier": np.average(((np.eye(chances.shape[1])[truth] - chances) ** 2).sum(axis=1), weights=weights)
        / (1 + two),
        "auc": np.mean([metrics.roc_auc_score(*one, **weighted) for one in ranked]),
        "average_precision": np.mean([metrics.average_precision_score(*one, **weighted) for one in ranked]),
    }


@pytest.mark.parametrize(("classes", "weighted"), [(2, False), (2, True), (3, True)])
def test_intervals_are_as_wide_as_a_bootstraps(classes, weighted):
    rng, rows = np.random.default_rng(0), 2000
    model, table = dnb.train(chain(3000, SIZES, classes), "y", structure="nb"), chain(rows, SIZES, classes, seed=1)
    truth, chances = np.searchsorted(model.classes, table["y"].to_pylist()), proba(model, table)
    # The heavy rows are the surprising ones, which one effective sample size for all rows would miss.
    weights = 1 + 9.0 * weighted * (chances[np.arange(rows), truth] < 0.2)
    result = dnb.evaluate(model, added(table, w=weights), sample_weight="w" if weighted else None)
    resampled = [figures(truth[some], chances[some], weights[some]) for some in rng.integers(rows, size=(150, rows))]
    for name in resampled[0]:
        low, high = result.intervals[name]
        is_cautious = classes > 2 and name in ("auc", "average_precision")
        assert low < result[name] < high
        assert 0.85 < (high - low) / (3.92 * np.std([one[name] for one in resampled])) < 1.15 + 0.25 * is_cautious


def test_accuracy_has_wilsons_interval_whatever_the_scale_of_the_weights():
    table = pa.table({"x": list("ppppqqqq"), "y": list("aaabbbbb"), "w": [1e6] * 8})
    model = dnb.train(table.drop_columns("w"), "y", structure="nb")
    for rows, right in (table, 7), (table[4:], 4):
        expected = stats.binomtest(right, len(rows)).proportion_ci(method="wilson")
        assert_close(dnb.evaluate(model, rows, sample_weight="w").intervals["accuracy"], expected, 1e-6)
    assert dnb.evaluate(model, table[:1]).intervals == {}


def test_an_evaluation_stored_without_intervals_can_still_be_shown(capsys):
    result = dnb.evaluate(dnb.train(chain(), "y", structure="tan"), chain())
    terminal.show(*evaluations.evaluation({key: result[key] for key in result.keys() - {"intervals", "ks"}}))
    assert f"log loss {result.log_loss:.4f} {result.baseline['log_loss']:.4f} Brier" in " ".join(
        capsys.readouterr().out.split()
    )


def test_ks_equals_scipys_and_is_for_two_classes():
    model, table = dnb.train(chain(3000, SIZES), "y", structure="nb"), chain(2000, SIZES, seed=1)
    chances, is_hit = proba(model, table)[:, 1], np.array(table["y"]) == "c001"
    result = dnb.evaluate(model, table)
    assert_close(result.ks, stats.ks_2samp(chances[is_hit], chances[~is_hit]).statistic)
    assert result.intervals["ks"][0] < result.ks < result.intervals["ks"][1] < result.ks + 0.05
    assert dnb.evaluate(dnb.train(chain(classes=3), "y", structure="nb"), chain(classes=3)).ks is None


def test_each_recalls_threshold_just_reaches_it():
    model, table = dnb.train(chain(3000, SIZES), "y", structure="nb"), chain(2000, SIZES, seed=1)
    chances, is_hit = proba(model, table)[:, 1], np.array(table["y"]) == "c001"
    lines = dnb.evaluate(model, table).by_recall
    assert len(lines) == 11
    for line in lines:
        flagged = chances >= line["threshold"]
        expected = flagged.mean(), is_hit[flagged].mean(), flagged[is_hit].mean()
        assert_close([line["flagged"], line["precision"], line["recall"]], expected)
        highest = np.quantile(chances[is_hit], 1 - line["wanted"], method="lower")
        assert line["recall"] >= line["wanted"]
        assert flagged.sum() <= 1.01 * (chances >= highest).sum()


@pytest.mark.parametrize("tiny", [[0], [0, 1]], ids=["one class", "both"])
def test_weights_too_small_to_square_keep_the_rankings_and_give_no_intervals(tiny):
    rng = np.random.default_rng(0)
    level, weights = rng.integers(5, size=500), rng.uniform(1, 2, 500)
    label = (level + rng.normal(size=500) > 2).astype(int)
    table = pa.table({"level": level, "y": label})
    model = dnb.train(table, "y", structure="nb")
    found = dnb.evaluate(model, added(table, w=weights * np.where(np.isin(label, tiny), 1e-200, 1)), sample_weight="w")
    assert_close(found.auc, metrics.roc_auc_score(label, proba(model, table)[:, 1], sample_weight=weights))
    assert found.intervals == {}

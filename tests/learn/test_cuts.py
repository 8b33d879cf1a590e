import json

import numpy as np
import pyarrow as pa
import pytest

import dnb
from tests.support import column_of


def fit(values, labels):
    table = pa.table({"x": values, "y": labels})
    model = dnb.train(table, "y", structure="nb")
    return model, column_of(model, "x")["cuts"], np.mean(model.predict(table).to_numpy() == labels)


def test_cuts_fall_where_the_class_changes():
    values = np.random.default_rng(0).uniform(-50, 50, 30_000)
    _, cuts, _ = fit(values, np.digitize(values, [-20, 7.5]))
    assert np.unique(np.round(cuts, 0)).tolist() in ([-20, 7], [-20, 8], [-20, 7, 8])
    assert min(abs(cut - 7.5) for cut in cuts) < 0.1


def test_noise_is_not_cut():
    rng = np.random.default_rng(0)
    assert fit(rng.normal(size=5000), rng.integers(2, size=5000))[1] == []


def test_there_are_at_most_64_bins():
    values = np.repeat(np.arange(100), 500)
    assert len(fit(values, values)[1]) == 63


def test_a_tight_cluster_is_cut_despite_wild_outliers():
    rng = np.random.default_rng(0)
    wild = rng.choice([-1, 1], 8000) * 10 ** rng.uniform(-200, 200, 8000)
    values = np.concatenate([40.7 + rng.normal(0, 1e-4, 20_000), wild])
    _, cuts, accuracy = fit(values, values > 40.70005)
    assert min(abs(cut - 40.70005) for cut in cuts) < 1e-6
    assert accuracy > 0.999


@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, 0.0, np.inf],
        [-np.inf, np.inf],
        [1.0, np.nextafter(1, 2), np.nextafter(np.nextafter(1, 2), 2)],
        [-5e-324, 0.0, 5e-324],
        [-np.inf, -1.7976931348623157e308, 1.7976931348623157e308, np.inf],
    ],
)
def test_extreme_neighbours_are_kept_apart(values):
    assert fit(np.repeat(values, 20), np.repeat(np.arange(len(values)), 20))[2] == 1


def test_infinities_leave_the_cuts_valid_json():
    _, cuts, _ = fit(np.repeat([-np.inf, 0, np.inf], 20), np.repeat([0, 1, 2], 20))
    assert len(json.loads(json.dumps(cuts, allow_nan=False))) == 2


def test_values_beyond_those_of_training_take_the_outer_bins():
    values = np.arange(100.0)
    model, _, _ = fit(values, values >= 50)
    assert model.predict({"x": [-np.inf, -1e9, 1e9, np.inf]}).to_pylist() == [False, False, True, True]

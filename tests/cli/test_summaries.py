import json

import numpy as np
import pytest

from tests.support import run, write

ROW = np.arange(400)
# A quarter of the rows are "yes". `strong` finds half of those and nothing else, and `weak` says little.
TABLE = {"strong": ROW % 8 == 0, "weak": (ROW % 4 == 0) ^ (ROW % 5 < 2), "y": np.where(ROW % 4 == 0, "yes", "no")}


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "data.parquet", TABLE)
    return run("train", "data.parquet", "--target", "y", "--structure", "nb", "--out", "model").stdout


def summary_of(output):
    return output.partition("\n\n")[0].splitlines()


def test_train_leads_with_what_the_model_does(trained):
    assert summary_of(trained) == [
        "The model predicts 'y' from 2 columns. It was trained on 400 rows.",
        "It relies most on 'strong', then 'weak'.",
    ]


def test_evaluate_leads_with_a_verdict(trained):
    gain, *rest = summary_of(run("evaluate", "model", "data.parquet").stdout)
    assert "less log loss than the baseline" in gain
    assert rest == [
        "It is right on 87.5% of rows, and the baseline on 75.0%.",
        "It finds 50% of the rows of class 'yes'.",
        "That class is 4.0 times as common in the tenth of the rows that it ranks highest.",
    ]


@pytest.mark.parametrize("structures", [("nb", "tan"), ("tan", "nb")])
def test_cross_validation_leads_with_the_best_structure(structures, tmp_path):
    a, b = np.random.default_rng(0).integers(2, size=(2, 400))
    data = write(tmp_path / "xor.parquet", {"a": a.astype(str), "b": b.astype(str), "y": a ^ b})
    command = ["evaluate", data, "--target", "y", *(f"--structure={one}" for one in structures)]
    best, _, right, *_ = summary_of(run(*command).stdout)
    assert best == "Of these structures, tan gives the best probabilities."
    assert f"right on {json.loads(run(*command, '--json').stdout)['tan']['accuracy']:.1%}" in right

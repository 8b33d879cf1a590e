import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import precision_score, recall_score

import dnb
from tests.support import added, assert_close, assert_refused, chain, invoke, proba, run, write

TABLE = chain(rows=900, missing=0.1)


def test_a_threshold_is_kept_in_the_model_and_can_be_replaced_when_scoring(tmp_path):
    data, model = write(tmp_path / "a.parquet", TABLE), tmp_path / "m"
    run("train", data, "--target", "y", "--structure", "nb", "--threshold", 0.2, "--out", model)
    chance = proba(dnb.load(model), TABLE)[:, 1]
    for name, option, flagged in (
        ("own", [], chance >= 0.2),
        ("other", ["--threshold", 0.6], chance >= 0.6),
        ("costs", ["--cost", "c001", "c000", 9], chance > 0.1),
    ):
        run("score", model, data, "--out", tmp_path / name, *option)
        assert (pq.read_table(tmp_path / name)["prediction"].to_numpy() == "c001").tolist() == flagged.tolist()
        recall = json.loads(run("evaluate", model, data, "--json", *option).stdout)["per_class"][1]["recall"]
        assert_close(recall, recall_score(TABLE["y"].to_numpy() == "c001", flagged))
    assert_refused(invoke("score", model, data, "--out", tmp_path / "x", "--threshold", 20), "from 0 to 1")
    assert_refused(invoke("evaluate", model, data, "--cost", "c1", "c000", 2), "'c1'", "not a class")


def test_costs_pick_the_class_of_least_expected_cost():
    table, costs = chain(classes=3), np.array([[0, 1, 2], [4, 0, 1], [9, 3, 0]])
    model = dnb.train(table, "y", structure="tan", costs=costs)
    assert model.predict(table).to_pylist() == [
        model.classes[at] for at in (proba(model, table) @ costs).argmin(axis=1)
    ]


def test_precision_and_recall_by_threshold():
    model, actual = dnb.train(TABLE, "y", structure="tan"), TABLE["y"].to_numpy() == "c001"
    lines = [line for line in dnb.evaluate(model, TABLE).by_threshold if line["flagged"]]
    assert len(lines) > 8
    for line in lines:
        flagged = proba(model, TABLE)[:, 1] >= line["threshold"]
        assert_close(
            [line["precision"], line["recall"]], [precision_score(actual, flagged), recall_score(actual, flagged)]
        )


@pytest.mark.parametrize("structure", ["auto", "kdb"])
def test_one_record_gets_what_it_gets_in_a_table(structure):
    number = np.random.default_rng(0).normal(size=900) + (TABLE["y"].to_numpy() == "c001")
    frame = added(TABLE, n=number, flag=number > 1, shop=np.arange(900) % 7).to_pandas()
    model = dnb.train(frame, "y", structure=structure, categorical="shop", threshold=0.3)
    odd = [
        {},
        {"x0": "new", "shop": 99},
        {"n": None, "x1": float("nan")},
        {"n": 2, "shop": 3.0},
        {"n": np.float32("nan"), "unused": [1, "a"]},
    ]
    for record in (row | change for row in frame.head(8).to_dict("records") for change in odd):
        table = pd.DataFrame([record])
        assert_close(list(model.predict_proba(record).values()), model.predict_proba(table).iloc[0], 1e-12)
        assert model.predict(record) == model.predict(table).iloc[0]
    with pytest.raises(dnb.DnbError, match="no column 'n'"):
        model.predict({name: value for name, value in record.items() if name != "n"})


def test_a_record_with_no_text_gets_the_evidence_of_its_other_columns():
    table = {"sky": ["sun", "sun", "rain"], "note": ["fine day", "so fine", "wet"], "y": [1, 1, 0]}
    model = dnb.train(table, "y", structure="nb", text="note")
    walk, stay = 2 / 3 * 3 / 4, 1 / 3 * 1 / 3
    assert model.predict_proba({"sky": "sun", "note": None})[1] == pytest.approx(walk / (walk + stay))

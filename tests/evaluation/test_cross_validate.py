import json
import logging

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import dnb
from dnb.dataset.batch import Batch, FileRows
from dnb.evaluation.splits import Split
from tests.support import added, assert_close, assert_refused, chain, invoke, proba, run, write

TABLE = chain(rows=900, classes=3, missing=0.05)


def pooled_loss(table, splits, **options):
    chances = [proba(dnb.train(table.filter(train), "y", **options), table.filter(test)) for train, test in splits]
    labels = [label for _, test in splits for label in table.filter(test)["y"].to_pylist()]
    return log_loss(labels, np.concatenate(chances))


def test_it_equals_training_on_each_fold_apart_in_fewer_passes(caplog):
    caplog.set_level(logging.INFO, "dnb")
    results = dnb.cross_validate(TABLE, "y", folds=3, structure=["nb", "tan", "kdb"], k=1)
    passes = [message.split(":")[0] for message in caplog.messages]
    assert [passes.count(title) for title in ("Counting values", "Counting pairs", "Evaluating")] == [1, 3, 1]
    fold = Split.by_hash(3, None, None).part_of(Batch({}, [FileRows("", 0, len(TABLE))]))
    for structure, options in {"nb": {}, "tan": {}, "kdb": {"k": 1}}.items():
        expected = pooled_loss(TABLE, [(fold != one, fold == one) for one in range(3)], structure=structure, **options)
        assert_close(results[structure].log_loss, expected)
        assert (results[structure].rows, results[structure].baseline["auc"]) == (900, 0.5)


def test_with_a_time_each_period_is_predicted_from_those_before():
    day = np.random.default_rng(0).permutation(900) % 3
    table = added(TABLE, day=pa.array([f"2024-01-{9 + one:02}" for one in day]))
    result = dnb.cross_validate(table, "y", folds=2, structure="nb", time="day")["nb"]
    assert_close(result.log_loss, pooled_loss(TABLE, [(day < one, day == one) for one in (1, 2)], structure="nb"))
    assert result.rows == 600
    assert "2 periods of 'day'" in result.split


def test_with_a_key_no_entity_is_on_both_sides():
    customer = np.arange(2000) % 200
    table = pa.table({"customer": customer, "phone": customer.astype(str), "y": customer % 7 < 3})
    for options in {"key": "customer"}, {"ignore": "customer"}:
        by_key = dnb.cross_validate(table, "y", structure="nb", **options)["nb"]
        assert by_key.unseen == {"phone": 2000}
        assert_close(by_key.log_loss, by_key.baseline["log_loss"])


def test_a_class_of_one_row_is_evaluated_as_missed():
    table = added(TABLE, y=pa.array(["a lone one", *TABLE["y"].to_pylist()[1:]]))
    result = dnb.cross_validate(table, "y", folds=2)["auto"]
    assert (result.rows, result.per_class[0]["class"], result.per_class[0]["recall"]) == (900, "a lone one", 0)
    assert result.accuracy > result.baseline["accuracy"] + 0.1


def test_the_command_takes_a_models_options_and_names_its_split(tmp_path):
    data = write(tmp_path / "a.parquet", TABLE)
    run("train", data, "--target", "y", "--structure", "nb", "--alpha", 7, "--ignore", "x0", "--out", tmp_path / "m")
    printed = json.loads(run("evaluate", tmp_path / "m", data, "--folds", 4, "--json").stdout)
    expected = dnb.cross_validate(data, "y", folds=4, structure="nb", alpha=7, ignore="x0")
    assert printed["nb"]["log_loss"] == expected["nb"].log_loss
    assert "own training data" in run("evaluate", tmp_path / "m", data).stdout
    assert "own training data" not in run("evaluate", tmp_path / "m", write(tmp_path / "b.parquet", TABLE[:99])).stdout
    compared = run("evaluate", tmp_path / "m", data, "--structure", "auto", "--structure", "tan").stdout
    assert "5 folds, split at random" in compared
    assert ["metric", "auto", "tan", "majority", "baseline"] in [line.split() for line in compared.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [([], "DATA and --target"), (["--target", "y", "--folds", 1], "from 2 to"), (["--target", "y", "--k", 1], "--k")],
)
def test_mistakes(tmp_path, arguments, phrase):
    assert_refused(invoke("evaluate", write(tmp_path / "a.parquet", TABLE), *arguments), phrase)

"""Each mistake gets one message with its cause and its fix, a non-zero exit, and no output."""

import numpy as np
import pyarrow as pa
import pytest

import dnb
from tests.support import added, assert_refused, chain, invoke, snapshot, write, write_damaged

TRAIN = "train --structure tan --out new/model --target"
MISTAKES = {
    "wrong path": (f"{TRAIN} churned dta", "dta", "Check the path"),
    "glob without a match": (f"{TRAIN} churned data/*.pq", "no data files", "Give a file"),
    "unknown protocol": (f"{TRAIN} churned s4://bucket/data", "s4://", "such as s3://"),
    "unknown target": (f"{TRAIN} churn data", "'churn'", "Did you mean 'churned'?"),
    "unknown feature": (f"{TRAIN} churned data --feature xx1", "'xx1'", "Did you mean 'x1'?"),
    "no rows": (f"{TRAIN} churned empty", "no rows", "Check the path"),
    "no labels": (f"{TRAIN} blank odd", "No row", "--target"),
    "one class": (f"{TRAIN} constant odd", "only one class", "two or more"),
    "continuous label": (f"{TRAIN} price odd", "looks continuous", "group the values"),
    "not parquet": (f"{TRAIN} churned table.xls", "table.xls", "Excel 97"),
    "truncated file": (f"{TRAIN} churned truncated", "truncated", "corrupt", "Replace it"),
    "zero-byte file": (f"{TRAIN} churned nothing", "nothing", "empty"),
    "damaged page": (f"{TRAIN} churned damaged", "bad.parquet", "corrupt", "Replace it"),
    "option of another structure": (f"{TRAIN} churned data --k 2", "--k does not apply", "kdb"),
    "model over a table": ("train data --structure nb --target churned --out table.csv", "not a dnb model", "another"),
    "model over a folder": ("train data --structure nb --target churned --out data", "is a folder", "one file"),
    "model under a file": ("train data --structure nb --target churned --out table.csv/m", "table.csv/m", "Check"),
    "no model": ("inspect modle", "modle", "Check the path"),
    "corrupt model": ("score cut-model data --out new/scores", "cut-model", "corrupt", "retrain"),
    "model and data swapped": ("evaluate data/part.parquet model", "not a dnb model", "dnb train"),
    "score without a column": ("score model renamed --out new/scores", "'x0'", "Did you mean 'xx0'?"),
    "score no rows": ("score model empty --out new/scores", "no rows"),
    "score a damaged page": ("score model damaged --out new/scores", "bad.parquet", "corrupt"),
    "score under a file": ("score model data --out table.csv/scores", "table.csv/scores", "Check"),
    "unknown kept column": ("score model data --out new/scores --keep churn", "--keep", "Did you mean 'churned'?"),
    "evaluate without labels": ("evaluate model unlabelled", "'churned'", "target"),
    "evaluate a damaged page": ("evaluate model damaged --json", "bad.parquet", "corrupt"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("mistakes"), chain().rename_columns({"y": "churned"})
    sound = write(folder / "data" / "part.parquet", table)
    write(folder / "empty", table.slice(0, 0))
    write(folder / "renamed", table.rename_columns({"x0": "xx0"}))
    write(folder / "unlabelled", table.drop_columns("churned"))
    write(folder / "odd", added(table, blank=pa.nulls(600, "str"), constant=["a"] * 600, price=np.arange(600) / 7))
    write(folder / "damaged" / "all-good.parquet", table)
    write_damaged(folder / "damaged" / "bad.parquet", table)
    (folder / "truncated").write_bytes(sound.read_bytes()[:-20])
    (folder / "nothing").touch()
    (folder / "table.csv").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1"))
    (folder / "table.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1"))
    dnb.train(table, "churned", structure="tan").save(folder / "model")
    (folder / "cut-model").write_bytes((folder / "model").read_bytes()[:-200])
    return folder


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_message_and_changes_nothing(mistake, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (command, *phrases), before = MISTAKES[mistake], snapshot(folder)
    assert_refused(invoke(*command.split()), *phrases)
    assert snapshot(folder) == before

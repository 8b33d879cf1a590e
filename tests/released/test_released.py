"""Files that a release wrote, beside what that release made of them. `write.py` says how."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dnb
from tests.released.write import rows
from tests.support import assert_close, run, snapshot, write


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("dnb-0.1.0.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dnb.cli.operations._prefect_may_have_a_server", lambda: False)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("name", ["nb", "tan", "kdb", "auto"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_model_opens_whole(name, saved_again, released):
    if saved_again:
        dnb.load(f"{name}.dnb").save(f"{name}.dnb")
    model, expected = dnb.load(f"{name}.dnb"), released[name]
    assert model.version == model.inspect()["model_version"] == expected["version"]
    assert model.predict("rows.parquet").to_pylist() == expected["prediction"]
    assert_close(model.predict_proba("rows.parquet")["yes"], expected["yes"], 1e-12)
    assert_close(model.dependence("rows.parquet")["log_df"], expected["log_df"], 1e-12)
    updated = model.update("rows.parquet")
    assert_close(updated.predict_proba("rows.parquet")["yes"], expected["yes_after_update"], 1e-12)
    assert updated.version != model.version


def test_the_version_in_old_scores_finds_its_model(released):
    for partition in Path("scores").iterdir():
        scores = pd.read_parquet(partition)
        (version,) = set(scores["model_version"])
        model = dnb.load(f"store@{version}")
        assert model.version == version
        assert_close(model.predict_proba(Path("days", partition.name))["yes"], scores["proba_yes"], 1e-12)


def test_a_store_goes_on(released):
    versions = snapshot(Path("store/models/versions"))
    write(Path("days/date=2024-01-07/rows.parquet"), rows(200, 7).select(["kind", "till", "amount", "y"]))
    said = run("run", "dnb.toml").stdout
    assert re.search(r"Version 3: published.* version 2's", said)
    assert versions.items() <= snapshot(Path("store/models/versions")).items()
    run("rollback", "store")
    assert dnb.load("store").version == released["store@2"]["version"]
    assert_close(dnb.load("store@1").predict_proba("rows.parquet")["yes"], released["store@1"]["yes"], 1e-12)


def test_its_scores_stay_when_their_files_change_and_so_do_the_versions_that_made_them(released):
    before, file = pd.read_parquet("scores"), Path("days/date=2024-01-01/rows.parquet")
    write(file, rows(200, 1).select(["kind", "till", "amount", "y"])[::-1])
    Path("dnb.toml").write_text(Path("dnb.toml").read_text() + '[run]\nkeep_versions = 1\nkeep_served = "9999 days"\n')
    for day in 7, 8:
        write(Path(f"days/date=2024-01-0{day}/rows.parquet"), rows(200, day).select(["kind", "till", "amount", "y"]))
        assert "Scored 200 rows" in run("run", "dnb.toml").stdout
    assert pd.read_parquet("scores").iloc[:1200].astype(str).equals(before.astype(str))
    assert dnb.load("store@1").version == released["store@1"]["version"]


@pytest.mark.parametrize("name", ["nb", "tan", "kdb", "auto"])
def test_a_model_is_explained(name, released):
    model, frame = dnb.load(f"{name}.dnb"), pd.read_parquet("rows.parquet")
    found = model.contributions(frame, ("yes", "no"))
    assert_close(1 / (1 + np.exp(-found.sum(axis=1))), released[name]["yes"])
    assert {*model.reasons(frame).reason_1_column.dropna()} <= {*model.effects().column} == {*found} - {"intercept"}

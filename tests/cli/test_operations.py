import json
import re
from pathlib import Path

import click
import pandas as pd
import pytest

import dnb
from dnb.cli import main
from tests.pipeline.support import Pipeline, partition, rows
from tests.support import added, assert_refused, invoke, run, snapshot, write_damaged

CONFIG = 'source = "data"\ntarget = "y"\nstore = "store"\n[train]\nstructure = "nb"\n'


@pytest.fixture(autouse=True)
def _alone_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    for name in "PREFECT_API_URL", "PREFECT_PROFILES_PATH":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def pipeline(tmp_path):
    Path("dnb.toml").write_text(CONFIG)
    pipeline = Pipeline(tmp_path)
    pipeline.put_days(range(6))
    return pipeline


def version_of(model):
    return json.loads(run("inspect", model, "--json").stdout)["model_version"]


def test_init_writes_a_config_that_runs_and_never_overwrites_one(pipeline):
    run("init", "new.toml")
    config = Path("new.toml")
    config.write_text(
        edited := config.read_text().replace('"label"', '"y"').replace('# structure = "auto"', 'structure = "tan"')
    )
    assert_refused(invoke("init", "new.toml"), "exists already")
    assert config.read_text() == edited
    assert "Version 1: published." in run("run", "new.toml").stdout


def test_of_the_four_outcomes_only_a_broken_run_fails(pipeline):
    assert "Version 1: published." in run("run", "dnb.toml").stdout
    assert "nothing new." in run("run", "dnb.toml").stdout
    pipeline.put_days([6])
    Path("dnb.toml").write_text(CONFIG + "[gate]\nmin_auc = 0.999")
    assert re.search(r"Version 2: kept the current model\. Its auc .* misses", run("run", "dnb.toml").stdout)
    pipeline.put(f"{partition(7)}/part.parquet", rows(7)).write_text("half")
    broken = invoke("run", "dnb.toml")
    assert broken.exit_code == 1
    assert_refused(broken, "The run is broken.", f"{partition(7)}/part.parquet")


def test_run_and_status_give_json_with_warnings_apart_from_faults(pipeline):
    run("run", "dnb.toml")
    pipeline.put_days([6], lambda seed: added(rows(seed), extra=range(300)))
    outcome = json.loads(run("run", "dnb.toml", "--json").stdout)
    assert (outcome["status"], outcome["faults"], [one["kind"] for one in outcome["warnings"]]) == (
        "published",
        [],
        ["new column"],
    )
    pipeline.put_days([7], lambda seed: rows(seed)[:40])
    broken = invoke("run", "dnb.toml", "--json")
    assert (broken.exit_code, [fault["kind"] for fault in json.loads(broken.stdout)["faults"]]) == (1, ["bad data"])

    status = json.loads(run("status", "store", "--json").stdout)
    assert (status["healthy"], status["current"]["version"], status["faults"][0]["kind"]) == (False, 2, "bad data")
    assert [one["status"] for one in status["runs"]] == ["published", "published", "broken"]
    assert [(one["period"], one["version"]) for one in status["served"]] == [("2024-01-07", 1)]
    assert re.search(
        r"Version 2 is current.*Fault.*2024-01-07 +1 +300.*broken", run("status", "store/models").stdout, re.S
    )
    assert json.loads(invoke("run", "missing.toml", "--json").stdout)["status"] == "broken"


def test_rescore_adds_the_current_models_scores_for_some_dates_once(pipeline):
    Path("dnb.toml").write_text(CONFIG + '[score]\nsource = "data"\nout = "scores"\n')
    run("run", "dnb.toml")
    pipeline.put_days([6, 7])
    run("run", "dnb.toml")
    run("rollback", "store")
    for said in "Scored 300 rows in 1 partition", "no rows of those dates left for version 1":
        assert said in run("rescore", "dnb.toml", "--since", "2024-01-07", "--until", "2024-01-07").stdout
    scores = pd.read_parquet("scores").sort_values("scored_at").groupby("date", observed=True)["model_version"].unique()
    first, second = version_of("store@1"), version_of("store@2")
    assert list(map(list, scores)) == [[first]] * 6 + [[second, first], [second]]


def test_history_rollback_and_resume(pipeline):
    run("run", "dnb.toml")
    pipeline.put_days([6])
    run("run", "dnb.toml")
    first, second = version_of("store/models@1"), version_of("store/models@2")
    assert first != second == version_of("store/models")

    assert "Version 1 is current, in place of version 2" in run("rollback", "store/models").stdout
    assert version_of("store/models") == first
    assert re.search(
        r"Version 1 is current, and pinned\..*rolled back.*published +Its log loss",
        run("history", "store").stdout,
        re.S,
    )
    run("rollback", "store/models", "--to", second)
    run("resume", "store/models")
    entries = json.loads(run("history", "store/models", "--json").stdout)
    assert [(entry["action"], entry["model_version"], entry["current"], entry["pinned"]) for entry in entries] == [
        ("published", first, 1, False),
        ("published", second, 2, False),
        ("rolled back", first, 1, True),
        ("rolled back", second, 2, True),
        ("resumed", second, 2, False),
    ]


def test_a_registry_serves_as_the_model_of_other_commands(pipeline):
    run("run", "dnb.toml")
    assert "Scored 1,800 rows" in run("score", "store/models", "data", "--out", "scores").stdout
    assert json.loads(run("evaluate", "store/models@1", "data", "--json").stdout)["rows"] == 1800
    predicted = dnb.load("store/models").predict(rows(0))[3].as_py()
    assert json.loads(run("explain", "store/models@1", "data", "--row", 3, "--json").stdout)["prediction"] == predicted


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("run dbn.toml", "Check the path"),
        ("run data", "Check the path"),
        ("run dnb.toml --as-of yesterday", "not a date"),
        ("status data", "not a store"),
        ("rescore dnb.toml --since 2024-01-01", "no [score]"),
        ("history data", "no published model"),
        ("rollback store/models", "no earlier published version"),
        ("rollback store/models --to 7", "no version 7"),
        ("resume store/models", "not pinned"),
        ("inspect store/models@7", "no version 7"),
        ("ingest data data/manifest", "overlaps the input"),
        ("demo data", "in use"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(pipeline, command, phrase):
    pipeline.run()
    before = snapshot(pipeline.folder)
    assert_refused(invoke(*command.split()), phrase)
    assert snapshot(pipeline.folder) == before


def test_ingest_is_idempotent_and_finds_a_damaged_page(pipeline):
    assert "Checked 1,800 rows in 6 files" in run("ingest", "data", "checked").stdout
    before = snapshot(Path("checked"))
    assert len(json.loads(before["_manifest.json"])["files"]) == 6
    run("ingest", "data", "checked")
    write_damaged(pipeline.data / partition(6) / "part.parquet", rows(6))
    assert_refused(invoke("ingest", "data", "checked"), f"{partition(6)}/part.parquet", "corrupt")
    assert snapshot(Path("checked")) == before


def test_the_reference_has_every_command_and_option():
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
    options = [one for command in main.commands.values() for one in command.params if isinstance(one, click.Option)]
    names = [*(f"dnb {name}" for name in main.commands), *(option.opts[0] for option in options)]
    assert [name for name in names if f"`{name}" not in reference] == []

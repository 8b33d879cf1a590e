import re
from datetime import timedelta
from pathlib import Path

import fsspec
import pytest
from pydantic import BaseModel

from dnb import DnbError
from dnb.pipeline import config
from dnb.pipeline.config import Config, example_config, load_config

SMALLEST = 'source = "data"\ntarget = "y"\nstore = "store"\n'
TABLES = config.Train, config.Ingest, config.Gate, config.Score, config.Cluster, config.Run, config.Mlflow


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "dnb.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "dnb.toml")

    return load


def test_three_keys_are_enough_for_a_nightly_run_in_utc(load):
    loaded = load(SMALLEST)
    assert (loaded.run.cron, loaded.run.timezone, loaded.score) == ("0 2 * * *", "UTC", None)
    assert loaded.train_options().recorded() == {"target": "y"}


@pytest.mark.parametrize(
    ("more", "phrase"),
    [
        ('tagret = "y"', "no key 'tagret' here. Did you mean 'target'?"),
        ("[gate]\nmin_acu = 0.7", "gate: there is no key 'min_acu' here. Did you mean 'min_auc'?"),
        ("[scoer]", "Did you mean 'score'?"),
        ("min_auc = 0.7", "It belongs under [gate]."),
        ('[train]\nkey = "id"', "It belongs at the top of the file"),
        ('[train]\nstructure = "tna"', "Did you mean 'tan'?"),
        ("[train]\nk = 2", "`train.k` does not apply to the structure 'auto'"),
        ('[train]\nsample_weight = "y"', "`target` and `train.sample_weight` both name 'y'"),
        ("[gate]\nholdout = 10", "gate.holdout: Input should be less than or equal to 0.5"),
        ('[score]\nsource = "new"', "the key 'score.out' is missing"),
        ('[score]\nsource = "new"\nout = ""', "score.out"),
        ('[score]\nsource = "new"\nout = "out"\nreasons = 101', "score.reasons"),
        ('[run]\ncron = "nightly"', "not a cron schedule"),
        ('[run]\ntimezone = "Europe"', "no time zone 'Europe'"),
        ('[run]\ntime_limit = "0 hours"', "run.time_limit"),
        ("max_age = 3", "3 is not a length of time"),
        ('max_age = "3 months"', "not a length of time"),
        ('max_age = "500 ms"', "not a length of time"),
        ('[cluster]\naddress = "tcp://127.0.0.1:1"\nfactory = "a.B"', "goes with no `address`"),
        ("time = date", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(load, more, phrase):
    with pytest.raises(DnbError, match=rf"dnb\.toml.*{re.escape(phrase)}"):
        load(SMALLEST + more)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90 minutes", 5400), ("1.5h", 5400), ("2\xa0Days", 172_800), ("1 w", 604_800)]
)
def test_lengths_of_time(load, text, seconds):
    assert load(f'{SMALLEST}max_age = "{text}"').max_age == timedelta(seconds=seconds)


def test_paths_start_from_the_configs_folder(tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "dnb.toml").write_text(
        'source = "../data/*.parquet"\ntarget = "y"\nstore = "s3://bucket/store"\n'
        '[score]\nsource = "~/new"\nout = "out"'
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/someone")
    loaded = load_config("conf/dnb.toml")
    assert (loaded.source, loaded.store) == (f"{tmp_path}/data/*.parquet", "s3://bucket/store")
    assert (loaded.score.source, loaded.score.out) == ("/home/someone/new", f"{tmp_path}/conf/out")


def test_paths_in_a_remote_config_are_remote():
    fsspec.filesystem("memory").pipe_file("bucket/conf/dnb.toml", SMALLEST.replace('"data"', '"../data"').encode())
    loaded = load_config("memory://bucket/conf/dnb.toml")
    assert (loaded.source, loaded.store) == ("memory://bucket/data", "memory://bucket/conf/store")


def test_a_file_as_windows_saves_it(load):
    assert load(SMALLEST.replace("\n", "\r\n"), "utf-8-sig") == load(SMALLEST)
    with pytest.raises(DnbError, match="Save it as UTF-8"):
        load(SMALLEST, "utf-16")


def test_no_credential_is_shown_or_recorded(load):
    with pytest.raises(DnbError, match="holds a credential") as refused:
        load(SMALLEST.replace('"data"', '"s3://me:hunter2@bucket/data"'))
    assert "hunter2" not in str(refused.value)
    assert "hunter2" not in str(load(SMALLEST + '[cluster]\nfactory = "a.B"\narguments.token = "hunter2"').recorded())


def test_the_example_loads_as_it_is_and_with_its_examples_switched_on(load):
    assert load(example_config()).target == "label"
    loaded = load(re.sub(r"(?m)^# (?!address)(\w+ = |\[)", r"\1", example_config()))
    assert (loaded.gate.min_auc, loaded.score.reasons, loaded.run) == (0.7, 3, config.Run())


def test_the_reference_has_every_key():
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
    top = [
        key
        for key, field in Config.model_fields.items()
        if key not in ("score", "mlflow") and not isinstance(field.default, BaseModel)
    ]
    keys = [*top, *(key for table in TABLES for key in table.model_fields)]
    assert [key for key in keys if f"`{key}`" not in reference] == []

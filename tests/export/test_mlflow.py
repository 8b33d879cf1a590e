"""The MLflow folder: in this process, and served from an environment that has only its requirements."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from mlflow.exceptions import MlflowException
from sklearn.pipeline import make_pipeline

import dnb
from benchmarks.servers import mlflow_scoring
from dnb.io.storage.staging import Staging
from dnb.model.score_columns import probability_columns
from tests.export.cases import CASES, assert_scores, case
from tests.support import assert_close, assert_refused, chain, invoke, run

ROOT = Path(__file__).resolve().parents[2]
UV = ROOT / ".tools/bin/uv"
BIG = 2**60


def loaded(model, folder):
    model.save_mlflow(folder)
    return mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def python(*arguments, executable=sys.executable, **options):
    ended = subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def orders():
    """A model in which a column of each kind matters, and its rows, of which each column lacks some."""
    rng, count = np.random.default_rng(0), 3000
    late = rng.random(count) < 0.5
    step = late + rng.integers(3, size=count)
    at = pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(step * 41 * 24 + step * 5, "h")
    frame = pd.DataFrame(
        {
            "items": pd.array(step + rng.integers(30, size=count), "Int64"),
            "weight": (step + rng.integers(9, size=count)) / 10,
            "shop": pd.array(BIG + late + rng.integers(2, size=count), "Int64"),
            "gift": pd.array(rng.random(count) < 0.3 + 0.4 * late, "boolean"),
            "city": np.array(["Oslo", "007", "Málaga", "nan"])[step],
            "note": np.array(["all is well", "call first", "gate is shut", "no one home"])[step],
            "at": at,
            "day": at.date,
        }
    )
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    model = dnb.train(frame.assign(late=late), "late", structure="nb", categorical="shop", text="note")
    assert set(model.fitted.column_types) == set(frame)
    return model, frame[:80].set_axis(range(500, 580))


@pytest.fixture(scope="module")
def folder(orders, tmp_path_factory):
    orders[0].save(file := tmp_path_factory.mktemp("mlflow") / "model.dnb")
    run("export", file, "--format", "mlflow", "--out", file.with_name("orders"))
    return file.with_name("orders")


@pytest.fixture(scope="module")
def pyfunc(folder):
    return mlflow.pyfunc.load_model(str(folder))


@pytest.fixture(scope="module")
def fresh_python(folder, tmp_path_factory):
    """The Python of a new environment, which has the folder's requirements and no dnb."""
    environment = tmp_path_factory.mktemp("environment")
    python("venv", "--python", sys.executable, environment, executable=UV)
    install(executable := environment / "bin/python", folder)
    python("-I", "-c", "import importlib.util as found; assert not found.find_spec('dnb')", executable=executable)
    return executable


def install(executable, folder):
    options = ["--no-compile-bytecode", "--python", executable, "--requirements", folder / "requirements.txt"]
    python("pip", "install", *options, executable=UV)


@pytest.fixture(scope="module")
def post(folder, fresh_python):
    with mlflow_scoring(folder, fresh_python) as url:
        yield lambda **body: httpx.post(url, json=body, timeout=300)


def assert_as_dnb(scores, model, rows):
    assert list(scores) == ["prediction", "proba_False", "proba_True"]
    assert_close(scores.iloc[:, 1:].to_numpy(float), model.predict_proba(rows).to_numpy())
    assert scores["prediction"].tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize("name", CASES)
def test_it_scores_as_dnb_does(name, tmp_path):
    model, rows = case(name)
    scores = (pyfunc := loaded(model, tmp_path)).predict(rows.to_pandas())
    assert list(scores) == ["prediction", *probability_columns(model.classes)]
    assert list(scores) == pyfunc.metadata.get_output_schema().input_names()
    assert_scores(name, scores.iloc[:, 1:].to_numpy(), scores["prediction"])


def with_none(frame):
    return frame.astype(object).where(frame.notna(), None)


FORMS = {
    "as in training": lambda rows: rows,
    "doubles for integers": lambda rows: rows.astype({"items": float}),
    "integers for doubles": lambda rows: rows.assign(weight=np.arange(len(rows)) % 2),
    "float32": lambda rows: rows.astype({"weight": "float32", "items": "float32"}),
    "nullable float32": lambda rows: rows.astype({"weight": "Float32"}),
    "categoricals": lambda rows: rows.astype(dict.fromkeys(["city", "items", "gift", "note"], "category")),
    "objects": lambda rows: with_none(rows).assign(shop=rows["shop"]),
    "Arrow's types": lambda rows: pa.table(rows.reset_index(drop=True)).to_pandas(types_mapper=pd.ArrowDtype),
    "another zone": lambda rows: rows.assign(
        at=rows["at"].dt.tz_convert("Asia/Tokyo"), day=pd.to_datetime(rows["day"])
    ),
    "extra columns": lambda rows: rows.assign(prediction=1, basket=[{"a": 1}] * len(rows)).iloc[:, ::-1],
    "nothing but None": lambda rows: pd.DataFrame(dict.fromkeys(rows, [None] * 2)),
    "nothing but NaN": lambda rows: pd.DataFrame(np.nan, range(2), rows.columns),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_signature_lets_through_what_dnb_reads(form, orders, pyfunc):
    model, rows = orders[0], FORMS[form](orders[1])
    assert_as_dnb(scores := pyfunc.predict(rows), model, rows)
    assert scores.index.equals(rows.index)


def test_no_rows_get_no_scores(orders, pyfunc):
    assert pyfunc.predict(orders[1][:0]).shape == (0, 3)


def test_bad_rows_are_refused_by_column(orders, pyfunc):
    rows = orders[1]
    for bad, phrase in [
        (rows.drop(columns="city"), r"missing inputs \['city'\]"),
        (rows.assign(weight="heavy"), "'weight' holds another kind of value"),
        (rows.astype({"shop": float}), "'shop' has integers that lost digits"),
    ]:
        with pytest.raises(MlflowException, match=phrase):
            pyfunc.predict(bad)


def test_a_dict_of_texts_is_columns_unless_the_model_reads_lists(tmp_path):
    rows = {"sky": ["sun", "rain"] * 20, "y": ["a", "b"] * 20}
    model = dnb.train(pa.table(rows), "y", structure="nb")
    assert loaded(model, tmp_path).predict({"sky": ["sun", "rain"]})["prediction"].tolist() == ["a", "b"]
    model = dnb.train(pa.table(rows | {"sky": [[sky] for sky in rows["sky"]]}), "y", structure="nb", text="sky")
    assert loaded(model, tmp_path).predict({"sky": ["rain", "rain"]})["prediction"].tolist() == ["b"]


@pytest.mark.parametrize("form", ["dataframe_records", "dataframe_split", "instances", "inputs"])
def test_a_fresh_environment_serves_json_with_nulls(form, orders, post):
    model, rows = orders
    sent = with_none(rows.astype({"shop": "string"}))
    records = json.loads(json.dumps(sent.assign(extra=1).to_dict("records"), default=lambda time: time.isoformat()))
    split = {"columns": list(records[0]), "data": [list(record.values()) for record in records]}
    for chosen in (slice(None), slice(1)):
        body = split | {"data": split["data"][chosen]} if form == "dataframe_split" else records[chosen]
        answer = post(**{form: body})
        assert answer.is_success, answer.text
        assert_as_dnb(pd.DataFrame(answer.json()["predictions"]), model, rows[chosen])


def test_the_server_says_what_is_wrong_with_a_request(orders, post):
    answer = post(dataframe_records=[dict.fromkeys(orders[1]) | {"day": "soon"}])
    assert answer.status_code == 400
    assert "Column 'day' holds text that is not a date" in answer.json()["message"]


def test_the_folder_holds_no_pickle_and_nothing_of_this_machine_even_after_serving(orders, folder, post):
    assert post(dataframe_records=[dict.fromkeys(orders[1])]).is_success
    found = contents(folder)
    assert sorted(found) == [
        *("MLmodel", "_dnb-export.json", "conda.yaml", "dnb.zip", "model.dnb", "python_env.yaml", "requirements.txt")
    ]
    assert b"dnb" not in found["requirements.txt"] + found["conda.yaml"] + found["python_env.yaml"]
    for name in ("dnb.zip", "model.dnb"):
        with zipfile.ZipFile(folder / name) as archive:
            found |= {member: archive.read(member) for member in archive.namelist()}
    assert [name for name in found if name.endswith((".pyc", ".nbc", ".nbi", ".pkl"))] == []
    private = [str(one).encode() for one in (ROOT, folder.parent, sys.prefix, os.environ["AWS_SECRET_ACCESS_KEY"])]
    assert [name for name, content in found.items() if any(one in content for one in private)] == []


def test_it_replaces_only_an_earlier_export_and_only_whole(orders, tmp_path, monkeypatch):
    model, other = orders[0], orders[0].deciding(threshold=0.9)
    model.save_mlflow(tmp_path / "ours")
    assert loaded(other, tmp_path / "ours").metadata.metadata["model_version"] == other.version

    for name in ("requirements.txt", "model.dnb", "MLmodel", "notes.txt"):
        (theirs := tmp_path / f"has {name}").mkdir()
        (theirs / name).write_bytes(b"mine")
        with pytest.raises(dnb.DnbError, match=f"holds {name}, which dnb did not write"):
            model.save_mlflow(theirs)
        with pytest.raises(dnb.DnbError, match="is a file"):
            model.save_mlflow(theirs / name)
        assert contents(theirs) == {name: b"mine"}

    def fill_the_disk(staging, name):
        if name == "MLmodel":
            raise OSError("The disk is full")
        return writing(staging, name)

    before, writing = contents(tmp_path / "ours"), Staging.writing
    monkeypatch.setattr(Staging, "writing", fill_the_disk)
    for name in ("ours", "new"):
        with pytest.raises(OSError, match="full"):
            model.save_mlflow(tmp_path / name)
    assert (contents(tmp_path / "ours"), (tmp_path / "new").exists()) == (before, False)


def test_the_command_needs_a_folder_and_the_extra(folder, tmp_path, monkeypatch):
    command = ["export", folder / "model.dnb", "--format", "mlflow"]
    assert_refused(invoke(*command), "--out")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert_refused(invoke(*command, "--out", tmp_path), "extra `mlflow`")


@pytest.mark.parametrize(("own", "expected"), [({}, "true 1"), ({"MLFLOW_DISABLE_TELEMETRY": "false"}, "false None")])
def test_telemetry_is_off_unless_the_user_has_chosen(own, expected):
    script = """if True:
        import os, sys, dnb.export.mlflow
        assert "mlflow" not in sys.modules
        print(*map(os.getenv, ["MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"]))
    """
    assert python("-c", script, env=own).strip() == expected


def test_the_scikit_learn_flavour_runs_with_no_dnb_installed(orders, fresh_python, tmp_path):
    rows = orders[1][["items", "weight", "city"]]
    classifier = dnb.BayesClassifier("nb").fit(rows, orders[0].predict(orders[1]))
    mlflow.sklearn.save_model(make_pipeline(classifier), saved := tmp_path / "model", **classifier.mlflow_options())
    assert "dnb" not in (saved / "requirements.txt").read_text()
    assert list(saved.rglob("*.pkl")) == []

    install(fresh_python, saved)
    rows.to_parquet(tmp_path / "rows.parquet")
    script = """if True:
        import mlflow, pandas
        print(mlflow.sklearn.load_model("model").predict_proba(pandas.read_parquet("rows.parquet")).tolist())
    """
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # Compiling would take longer than all the rest.
    printed = python("-I", "-c", script, executable=fresh_python, cwd=tmp_path, env=uncompiled)
    assert_close(json.loads(printed), classifier.predict_proba(rows))


def test_a_saved_estimator_goes_on_learning(tmp_path):
    def reloaded(classifier, name):
        mlflow.sklearn.save_model(classifier, tmp_path / name, **classifier.mlflow_options())
        return pickle.loads(pickle.dumps(mlflow.sklearn.load_model(str(tmp_path / name))))

    rows = chain().to_pandas()
    batches = [
        rows[rows["y"] == rows["y"][0]][:20],
        rows[:300],
        rows[300:],
    ]  # The first is too few classes to train on.
    kept, saved = dnb.BayesClassifier("tan"), dnb.BayesClassifier("tan")
    for at, batch in enumerate(batches):
        arguments = batch.drop(columns="y"), batch["y"], rows["y"].unique()
        kept.partial_fit(*arguments)
        saved = reloaded(saved.partial_fit(*arguments), str(at))
    assert saved.model_.version == kept.model_.version

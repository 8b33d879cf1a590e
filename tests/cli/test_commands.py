import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from tests.support import added, assert_same_model, chain, run, write, write_damaged

TABLE = added(chain(), n=np.arange(600) % 3, w=np.arange(600) % 4 + 1, y=[None, *chain()["y"].to_pylist()[1:]])
TRAIN = [sys.executable, "-m", "dnb", "train", "data", "--target", "y", "--structure", "tan", "--out", "model"]


@pytest.fixture(autouse=True)
def _beside_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "data" / "part.parquet", TABLE)


@pytest.fixture
def model():
    model = dnb.train(TABLE, "y", structure="tan")
    model.save("model")
    return model


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--structure nb --alpha 0 --ignore x0 --ignore w", {"structure": "nb", "alpha": 0, "ignore": ["x0", "w"]}),
        ("--structure tan --root x2 --categorical n", {"structure": "tan", "root": "x2", "categorical": ["n"]}),
        (
            "--structure kdb --k 1 --sample-weight w --positive c000 --max-values 3",
            {"structure": "kdb", "k": 1, "sample_weight": "w", "positive": "c000", "max_values": 3},
        ),
    ],
)
def test_train_makes_the_model_that_python_makes_and_sums_it_up(flags, options):
    output = run("train", "data", "--target", "y", "--out", "model", *flags.split()).stdout
    expected = dnb.train(TABLE, "y", **options)
    assert_same_model(dnb.load("model"), expected)
    for phrase in expected.version, "599 rows", "had no label", "Wrote model":
        assert phrase in output
    assert len(output.splitlines()) < 30


def test_score_writes_and_sums_up(model):
    output = run("score", "model", "data", "--out", "scores", "--keep", "n", "--keep", "w").stdout
    scores = pq.read_table("scores")
    assert scores.select(["n", "w"]) == TABLE.select(["n", "w"])
    assert scores["prediction"].to_pylist() == model.predict(TABLE).to_pylist()
    assert "Scored 600 rows" in output


def test_evaluate_prints_json_or_each_metric_beside_the_baseline(model):
    expected = dnb.evaluate(model, "data", sample_weight="w")
    assert json.loads(run("evaluate", "model", "data", "--sample-weight", "w", "--json").stdout) == dict(expected)
    output = run("evaluate", "model", "data", "--sample-weight", "w").stdout
    for title, key in {
        "accuracy": "accuracy",
        "log loss": "log_loss",
        "ROC AUC": "auc",
        "Brier score": "brier",
    }.items():
        assert re.search(rf"{title} +{expected[key]:.4f} +{expected.baseline[key]:.4f}", output)


def test_inspect_shows_every_edge(model):
    assert json.loads(run("inspect", "model", "--json").stdout) == model.inspect()
    output = run("inspect", "model").stdout
    assert [edge for edge in model.edges if re.search(r"{} +{} +\d".format(*edge), output)] == model.edges != []


def test_names_in_the_data_are_not_taken_as_markup_or_escapes():
    dnb.train(pa.table({"[/bold]": ["p", "q"], "y": ["\x1b[2J", "[red]"]}), "y", structure="nb").save("model")
    output = run("inspect", "model").stdout
    assert "[/bold]" in output
    assert "[red]" in output
    assert "\x1b" not in output


def test_progress_in_a_log_is_plain_lines():
    done = subprocess.run(TRAIN, capture_output=True, check=True)
    assert re.fullmatch(rb"(Counting \w+: 600 rows in [\d.]+ s\n){2}", done.stderr)
    assert b"\x1b" not in done.stdout


def test_progress_in_a_terminal_is_a_bar():
    ours, theirs = pty.openpty()
    screen, environment = b"", os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(TRAIN, stdout=subprocess.DEVNULL, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"Counting pairs.*━.*100%", screen.decode())
    assert b"rows in" not in screen


def test_a_worker_failure_prints_one_line_from_a_real_process(tmp_path):
    write_damaged(tmp_path / "data" / "part.parquet", TABLE)
    done = subprocess.run(TRAIN, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r"Error: part\.parquet is corrupt.*\n", done.stderr)


def test_only_a_run_that_compiles_says_so(tmp_path):
    def log():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
        return subprocess.run([*TRAIN, "--structure", "nb"], env=environment, capture_output=True, check=True).stderr

    assert [log().count(b"Compiling kernels") for _ in range(2)] == [1, 0]


def test_a_small_job_imports_neither_dask_nor_pandas_nor_scipy(tmp_path):
    dnb.train(rows := write(tmp_path / "rows.parquet", chain()), "y").save(tmp_path / "model")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "dnb",
        "score",
        tmp_path / "model",
        rows,
        "--overwrite",
        "--out",
    ]
    for _ in range(2):  # The first run may have kernels to compile.
        log = subprocess.run([*command, tmp_path / "scores"], capture_output=True, text=True, check=True).stderr
    assert {"dask", "pandas.core", "scipy.linalg", "numba"} & set(log.split()) == {"numba"}

import os
import re
import shutil
import subprocess

import pyarrow as pa
import pytest

import dnb
from tests.support import added, assert_refused, chain, invoke, run, write

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>"


def rendered(page, tmp_path):
    """The page as Chromium has it once its scripts have run, without the scripts."""
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return re.sub(r"<script>.*?</script>", "", document, flags=re.DOTALL)


def test_every_chart_is_drawn_offline_and_names_stay_text(tmp_path):
    table = chain(rows=2000)
    labels = pa.array([MARKUP if label == "c001" else "plain" for label in table["y"].to_pylist()])
    table = added(table, y=labels, x3=labels.take([*range(1, 2000), 0])).rename_columns({"x0": MARKUP})
    data, page = write(tmp_path / "a.parquet", table), tmp_path / "report.html"
    run("train", data, "--target", "y", "--structure", "tan", "--out", tmp_path / "m")
    run("evaluate", tmp_path / "m", data, "--report", page)
    document = rendered(page, tmp_path)
    titles = re.findall(r'<text class="gtitle"[^>]*>([^<]*)', document)
    assert titles[:5] == ["ROC", "Precision and recall", "Calibration", "Lift", "Confusion"]
    assert titles[5:] == ["The 3 strongest edges", "Where dependence flips the decision"]
    assert "<title>y: dnb report</title>" in document
    assert "<img src=x" not in re.sub(r'="[^"]*"', "", document)
    assert re.search(r"<text[^>]*>&lt;/script&gt;&lt;img", document)


def test_a_report_replaces_only_a_report(tmp_path):
    data = write(tmp_path / "a.parquet", chain())
    dnb.train(data, "y", structure="nb").save(tmp_path / "m")
    for _ in range(2):
        dnb.evaluate(tmp_path / "m", data, report=tmp_path / "report.html")
    assert_refused(invoke("evaluate", tmp_path / "m", data, "--report", data), "not a dnb report")


def test_drift_is_the_share_of_rows_that_would_have_to_change():
    model = dnb.train(pa.table({"x": list("aabb"), "y": [0, 1, 0, 1]}), "y", structure="nb")
    assert dnb.evaluate(model, pa.table({"x": list("aaac"), "y": [0, 1, 0, 1]})).drift == {"x": 0.5}


def test_notebooks_show_models_and_evaluations_as_escaped_html():
    table = chain().rename_columns({"x0": MARKUP})
    model = dnb.train(table, "y", structure="nb")
    assert "&lt;/script&gt;" in model._repr_html_()
    assert "<img" not in model._repr_html_()
    result = dnb.evaluate(model, table)
    assert f"{result.log_loss:.4f}" in result._repr_html_()

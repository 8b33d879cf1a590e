"""A scorecard, applied by hand as its page says."""

import csv
import io
import re
from math import log

import numpy as np
import pandas as pd
import pytest

import dnb
from tests.support import assert_close, assert_refused, chain, invoke, run

AWKWARD = ["=1+1", "007", "'quoted", "TRUE", "Mar-5", "-", "Zürich, Kreis 4", "(missing)", "Oslo"]


def loans(classes, rows=4000):
    rng = np.random.default_rng(0)
    town, use, day = rng.integers(len(AWKWARD), size=rows), rng.random(rows), rng.integers(300, size=rows)
    late = rng.random(rows) < 0.3
    risk = town / 4 + 3 * use + (day % 7 == 0) + late - 3 + rng.logistic(size=rows)
    columns = {
        "@town": np.where(rng.random(rows) < 0.1, None, np.take(AWKWARD, town)),
        "use": np.where(rng.random(rows) < 0.1, np.nan, use),
        "opened": (pd.Timestamp("2024") + pd.to_timedelta(day, "D")).date,
        "note": np.where(late, "late", "paid"),
    }
    return pd.DataFrame(columns | {"y": np.digitize(risk, [0, 1][: classes - 1])})


def points_by_hand(lines, row):
    total, features = float(lines[0]["points"]), {}
    for line in lines[1:]:
        features.setdefault((line["column"].removeprefix("'"), line["part"]), []).append(line)
    for (column, part), own in features.items():
        value = row[column].strftime({"weekday": "%a", "month": "%b"}[part]) if part else row[column]
        if pd.isna(value):
            found = [line for line in own if line["kind"] == "missing"]
        elif own[0]["kind"] == "range":
            found = [
                one for one in own[:-1] if float(one["at_least"] or "-inf") <= value < float(one["below"] or "inf")
            ]
        else:
            found = [line for line in own if line["value"].removeprefix("'") == value]
        (line,) = found or [line for line in own if line["kind"] in ("unseen", "rare")]
        total += float(line["points"])
    return total


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{"structure": "nb"}, {"structure": "nb", "max_values": 8}, {"max_interaction": 1}], ids=str
)
def test_the_points_add_up_to_the_log_odds(classes, options):
    model = dnb.train(frame := loans(classes), "y", text="note", **options)
    rows = frame.head(150).replace({"@town": {"Oslo": "never seen"}})
    lines, chances = list(csv.DictReader(io.StringIO(model.to_scorecard()))), model.predict_proba(rows)
    for label in range(1, classes):
        card = [line for line in lines if line["class"] == str(label)]
        points = np.array([points_by_hand(card, row) for row in rows.to_dict("records")])
        expected = np.log(chances[label] / chances[0])
        assert_close(points, 600 + 20 * (-expected - log(50)) / log(2))
        even, factor = map(float, re.search(r"\((\S+) - points\) / (\S+)\.$", card[0]["note"]).groups())
        assert_close((even - points) / factor, expected)
        steps = [line["points"] for line in card if line["kind"] == "range"]
        assert len(steps) > 1
        assert all(map(str.__ne__, steps, steps[1:]))


def test_the_command_writes_a_file_in_which_text_stays_text(tmp_path):
    dnb.train(loans(2), "y", structure="nb").save(model := tmp_path / "model.dnb")
    for _ in range(2):
        run("export", model, "--format", "scorecard", "--out", card := tmp_path / "card.csv")
    assert card.read_bytes().decode() == "\ufeff" + run("export", model, "--format", "scorecard").stdout
    values = pd.read_csv(card).set_index("column").loc["'@town"].value.dropna()
    assert set(values) == {text if text[0] in "ZO" else f"'{text}" for text in AWKWARD}


def test_out_replaces_only_an_export_of_the_same_format(tmp_path):
    dnb.train(chain(), "y", structure="nb").save(model := tmp_path / "model.dnb")
    for _ in range(2):
        run("export", model, "--out", query := tmp_path / "query.sql")
    assert query.read_bytes() == run("export", model).stdout_bytes
    assert_refused(invoke("export", model, "--out", model), "is kept")
    assert_refused(invoke("export", model, "--format", "scorecard", "--out", query), "is kept")
    assert_refused(invoke("export", model, "--format", "scorecard", "--dialect", "spark"), "--dialect")


def test_a_model_with_interactions_is_refused(tmp_path):
    dnb.train(chain(), "y", structure="tan").save(model := tmp_path / "model.dnb")
    assert_refused(invoke("export", model, "--format", "scorecard", "--out", tmp_path / "card"), "--max-interaction 1")
    assert not (tmp_path / "card").exists()


def test_a_column_whose_constraint_leaves_it_no_effect_has_no_lines():
    frame = loans(2, rows=1000)
    frame["flag"] = (frame.note == "late").astype(int)
    model = dnb.train(frame.drop(columns="note"), "y", max_interaction=1, decreasing="flag")
    columns = {line["column"] for line in csv.DictReader(io.StringIO(model.to_scorecard()))}
    assert "use" in columns
    assert "flag" not in columns

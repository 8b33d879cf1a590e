"""A value means the same on every way in."""

import json
import unicodedata

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dnb
from dnb.model.encoders import Vocabulary
from tests.io.test_text_files import nb
from tests.support import assert_close, write

WORDS = ["Málaga", "Zürich", "New York", "Kraków", "x", "한국", None]


def proba(model, rows):
    found = model.predict_proba(rows)
    return (found.to_pandas() if isinstance(found, pa.Table) else found).to_numpy()


def random_table(rng, rows=300):
    label = rng.integers(2, size=rows)
    amount = np.where(rng.random(rows) < 0.1, np.nan, (rng.integers(12, size=rows) + 3 * label) / 10)
    hours = rng.integers(40, size=rows) * 24 + rng.integers(8, size=rows) + 6 * label
    return pd.DataFrame(
        {
            "city": [WORDS[at] for at in rng.integers(5, size=rows) + 2 * label],
            "amount": amount,
            "dose": (rng.integers(3, size=rows) + label + 1) / 10,
            "count": rng.poisson(2 + 2 * label),
            "at": pd.Timestamp("2024") + pd.to_timedelta(hours, "h"),
            "y": np.where(label, "yes", "no"),
        }
    )


def respelt(frame, rng):
    def spoil(text):
        text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text if isinstance(text, str) else "")
        return rng.choice(["", " ", "\t"]) + text + rng.choice(["", "  ", "\xa0"])

    return frame.assign(city=frame["city"].map(spoil), y=frame["y"].map(spoil)).astype({"amount": "f4", "dose": "f4"})


def routes(frame, folder):
    folder.mkdir()
    frame.to_csv(folder / "rows.csv", index=False)
    records = pd.read_csv(folder / "rows.csv").to_dict("records")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    files = folder / "rows.csv", folder / "rows.jsonl", write(folder / "rows.parquet", pa.table(frame))
    return [
        *files,
        frame,
        pl.from_pandas(frame),
        frame.astype({"city": "category"}),
        pd.read_csv(files[0], parse_dates=["at"]),
    ]


@pytest.mark.parametrize(("seed", "structure"), [(0, "nb"), (1, "tan"), (2, "auto"), (3, "nb")])
def test_one_table_gives_the_same_probabilities_by_every_route(tmp_path, seed, structure):
    clean = random_table(rng := np.random.default_rng(seed))
    spoilt = respelt(clean, rng)
    every = [*routes(clean, tmp_path / "clean"), *routes(spoilt, tmp_path / "spoilt")]
    for trained_on in every[seed::4]:
        model = dnb.train(trained_on, "y", structure=structure, categorical="dose")
        expected = proba(model, clean)
        assert (model.classes, dnb.evaluate(model, spoilt).unseen) == (["no", "yes"], {})
        if structure != "auto":
            assert_close(expected, proba(dnb.train(clean, "y", structure=structure, categorical="dose"), clean))
        for rows in [*every, pd.read_csv(every[0])]:
            assert_close(proba(model, rows), expected)
        for at in range(9):
            record = {name: spoilt[name].iloc[at] for name in spoilt}
            assert_close(list(model.predict_proba(record).values()), expected[at])
        if pa.types.is_floating(model.fitted.column_types["dose"]):  # SQL compares in the column's own type.
            database = duckdb.connect()
            database.register("input", spoilt)
            assert_close(database.sql(model.to_sql()).df()["proba_yes"], expected[:, 1])


def test_a_record_of_plain_values_follows_the_same_rule():
    model = nb(pa.table({"city": ["Málaga", "Zürich", None] * 9, "y": ["a", "b", "b"] * 9}))
    for one, other in (" Ma\u0301laga", "Málaga"), (" ", None):
        assert model.predict_proba({"city": one}) == model.predict_proba({"city": other})


def test_an_earlier_model_keeps_its_codes_for_the_values_that_it_knows():
    coding = Vocabulary(pa.array(["", " a", " b", "a"]), pooled=False)
    positions, codes = coding.locate(pa.array(["", " a", "a", "b", "c", None]))
    assert codes[positions].tolist() == [0, 1, 3, 2, 5, 4]


@pytest.mark.parametrize(
    ("zone", "change", "cause"),
    [
        (None, lambda times: times.astype("int64"), "holds numbers"),
        (None, lambda times: times.dt.tz_localize("Asia/Tokyo"), "the zone Asia/Tokyo"),
        (None, lambda times: times.astype(str) + "+09:00", r"the zone \+09:00"),
        ("Asia/Tokyo", lambda times: times.dt.tz_localize(None), "no zone"),
        (None, lambda times: times.dt.tz_localize("UTC"), None),
        ("Asia/Tokyo", lambda times: times.dt.tz_convert("Europe/Oslo"), None),
    ],
)
def test_times_in_another_form_are_read_rightly_or_refused(tmp_path, zone, change, cause):
    times = pd.Series(pd.date_range("2024", periods=240, freq="h", tz=zone))
    frame = pd.DataFrame({"opened": times, "y": times.dt.hour.between(9, 16)})
    model, changed = nb(frame), frame.assign(opened=change(times))
    changed.to_csv(tmp_path / "rows.csv", index=False)
    for rows in changed, tmp_path / "rows.csv":
        if cause is None:
            assert_close(proba(model, rows), proba(model, frame))
        else:
            with pytest.raises(dnb.DnbError, match=cause if rows is changed else "'opened'"):
                proba(model, rows)


@pytest.mark.parametrize("plans", [["p1", "p2"], [None, None]], ids=["recoded", "all null"])
def test_predict_warns_where_score_stops(tmp_path, plans):
    model, rows = nb(pa.table({"plan": ["basic", "plus"] * 50, "y": ["a", "b"] * 50})), pa.table({"plan": plans * 50})
    with pytest.warns(match="'plan'") as warned:
        model.predict(rows)
    assert warned[0].filename == __file__
    with pytest.raises(dnb.DnbError, match="'plan'"):
        dnb.score(model, rows, tmp_path / "out")


def test_a_column_that_is_nearly_always_missing_may_be_all_missing(tmp_path):
    model = nb(pa.table({"coupon": ["A", "A", *[None] * 98], "y": ["a", "b"] * 50}))
    assert dnb.score(model, pa.table({"coupon": [None] * 100}), tmp_path / "out").unseen == {}


def test_a_time_that_is_written_to_the_nanosecond_is_in_its_own_hour():
    times = pd.to_datetime(["2024-01-01 09:30", "2024-01-01 10:30"] * 9)
    model = nb(pd.DataFrame({"at": times, "y": ["early", "late"] * 9}))
    last = "2024-01-01 09:59:59.999999999"
    for cells in pa.array([last]), pa.array([last]).cast(pa.timestamp("ns")):
        assert model.predict(pa.table({"at": cells})).to_pylist() == ["early"]

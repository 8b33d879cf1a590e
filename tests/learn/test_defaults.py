"""What `auto` leaves out, what it falls back to, and which class is the positive one."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dnb
from tests.learn.shapes import loss, random_shape
from tests.support import assert_close, run, write

TRAIN, TEST = random_shape(0, 3000)
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "is_serial"),
    [
        ("n", RANDOM.permutation(3000) + 10_000, True),
        ("n", RANDOM.integers(10**9, size=3000).astype(float), True),
        ("encounter_id", np.cumsum(np.arange(3000)), True),
        ("PatientID", np.cumsum(np.arange(3000)), True),
        ("paid", np.cumsum(np.arange(3000)), False),
        ("price", RANDOM.lognormal(12, 0.5, 3000).round(), False),
        ("salary", np.argsort(np.argsort(TRAIN["x0"].to_numpy() + 9 * TRAIN["class"].to_numpy())) * 30, False),
        ("share", RANDOM.random(3000), False),
        ("store_id", RANDOM.integers(60, size=3000), False),
    ],
)
def test_a_serial_number_is_left_out_and_an_amount_is_not(name, values, is_serial, caplog):
    model = dnb.train(TRAIN.assign(**{name: values}), "class")
    assert model.inspect()["left_out"] == {name: "it is a serial number"} if is_serial else name in model.features
    assert caplog.text.count(f"{name!r} was left out") == is_serial


def test_naming_a_feature_keeps_it():
    assert dnb.train(TRAIN.assign(id=range(3000)), "class", feature=["id", "x0"]).features == ["id", "x0"]


def test_a_whole_amount_whose_order_tells_the_label_is_no_key():
    amount = np.random.default_rng(0).integers(500, size=3000)
    frame = TRAIN.assign(amount=amount, **{"class": amount > 321})
    assert (dnb.train(frame, "class").predict(frame) == frame["class"]).mean() > 0.995


def test_a_clock_is_left_out_and_a_column_that_comes_round_again_is_not():
    day = np.arange(3000) // 10
    frame = TRAIN.assign(day=day, month=day // 30, weekday=day % 7, uptime=day + np.random.default_rng(0).random(3000))
    assert dnb.train(frame, "class", time="day").inspect()["left_out"] == dict.fromkeys(
        ["month", "uptime"], "it only tells the time"
    )


def test_rows_without_a_time_cost_no_column():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"flag": rng.random(8000) < 0.15, "noise": rng.integers(9, size=8000)})
    frame["class"] = rng.random(8000) < np.where(frame["flag"], 0.9, 0.05)
    frame["day"] = pd.Series(frame.index % 365).mask(frame.index % 8 == 0)
    assert dnb.train(frame, "class", time="day").predict_proba(frame[frame["flag"]])[True].mean() > 0.85


def test_a_column_that_gives_the_label_away_is_named_once(tmp_path):
    data = write(tmp_path / "rows.parquet", TRAIN.assign(refund=TRAIN["class"] * 7))
    result = run("train", data, "--target", "class", "--out", tmp_path / "model")
    assert (result.stdout + result.stderr).count("gives the label away") == 1
    assert dnb.load(tmp_path / "model").fitted.facts.giveaways == ["refund"]


@pytest.mark.parametrize("labels", [(0, 1), (0.0, 1.0), (False, True), ("0", "1"), ("FALSE", "TRUE")])
@pytest.mark.parametrize("ones", [1, 4])
def test_one_or_true_is_the_positive_class_however_common(labels, ones):
    frame = pd.DataFrame({"x": list("aaabb") * 40, "class": ([labels[1]] * ones + [labels[0]] * (5 - ones)) * 40})
    assert dnb.train(frame, "class").inspect()["positive"] == labels[1]
    assert dnb.cross_validate(frame, "class", structure="nb")["nb"].positive == labels[1]


@pytest.mark.parametrize("options", [{"key": "id", "ignore": "day"}, {"time": "day", "ignore": "id"}])
def test_many_classes_do_as_well_as_naive_bayes(options):
    rng = np.random.default_rng(0)
    labels, usual = rng.integers(300, size=43_000), rng.integers(20, size=(10, 300))
    columns = np.where(rng.random((10, 43_000)) < 0.4, usual[:, labels], rng.integers(20, size=(10, 43_000)))
    frame = pd.DataFrame(columns.T).add_prefix("c").assign(**{"class": labels, "id": range(43_000)}).astype(str)
    train, test = frame.assign(day=frame.index % 50)[3000:], frame[:3000]
    naive, default = (dnb.train(train, "class", structure=structure, **options) for structure in ("nb", "auto"))
    assert loss(default, test) < 1.01 * loss(naive, test)


def independent(seed, rows, signal):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    columns = {f"c{at}": np.where(rng.random(rows) < signal, labels, rng.integers(2, size=rows)) for at in range(6)}
    return pd.DataFrame(columns).astype(str).assign(x=rng.normal(size=rows), **{"class": labels})


def test_a_hundred_rows_that_suit_naive_bayes_get_just_that():
    tables, test = [independent(seed, 100, 0.4) for seed in range(10)], independent(99, 2000, 0.4)
    pairs = [[dnb.train(rows, "class", structure=structure) for structure in ("auto", "nb")] for rows in tables]
    assert np.mean([loss(auto, test) / loss(naive, test) for auto, naive in pairs]) < 1.01
    fallen_back = [pair for pair in pairs if pair[0].inspect()["stage"] == "naive Bayes"]
    assert len(fallen_back) >= 7
    for auto, naive in fallen_back:
        assert_close(auto.predict_proba(test), naive.predict_proba(test))


@pytest.mark.parametrize("is_xor", [False, True])
def test_the_check_refuses_what_the_latest_rows_contradict(is_xor):
    """The effect holds in every period but the last, so leaving out one period at a time still finds it."""
    rng, day = np.random.default_rng(0), np.arange(10_000) // 100
    a, b = rng.random((2, 10_000)) < 0.5
    frame = pd.DataFrame({"a": a, "b": b, "day": day})
    frame["class"] = rng.random(10_000) < np.where(a ^ (b & is_xor) ^ (day >= 90), 0.8, 0.2)
    assert dnb.train(frame, "class", time="day").predict_proba(frame)[True].between(0.4, 0.6).all()


def test_many_classes_of_many_numbers_train_in_bounded_memory(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"x{at}": rng.normal(size=5000).astype(np.float32) for at in range(100)}
    data = write(tmp_path / "rows.parquet", columns | {"y": np.sort(rng.integers(1000, size=5000)).astype(str)})
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    program = f"import dnb; dnb.train({str(data)!r}, 'y'); {peak}"
    assert int(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout) < 3 << 20


def test_too_many_counts_are_refused_before_they_are_allocated():
    rows = np.arange(90_000)
    table = pa.table({**{name: rows.astype(str) for name in "abc"}, "y": (rows % 1000).astype(str)})
    tracemalloc.start()
    with pytest.raises(dnb.DnbError, match="With 1,000 classes"):
        dnb.train(table, "y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 27


def test_a_whole_amount_that_each_customer_keeps_stays_a_feature():
    rng = np.random.default_rng(0)
    income = rng.lognormal(10, 0.5, 1000).round()
    people = pd.DataFrame({"income": income, "class": rng.normal(np.log(income), 0.5) > 10})
    rows = pd.concat([people] * 4).assign(spend=rng.normal(size=4000))
    assert loss(dnb.train(rows, "class"), rows) < 0.6

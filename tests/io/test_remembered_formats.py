"""A model remembers how its text files were read, for whatever the next file leaves open."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from tests.pipeline.support import Pipeline, assert_ended

AMOUNTS = "amount\ty\n" + "12,50\tlow\n950\tlow\n1.250\thigh\n2.400,75\thigh\n" * 10
DAY_FIRST = "day,y\n" + "20/01/2024,January\n17/02/2024,February\n" * 10
MONTH_FIRST = "day,y\n" + "01/20/2024,January\n02/17/2024,February\n" * 10
BARE = "1,2,a\n3,4,b\n" * 15


@pytest.fixture
def put(tmp_path):
    def put(text, name="new.txt", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return put


@pytest.fixture
def trained(put, tmp_path):
    def trained(text, target="y", encoding="utf-8", **options):
        named = {"encoding": encoding} if encoding == "shift-jis" else {}
        dnb.train(put(text, "old.txt", encoding), target, structure="nb", **named, **options).save(tmp_path / "model")
        return dnb.load(tmp_path / "model")

    return trained


@pytest.mark.parametrize(
    ("old", "options", "new", "expected"),
    [
        (AMOUNTS, {"decimal": ","}, "amount\tz\n950\ta\n1.250\ta\n", ["low", "high"]),
        (AMOUNTS, {}, "amount\tz\n950\ta\n1.250\ta\n", ["low", "high"]),
        (AMOUNTS, {}, "amount\n1.250\n", ["high"]),
        (AMOUNTS, {}, "amount\tversion\n1.250\t2.5\n", ["high"]),
        (AMOUNTS, {}, "amount,z\n2400.75,a\n1.250,a\n", ["high", "low"]),
        (DAY_FIRST, {}, "day,z\n01/02/2024,a\n", ["February"]),
        (MONTH_FIRST, {}, "day,z\n01/02/2024,a\n", ["January"]),
        (
            DAY_FIRST.replace("20/", "06/").replace("17/", "03/"),
            {"day_first": True},
            "day,z\n01/02/2024,a\n",
            ["February"],
        ),
        (DAY_FIRST, {}, "day,z\n01/02/2024,a\n02/28/2024,a\n", ["January", "February"]),
        (BARE, {"header": False, "target": "column3"}, "3,4,b\n1,2,a\n", ["b", "a"]),
        (BARE, {"header": False, "target": "column3"}, "3,4\n", ["b"]),
        (BARE, {"header": False, "target": "column3"}, "column2;column1\n4;3\n", ["b"]),
        ("x~y\n" + "p,q~a\nr,s~b\n" * 9, {"separator": "~"}, "z~x\n1,2~r,s\n", ["b"]),
        ("Sales export,,\nmonth,v,y\n" + BARE, {}, "Sales export,,\nmonth,v,y\n3,4,b\n", ["b"]),
    ],
)
def test_the_next_file_is_read_as_in_training_unless_it_shows_otherwise(old, options, new, expected, trained, put):
    assert trained(old, **options).predict(put(new)).to_pylist() == expected


def test_an_option_overrides_what_is_remembered(trained, put):
    assert trained(AMOUNTS).predict(put("amount\tz\n1.250\ta\n"), decimal=".").to_pylist() == ["low"]


@pytest.mark.parametrize(
    ("old", "options", "new", "message"),
    [
        (AMOUNTS, {}, "amount,z\n1.250,a\n", "`decimal=','`"),
        ("n;y\n" + "1;a\n2000;b\n" * 9, {}, "n;z\n1.250;a\n", "`decimal=','`"),
        (
            "a,1,2,9\nb,3,4,9\n" * 9,
            {"header": False, "target": "column1", "ignore": "column4"},
            "3,4,9\n",
            "3 columns.* 4",
        ),
        (
            "a,b,y\n" + "20/01/2024,20/01/2024,p\n20/02/2024,20/02/2024,q\n" * 9,
            {},
            "a,b\n01/20/2024,01/02/2024\n",
            "`day_first",
        ),
    ],
    ids=["another separator", "no mark in training", "columns have moved", "another column's order has changed"],
)
def test_what_training_cannot_settle_is_refused(old, options, new, message, trained, put):
    model = trained(old, **options)
    with pytest.raises(dnb.DnbError, match=message):
        model.predict(put(new))


@pytest.mark.parametrize("encoding", ["shift-jis", "utf-8", "utf-16"])
def test_the_encoding_is_remembered(encoding, trained, put):
    model = trained("city,y\n" + "東京都,a\n大阪府,b\n大阪府,b\n" * 9, encoding="shift-jis")
    assert model.predict(put("city,z\n東京都,1\n大阪府,2\n", encoding=encoding)).to_pylist() == ["a", "b"]


def test_the_order_of_dates_in_the_time_column_is_remembered(trained, put, tmp_path):
    model = trained("day,x,y\n" + "01/20/2024,p,a\n02/20/2024,q,b\n" * 9, time="day")
    new = put("day,x\n01/02/2024,p\n02/01/2024,q\n")
    assert dnb.score(model, new, tmp_path / "out", since="2024-02-01").predicted == {"a": 0, "b": 1}


def test_an_encoder_records_how_its_input_was_read(trained):
    model = trained("at;n;y\n" + "2024-01-20T10:00+01:00;1,5;a\n2024-02-20T10:00Z;2,5;b\n" * 9)
    hour, *_, number = (encoder.input for encoder in model.fitted.encoders)
    assert (hour.column, hour.part, hour.type, hour.time_zone) == ("at", "hour", "timestamp[us, tz=+01:00]", "+01:00")
    assert (number.type, number.text.header, number.text.separator, number.text.decimal) == ("double", True, ";", ",")


def test_a_model_of_ingested_files_remembers_them(put, tmp_path):
    dnb.ingest(put(AMOUNTS, "old.tsv"), tmp_path / "typed")
    model = dnb.train(tmp_path / "typed", "y", structure="nb")
    assert model.predict(put("amount\tz\n1.250\ta\n")).to_pylist() == ["high"]


def test_a_night_reads_a_new_file_like_those_before_it(tmp_path):
    pipeline = Pipeline(tmp_path, ingest={"accept": "amount"})
    pipeline.data.mkdir()
    (pipeline.data / "a.tsv").write_text(AMOUNTS + AMOUNTS.partition("\n")[2] * 9)
    assert_ended(pipeline.run(), "published")
    (pipeline.data / "b.tsv").write_text("amount\ty\n" + "950\tlow\n1.250\thigh\n" * 300)
    assert_ended(pipeline.run(), "published")
    assert dnb.load(pipeline.store).predict_proba({"amount": 1.25})["low"] > 0.9
    (pipeline.data / "a.tsv").unlink()
    pipeline.run(train={"categorical": ["y"], "feature": ["amount"]})
    copies = pq.read_table([*map(str, pipeline.store.rglob("rows"))])
    assert set(copies["amount"].to_pylist()) == {950, 1250}


def test_a_huge_cell_is_read_without_changing_the_hosts_limit(put):
    limit = csv.field_size_limit()
    model = dnb.train(put(f'x,y\n"{"long " * limit}",a\nshort,b\n'), "y", structure="nb")
    assert (model.inspect()["rows"], csv.field_size_limit()) == (2, limit)


def test_a_column_that_shows_another_mark_does_not_settle_a_doubtful_one(trained, put):
    model = trained("amount;lat;y\n" + "12,50;1,5;low\n1.250;2,5;high\n" * 10, decimal=",")
    with pytest.raises(dnb.DnbError, match="decimals or thousands"):
        model.predict(put("amount;lat\n950;1.5\n1.250;1.5\n"))


def test_the_decimal_mark_of_one_file_holds_for_the_next(put, tmp_path):
    put(AMOUNTS, "a.tsv"), put("amount\ty\n" + "1.250\thigh\n950\tlow\n" * 50, "b.tsv")
    assert dnb.train(tmp_path, "y", structure="nb").inspect()["columns"][0]["cuts"][0] > 12.5


def test_a_header_is_not_taken_for_a_row(trained, put):
    model = trained("a,k,u\nb,l,v\n" * 9, "column3", header=False)
    with pytest.raises(dnb.DnbError, match="looks like a header"):
        model.update(put("kind,size,label\n" + "a,k,u\nb,l,v\n" * 9))


def test_the_separator_holds_where_the_labels_are_absent(trained, put):
    model = trained("Smith, J;u\nLee, K;v\n" * 9, "column2", header=False, separator=";")
    assert model.predict(put("Smith, J\nLee, K\n")).to_pylist() == ["u", "v"]


@pytest.mark.parametrize("encoding", ["cp1251", "koi8-r", "utf-32"])
def test_a_model_scores_the_file_that_it_was_trained_on(put, encoding):
    path = put("city,n,y\n" + "Шуя,1,a\nЮжный,1,b\n" * 20, encoding=encoding)
    assert dnb.train(path, "y", structure="nb", encoding=encoding).predict(path).to_pylist()[:2] == ["a", "b"]


def test_cross_validation_reads_as_its_model_did(trained, put):
    model = trained(AMOUNTS.replace("\t", ";"))
    assert dnb.cross_validate(put("amount;y\n" + "950;low\n1.250;high\n" * 30), model=model)["nb"].accuracy == 1


def test_an_update_records_a_format_where_there_was_none(put):
    model = dnb.train(pa.table({"amount": [12.5, 950, 1250] * 9, "y": ["low", "low", "high"] * 9}), "y", structure="nb")
    assert model.update(put(AMOUNTS)).predict(put("amount\n1.250\n")).to_pylist() == ["high"]

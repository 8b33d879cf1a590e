import bz2
import csv
import gzip
import io
import json
import lzma
import re
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from dnb.dataset.source import one_row
from dnb.io.opening import open_source
from dnb.io.storage.folder import Folder
from dnb.io.storage.locations import write_whole
from dnb.io.text import delimited, streams
from tests.support import assert_close, assert_refused, invoke, proba, run, shared, snapshot


def orders(count=90):
    rng = np.random.default_rng(0)
    late = rng.random(count) < 0.4
    return pa.table(
        {
            "city": rng.choice(["Köln", "New\nYork", "Paris, TX", "NA", "None"], count),
            "code": rng.choice(["007", "012", "120"], count),
            "amount": pa.array(rng.normal(50 + 20 * late, 9).round(2), mask=np.arange(count) % 9 == 4),
            "day": [date(2024, 1, 1) + timedelta(int(days)) for days in rng.integers(300, size=count)],
            "y": np.where(late, "late", "early"),
        }
    )


def as_csv(cell=lambda value: value, **dialect):
    table, out = orders(), io.StringIO()
    rows = ([cell(value) for value in row.values()] for row in table.to_pylist())
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([table.column_names, *rows])
    return out.getvalue()


def dated(spelling):
    return as_csv(lambda value: value.strftime(spelling) if isinstance(value, date) else value)


def put(folder, content, name="rows.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def nb(data, target="y", **options):
    return dnb.train(data, target, structure="nb", **options)


def in_blocks(monkeypatch, size):
    monkeypatch.setattr(streams, "BLOCK_BYTES", size)


def first_row(path):
    source = open_source(path)
    return pa.table(one_row(source, 0, source.columns)).to_pylist()[0]


CLEAN = as_csv()
LINES = "".join(json.dumps(row, default=str) + "\n" for row in orders().to_pylist())
SPELLINGS = {
    "clean.csv": CLEAN,
    "tabs.tsv": as_csv(delimiter="\t"),
    "pipes.txt": as_csv(delimiter="|"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "windows.csv": as_csv(lineterminator="\r\n").encode("cp1252"),
    "utf-16.csv": CLEAN.encode("utf-16"),
    "blank-rows.csv": CLEAN.replace("late\n", "late\n\n,,,,\n"),
    "title.csv": "Sales report,,,,\n\n" + CLEAN,
    "decimal-commas.csv": as_csv(lambda v: str(v).replace(".", ",") if isinstance(v, float) else v, delimiter=";"),
    "question-marks.csv": as_csv(lambda value: "?" if value is None else value),
    "na.csv": as_csv(lambda value: "NA" if value is None else value),
    "day-first.csv": dated("%d/%m/%Y"),
    "month-first.csv": dated("%m/%d/%Y"),
    "month-names.csv": dated("%d %b %Y"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "clean.jsonl": LINES,
    "day-first.jsonl": re.sub(r"(2024)-(..)-(..)", r"\3/\2/\1", LINES),
    "packed.jsonl.gz": gzip.compress(LINES.encode("utf-8-sig")),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_model_of_the_typed_table(tmp_path, name):
    assert nb(put(tmp_path, SPELLINGS[name], name)).version == nb(orders()).version


def test_spaces_after_commas_are_not_part_of_a_cell(tmp_path):
    assert first_row(put(tmp_path, "a, b, y\n1, x, p\n2, z, q\n")) == {"a": 1, "b": "x", "y": "p"}
    quoted = 'a, b, y\n1, "Paris, TX", p\n2, "z", q\n3, , q\n'
    assert first_row(put(tmp_path, quoted)) == {"a": 1, "b": "Paris, TX", "y": "p"}


def test_columns_that_differ_only_in_case_keep_their_own_types(tmp_path):
    path = put(tmp_path, "a,A,y\n1,x,p\n2,z,q\n")
    assert first_row(path) == {"a": 1, "A": "x", "y": "p"}
    assert dnb.score(nb(path), path, tmp_path / "out").unseen == {}


def test_na_is_a_value_in_a_file_of_nothing_else_if_another_shows_that_the_column_is_text(tmp_path):
    put(tmp_path, "country,y\nNA,p\nNA,q\n", "a.csv")
    put(tmp_path, "country,y\nDE,p\nFR,q\n", "b.csv")
    assert first_row(tmp_path)["country"] == "NA"


def test_an_empty_json_object_is_missing(tmp_path):
    assert first_row(put(tmp_path, '{"a": {}, "y": "p"}\n', "rows.jsonl")) == {"a": None, "y": "p"}


@pytest.mark.parametrize(
    ("content", "target", "phrases", "option"),
    [
        ("1,a\n2,b\n3,a\n", "column2", ["no header", "--no-header"], ["--no-header"]),
        ("d,y\n01/02/2024,a\n03/04/2024,b\n", "y", ["01/02/2024", "--day-first"], ["--day-first"]),
        ("x,y\n1,Yes\n2,yes\n3,no\n", "y", ["only in case", "--label-case"], ["--label-case", "lower"]),
        ("x;y\n1,234;a\n2,345;b\n", "y", ["1,234", "--decimal"], ["--decimal", ","]),
        ("x;y\n1.234;a\n2.345;b\n", "y", ["1.234", "--decimal"], ["--decimal", "."]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, content, target, phrases, option):
    command = "train", put(tmp_path, content), "--target", target, "--structure", "nb", "--out", tmp_path / "m.dnb"
    assert_refused(invoke(*command), *phrases)
    run(*command, *option)
    assert len(dnb.load(tmp_path / "m.dnb").classes) == 2


def test_text_far_into_a_number_column_is_reported_with_file_line_and_value(tmp_path, monkeypatch):
    in_blocks(monkeypatch, 1 << 14)
    path = put(tmp_path, "x,y\n" + "1,a\n2,b\n" * 10_000 + "oops,a\n")
    with pytest.raises(dnb.DnbError, match=r"rows.csv, line 20,002, has 'oops' in column 'x'"):
        nb(path)
    assert nb(path, categorical="x").fitted.encoders[0].coding.values.to_pylist() == ["1", "2", "oops"]


@pytest.mark.parametrize(("late", "type_"), [("1.6", pa.float64()), ("007", pa.string())])
def test_a_late_value_widens_its_column(tmp_path, monkeypatch, late, type_):
    in_blocks(monkeypatch, 1 << 14)
    source = open_source(put(tmp_path, "x,y\n" + "1,a\n2,b\n" * 10_000 + f"{late},a\n"))
    assert (source.type_of("x"), str(one_row(source, 20_000, ["x"])["x"][0])) == (type_, late)


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("ragged.csv", "x,y\n" + "1,a\n" * 30 + "1,a,b\n2,b\n", "line 32"),
        ("open.csv", "x,y\n" + "1,a\n" * 3000 + '2,"b\n3,a\n4,b\n', "never closed"),
        ("cut.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-40], "cut short"),
        ("wrong.csv.xz", lzma.compress(CLEAN.encode())[:-40], "corrupt"),
        ("cut.jsonl", LINES[:-9], "line 90"),
        ("header.csv", "x,y", "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_a_broken_file_is_refused_by_name(tmp_path, name, content, phrase):
    with pytest.raises(dnb.DnbError, match=phrase) as refusal:
        nb(put(tmp_path, content, name))
    assert name in str(refusal.value)


@pytest.mark.parametrize(("name", "content"), [("a.csv", "x,y\n{},p\n"), ("a.jsonl", '{{"x": {}, "y": "p"}}\n')])
def test_integers_above_2_to_the_53_survive(tmp_path, name, content):
    assert first_row(put(tmp_path, content.format(2**53 + 1), name))["x"] == 2**53 + 1


def test_json_lines_may_gain_a_field_or_a_wider_type(tmp_path, monkeypatch):
    in_blocks(monkeypatch, 16)
    rows = [{"n": 1, "at": "2024-01-01"}, {"n": 1.5, "at": "2024-01-01T10:00:00.5Z", "new": "x"}, {"at": "2024-01-02"}]
    source = open_source(put(tmp_path, "\n".join(map(json.dumps, rows)), "rows.jsonl"))
    types = {name: source.type_of(name) for name in source.columns}
    assert (source.rows, types) == (3, {"n": pa.float64(), "at": pa.timestamp("us", "UTC"), "new": pa.string()})


def test_a_json_field_that_starts_null_is_text_if_it_was_in_another_file(tmp_path, monkeypatch):
    in_blocks(monkeypatch, 16)
    put(tmp_path, '{"code": "V45"}\n', "a.jsonl")
    put(tmp_path, '{"code": null}\n{"code": 250}\n', "b.jsonl")
    assert one_row(open_source(tmp_path), 2, ["code"])["code"].to_pylist() == ["250"]


def test_a_csv_is_parsed_once_however_many_passes(tmp_path, monkeypatch):
    opened, open_csv = [], delimited.csv.read_csv
    monkeypatch.setattr(delimited.csv, "read_csv", lambda *options: opened.append(1) or open_csv(*options))
    dnb.train(put(tmp_path, CLEAN), "y", structure="kdb")
    assert len(opened) == 1


def test_scoring_and_evaluating_read_a_csv_with_the_models_types(tmp_path):
    model = nb(orders())
    path = put(tmp_path, " CODE ,extra,city,amount,day,y\n120,?,NA,61,2024-03-01,late\n")
    typed = pa.table({"code": ["120"], "city": ["NA"], "amount": [61.0], "day": [date(2024, 3, 1)]})
    assert_close(proba(model, path), proba(model, typed))
    assert dnb.score(model, path, tmp_path / "out").unseen == {}
    assert dnb.evaluate(model, path)["rows"] == 1


@pytest.mark.parametrize(
    ("name", "target", "rows", "options"),
    [
        ("bank-full.csv", "y", 45_211, {}),
        ("adult.data", "column15", 32_561, {"header": False}),
        ("Telco-Customer-Churn.csv", "Churn", 7043, {}),
        ("titanic.csv", "Survived", 891, {}),
        ("WA_Fn-UseC_-HR-Employee-Attrition.csv", "Attrition", 1466, {}),
        ("sms.tsv", "column1", 5574, {"header": False}),
    ],
)
def test_real_files_train_with_options_only_where_there_is_no_header(name, target, rows, options):
    path = shared(f"data/raw/{name}")
    model = nb(path, target, **options)
    assert (model.fitted.counts.classes.rows, len(model.classes)) == (rows, 2)
    if options:
        with pytest.raises(dnb.DnbError, match="`header=False`"):
            nb(path, target)


def test_ingest_writes_typed_parquet_in_the_sources_partitions_and_replaces_its_own(tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    put(data, CLEAN, "shop=a/rows.csv")
    second = put(data, SPELLINGS["title.csv"], "shop=b/rows.csv")
    run("ingest", data, out)
    assert pq.read_table(out / "shop=b").equals(orders())
    assert nb(out).version == nb(data).version
    second.unlink()
    run("ingest", data, out)
    assert (open_source(out).rows, sorted(path.name for path in out.iterdir())) == (90, ["_manifest.json", "shop=a"])


def test_an_ingested_column_without_values_takes_its_type_from_other_files(tmp_path):
    put(tmp_path, "x,y\nred,p\n", "data/a.csv")
    dnb.ingest(put(tmp_path, "x,y\n,q\n", "data/b.csv").parent, out := tmp_path / "out")
    pq.write_table(pa.table({"x": [1], "y": ["p"]}), min(out.glob("*.parquet")))
    assert open_source(out).type_of("x") == pa.int64()


def test_ingest_reads_and_writes_remote_folders(tmp_path):
    root = f"memory://{tmp_path.name}"
    write_whole(f"{root}/data/rows.csv.gz", SPELLINGS["packed.csv.gz"])
    dnb.ingest(f"{root}/data", f"{root}/out")
    assert nb(f"{root}/out").version == nb(orders()).version
    assert len(Folder(f"{root}/out").files()) == 2


def test_an_ingest_that_fails_changes_nothing(tmp_path):
    data, out = put(tmp_path, CLEAN, "data/a.csv").parent, tmp_path / "out"
    run("ingest", data, out)
    before = snapshot(out)
    put(data, CLEAN + "a,b\n", "b.csv")
    assert_refused(invoke("ingest", data, out), "b.csv")
    assert snapshot(out) == before


@pytest.mark.parametrize("name", ["mine.parquet", "_manifest.json"])
def test_ingest_leaves_a_folder_with_other_files_alone(tmp_path, name):
    out = put(tmp_path, "mine", f"out/{name}").parent
    assert_refused(invoke("ingest", put(tmp_path, CLEAN), out), name, "did not write")
    assert snapshot(out) == {name: b"mine"}


def test_a_source_with_no_rows_replaces_no_ingest(tmp_path):
    dnb.ingest(put(tmp_path, "x,y\n1,a\n"), tmp_path / "out")
    with pytest.raises(dnb.DnbError, match="no rows"):
        dnb.ingest(put(tmp_path, "x,y\n"), tmp_path / "out")
    assert open_source(tmp_path / "out").rows == 1

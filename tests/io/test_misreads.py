"""Exports as people really have them. Each is read rightly, or refused for its real cause."""

import gzip
import json
import resource
import signal
import subprocess
import sys
import zipfile
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

import dnb
from dnb.io.opening import open_source
from dnb.io.text import delimited, streams
from tests.io.test_text_files import in_blocks, nb, put
from tests.support import assert_close


def read(path):
    source = open_source(path)
    batches = source.scan(source.columns).batches(use_threads=False)
    rows = [row for batch in batches for row in pa.table(batch.columns).to_pylist()]
    return {name: [row[name] for row in rows] for name in source.columns}


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


@pytest.mark.parametrize(
    "keys",
    [
        ["1.10", "1.1", "12E3"],
        ["+47", "47", "5%"],
        ["1,000", "01/02/2024", "NA"],
        [1, 22, -3],
        ["A ", " B", "e\u0301"],
        ["12", "12 ", "13"],
    ],
)
@pytest.mark.parametrize("role", ["key", "keep"])
@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_a_key_or_a_kept_column_comes_out_as_it_went_in(tmp_path, keys, role, name):
    rows = [{"id": key, "x": at % 2, "y": at % 2} for at, key in enumerate(keys * 4)]
    as_csv = lines("id,x,y", *('"{id}",{x},{y}'.format(**row) for row in rows))
    data = put(tmp_path, as_csv if name == "rows.csv" else lines(*map(json.dumps, rows)), name)
    model = nb(data, **{"key": "id"} if role == "key" else {"ignore": "id"})
    dnb.score(model, data, tmp_path / "out", keep=["id"] * (role == "keep"))
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == keys * 4


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_codes_named_categorical_stay_apart(tmp_path, name):
    pairs = [("250.1", "a"), ("250.10", "b"), ("1E2", "a"), ("100", "b")] * 9
    text = (
        lines("code,y", *map(",".join, pairs))
        if name == "rows.csv"
        else lines(*(f'{{"code": {code}, "y": "{label}"}}' for code, label in pairs))
    )
    assert nb(data := put(tmp_path, text, name), categorical="code").predict(data).to_pylist()[:4] == list("abab")


def test_codes_that_were_all_integers_in_training_keep_their_text_later(tmp_path):
    model = nb(data := put(tmp_path, lines("code,y", *["250,a", "251,b", "251,b"] * 9)), categorical="code")
    later = put(tmp_path, lines("code", "250", "0250", "V45", *["251"] * 30), "later.csv")
    assert model.predict(later).to_pylist()[:3] == ["a", "b", "b"]
    assert list(model.predict(pd.read_csv(data, dtype=str)))[:3] == ["a", "b", "b"]


def test_json_codes_of_which_only_some_are_strings_keep_their_text(tmp_path):
    data = put(tmp_path, lines(*['{"code": 250.10, "y": "a"}', '{"code": "V45", "y": "b"}'] * 9), "rows.jsonl")
    assert nb(data, categorical="code").fitted.encoders[0].coding.values.to_pylist() == ["250.10", "V45"]


def test_json_keeps_long_integers_apart_and_takes_pythons_nan(tmp_path):
    rows = [{"id": 2**64 + at, "x": x, "note": '"x": NaN'} for at, x in enumerate([1.5, np.nan, -np.inf])]
    found = read(put(tmp_path, lines(*map(json.dumps, rows)), "rows.jsonl"))
    assert (list(map(int, found["id"])), found["x"][:2], found["note"][0]) == (
        [row["id"] for row in rows],
        [1.5, None],
        '"x": NaN',
    )
    assert found["x"][2] < -1e300


@pytest.mark.parametrize(("cell", "missing"), [("%s", None), ("[%s]", [None]), ('{"a": %s}', {"a": None})])
def test_nan_in_json_is_missing_at_any_depth_and_leaves_integers_whole(tmp_path, cell, missing):
    rows = (f'{{"x": {cell % value}}}' for value in (2**53 + 1, "NaN"))
    assert read(put(tmp_path, lines(*rows), "rows.jsonl"))["x"] == [json.loads(cell % (2**53 + 1)), missing]


def test_every_member_of_a_zip_counts_whatever_its_order_of_columns(tmp_path):
    with zipfile.ZipFile(data := tmp_path / "export.zip", "w") as archive:
        for name, text in {
            "./a.csv": "x,y\n1,p\n",
            "README.txt": "Hello",
            "_b/c.csv": "Y;x\nq;2,5\n",
            "__MACOSX/._a.csv": "\0",
        }.items():
            archive.writestr(name, text.replace("Y", "y"))
    assert read(data) == {"x": [1, 2.5], "y": ["p", "q"]}
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr("d.csv", "other,names\n1,r\n")
    with pytest.raises(dnb.DnbError, match=r"export.zip/d.csv has other columns"):
        read(data)


@pytest.mark.parametrize("closing", ['12" pipe', '12"', "bolt"])
@pytest.mark.parametrize("gap", [1, 50])
def test_stray_quotes_swallow_no_rows(tmp_path, closing, gap):
    odd = {30: '"big', 30 + gap: closing}
    with pytest.raises(dnb.DnbError, match=r"quote that is never closed.*big"):
        read(put(tmp_path, lines("x,n,part,y", *(f"{at},1,{odd.get(at, 'bolt')},a" for at in range(200)))))


@pytest.mark.parametrize("block", [64, 1 << 24])
def test_quotes_are_read_as_they_were_meant_and_other_backslashes_stay(tmp_path, monkeypatch, block):
    in_blocks(monkeypatch, block)
    written = {
        r'"say \"hi\", then go"': 'say "hi", then go',
        r'"a 5\""': 'a 5"',
        r"C:\temp\new": r"C:\temp\new",
        '"C:\\temp\\"': "C:\\temp\\",
        '"Roses, red\nViolets, blue\n""Sugar"", sweet"': 'Roses, red\nViolets, blue\n"Sugar", sweet',
        '12" pipe': '12" pipe',
        ' "Paris, TX"': "Paris, TX",
    }
    assert (
        read(put(tmp_path, lines("text,y", *(f"{cell},a" for cell in [*written] * 3))))["text"]
        == [*written.values()] * 3
    )


@pytest.mark.parametrize("piece", range(4, 24))
def test_no_cell_changes_where_a_block_is_parsed_in_pieces(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(delimited, "_PIECE_BYTES", piece)
    cells = ["a\r\nb", "longer than the smaller pieces", "c"] * 3
    assert read(put(tmp_path, lines("text,y", *(f'"{cell}",a' for cell in cells))))["text"] == cells


def test_sparse_rows_and_blank_names_lose_nothing(tmp_path):
    bare = put(tmp_path, lines("1,,,,p", "2,,,,q", *["1,2,3,4,p", "2,3,4,5,q"] * 15))
    assert nb(bare, "column5", header=False).inspect()["rows"] == 32
    survey = put(tmp_path, lines("age,Films seen,,,,,y", *["20,One,Two,,,Five,a", "21,,,Three,Four,,b"] * 9))
    assert (
        nb(survey).features
        == nb(pd.read_csv(survey)).features
        == ["Films seen", *(f"Unnamed: {n}" for n in range(2, 6)), "age"]
    )
    assert len(read(survey)) == 7


@pytest.mark.parametrize("header", ["Unnamed: 0,x,y", ",x,y", '"x","y"'])
def test_saved_row_numbers_are_no_feature(tmp_path, header):
    data = put(tmp_path, lines(header, *(f"{at},{at % 3},{'ab'[at // 20]}" for at in range(40))))
    assert nb(data).features == nb(pd.read_csv(data)).features == ["x"]


BODY = [f"c{at},{10 + at},{['no', 'yes'][at % 2]}" for at in range(30)]


@pytest.mark.parametrize("last", ["Total,735,15", "GRAND TOTAL:,,", ",735,15", "c30,5,NA", "c30,5,#N/A"])
def test_neither_a_total_nor_a_missing_label_is_a_class(tmp_path, last, caplog):
    model = nb(put(tmp_path, lines("name,amount,y", *BODY, last)))
    assert (model.classes, model.inspect()["rows"]) == (["no", "yes"], 30)
    assert "rows.csv" in caplog.text


@pytest.mark.parametrize("size", [30, 120_000])
@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([], ["Total,{},Total", "Source: ONS,,"]),
        ([], ["Total,{},15", "Average,7,0.5", "Grand Total,{},15"]),
        ([], ["Total (all),{},15"]),
        ([], [",{},15"]),
        ([], ["All,{},All"]),
        (["Total,{},15"], []),
        ([], ["NAME,Amount,Y"]),
    ],
)
def test_summaries_around_a_table_of_any_size_are_no_rows(tmp_path, size, above, below):
    body = [f"c{at},7,{['no', 'yes'][at % 2]}" for at in range(size)]
    model = nb(put(tmp_path, lines("name,amount,y", *above, *body, *below).replace("{}", str(7 * size))))
    assert (model.classes, model.inspect()["rows"]) == (["no", "yes"], size)


@pytest.mark.parametrize("size", range(1632, 1640))
def test_a_total_is_found_wherever_a_block_ends(tmp_path, monkeypatch, size):
    in_blocks(monkeypatch, 10 * 1638)
    body = [f"c{at:04},7,{'ab'[at % 2]}" for at in range(size)]
    model = nb(put(tmp_path, lines("name,amount,y", *body, f"Total,{7 * size},15", "Source: ONS,,")))
    assert (model.classes, model.inspect()["rows"]) == (["a", "b"], size)


@pytest.mark.parametrize("last", ["Total,12,yes", "c30,735,no", '"Invoice\nTotal",5,no', r'"5"" disk C:\",5,no'])
def test_a_last_row_that_is_no_total_stays(tmp_path, last):
    assert nb(put(tmp_path, lines("name,amount,y", *BODY, last))).inspect()["rows"] == 31


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (lines("id,y,x", "100,a,0,", "101,b,1,"), {"id": 100, "y": "a", "x": 0, "Unnamed: 3": None}),
        (lines('"id",country', "1,NA", "2,DE"), {"id": 1, "country": "NA"}),
        (lines("a,b,y", "NA,?,p", *["1,2,p"] * 30), {"a": None, "b": None, "y": "p"}),
        (lines(",Unnamed: 0,y", "0,5,p", "1,6,q"), {"Unnamed: 0.1": 0, "Unnamed: 0": 5, "y": "p"}),
        (lines('"x" "y"', '1.5 "p"', '2 "q"'), {"x": 1.5, "y": "p"}),
        (lines("FEA1,PAR1", "1,2"), {"FEA1": 1, "PAR1": 2}),
        (lines("{id},y", "1,2"), {"{id}": 1, "y": 2}),
        (lines("city", "New York City", "Salt Lake City", "Sioux Falls City"), {"city": "New York City"}),
        (lines("x", '""', "1", "2"), {"x": None}),
        (lines("tag,y", "#WOW!,p", "#YES!,q"), {"tag": "#WOW!", "y": "p"}),
        (lines("x,y", "#¡DIV/0!,p", "#NV,q", "#ÜBERLAUF!,q", "2,p"), {"x": None, "y": "p"}),
    ],
)
def test_files_that_resemble_another_kind(tmp_path, text, first):
    assert {name: cells[0] for name, cells in read(put(tmp_path, text)).items()} == first


@pytest.mark.parametrize(
    "text",
    [
        lines("c,n,y", *BODY, '"red,1,no', *BODY, 'red",1,no').replace("\n", "\r"),
        lines("c,n,y", *BODY, '"red,1,no', *BODY, 'red",1,no').replace(",", ", "),
        lines("c,n,y", *BODY, '"red,1,no', "", *BODY, "", '"",1,no', 'red",1,no'),
        lines("c,n,y", *BODY, '",1,no', '",2,no', *BODY),
    ],
    ids=["returns", "spaces", "blanks", "ditto marks"],
)
def test_stray_quotes_are_seen_in_any_dialect(tmp_path, text):
    with pytest.raises(dnb.DnbError, match="quote that is never closed"):
        read(put(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines("name,amount,y", *BODY, "amount,name,y", "5,c,no"), "header in another order"),
        (lines("n;y", *(f"{at};a" for at in range(2000)), "1.250;b"), "decimals or thousands"),
        (lines("n;y", *(f"{at};a" for at in range(20_000)), "1.250;b"), "decimals or thousands"),
    ],
    ids=["header", "early mark", "late mark"],
)
def test_what_turns_up_late_is_not_guessed(tmp_path, text, cause):
    with pytest.raises(dnb.DnbError, match=cause):
        nb(put(tmp_path, text))


def test_marks_among_labels_in_capitals_are_no_classes(tmp_path):
    labels = ["HIGH", "LOW", "NA", "NULL", "#N/A", "#REF!"] * 3
    assert nb(put(tmp_path, lines("x,y", *(f"{at % 2},{one}" for at, one in enumerate(labels))))).classes == labels[:2]


def test_a_value_that_only_looks_like_a_total_or_like_missing_stays(tmp_path):
    assert nb(put(tmp_path, lines("brand,y", *["Shell,EU", "Total,NA"] * 9))).classes == ["EU", "NA"]


@pytest.mark.parametrize("second", [",Response,Response", "Name,EUR,Outcome"])
def test_a_second_header_is_named(tmp_path, second):
    with pytest.raises(dnb.DnbError, match="second header"):
        nb(put(tmp_path, lines("name,amount,y", second, *BODY)))


def test_rs_table_with_row_names_and_bare_na(tmp_path):
    text = lines('"x" "where" "y"', '"1" 1.5 "New York" "p"', '"2" NA NA "q"', '"3" 2 "NA" NA')
    assert read(put(tmp_path, text, "r.txt")) == {
        "Unnamed: 0": [1, 2, 3],
        "x": [1.5, None, 2],
        "where": ["New York", None, "NA"],
        "y": ["p", "q", None],
    }


def test_a_spreadsheets_errors_are_missing_and_reported(tmp_path, caplog):
    assert read(put(tmp_path, lines("ratio,y", "#DIV/0!,a", "1.5,b", "#VALUE!,a", "#NAME?,b")))["ratio"] == [
        None,
        1.5,
        None,
        None,
    ]
    assert "'ratio' of rows.csv, 3 cells" in caplog.text


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('"$67,349"', 67_349),
        ("2024-01-02 03:00:00 UTC", "2024-01-02T03:00Z"),
        ("2024-01-02 03:00:00.5 -0800", "2024-01-02T11:00:00.5Z"),
        ("31/01/2024 03:00 +05:30", "2024-01-30T21:30Z"),
    ],
)
def test_ordinary_cells(tmp_path, cell, value):
    expected = datetime.fromisoformat(value) if isinstance(value, str) else value
    assert read(put(tmp_path, lines("x,y", f"{cell},a"), "census.test"))["x"] == [expected]


def test_a_workbook_gives_the_model_of_its_frame(tmp_path):
    frame = pd.DataFrame(
        {
            "n": [1, 2] * 9,
            "x": [0.1, None, 2.5] * 6,
            "code": ["007", "12"] * 9,
            "day": pd.date_range("2024", periods=18).date,
        }
    )
    frame.assign(y=["a", "b"] * 9).to_excel(tmp_path / "book.xlsx", index=False, startrow=2)
    assert nb(tmp_path / "book.xlsx").version == nb(frame.assign(y=["a", "b"] * 9)).version


@pytest.mark.parametrize(("write", "format_"), [(orc.write_table, "ORC"), (feather.write_feather, "Feather")])
@pytest.mark.parametrize("name", ["rows.bin", "rows.parquet", "rows.csv"])
def test_another_format_is_named(tmp_path, write, format_, name):
    write(pa.table({"y": [1]}), tmp_path / name)
    with pytest.raises(dnb.DnbError, match=f"{name} is in the format .*{format_}"):
        nb(tmp_path / name)


def test_all_bad_columns_are_listed_at_once(tmp_path, monkeypatch):
    in_blocks(monkeypatch, 1 << 10)
    rows = [f"{at},{at}.5,{at % 2}" for at in range(900)]
    rows[300], rows[800] = "oops,1,0", "1,about 3,1"
    with pytest.raises(
        dnb.DnbError, match=r"line 302, has 'oops' in column 'a'.*line 802, has 'about 3' in column 'b'"
    ):
        nb(put(tmp_path, lines("a,b,y", *rows)))


def test_labels_that_are_all_unknown_are_shown():
    model = nb(pa.table({"x": ["p", "q"], "y": ["no", "yes"]}))
    with pytest.raises(dnb.DnbError, match=r"holds 'no.', 'yes.'"):
        dnb.evaluate(model, pa.table({"x": ["p", "q"], "y": ["no.", "yes."]}))


def test_sparse_and_interval_columns():
    bands = pd.cut([1, 7] * 20, [0, 5, 10])
    frame = pd.DataFrame(
        {"x": pd.arrays.SparseArray([0.0, 1.0] * 20), "band": bands, "range": bands.astype("interval")}
    )
    model = nb(frame.assign(y=["a", "b"] * 20))
    assert_close(list(model.predict_proba(frame.iloc[1].to_dict()).values()), model.predict_proba(frame).iloc[1])
    assert model.features == ["band", "range", "x"]


def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch):
    in_blocks(monkeypatch, 1 << 20)
    monkeypatch.setattr(streams, "MOST_ROW_BYTES", 1 << 21)
    with pytest.raises(dnb.DnbError, match="a row of over 2 MiB"):
        nb(put(tmp_path, gzip.compress(b'{"y": "a"}\n{"y": "' + b"a" * (1 << 23)), "rows.jsonl.gz"))


@pytest.mark.parametrize("distinct", [3, 100])
def test_long_cells_come_a_few_at_a_time(tmp_path, distinct):
    texts = pa.array([f"{at:050000}" for at in range(distinct)])
    column = pa.DictionaryArray.from_arrays(pa.array(np.arange(20_000, dtype=np.int32) % distinct), texts)
    pq.write_table(
        pa.table({"text": column}), tmp_path / "rows.parquet", store_schema=False, dictionary_pagesize_limit=1 << 24
    )
    sizes = [batch.rows for batch in open_source(tmp_path / "rows.parquet").scan(["text"]).batches(use_threads=False)]
    assert (sum(sizes), max(sizes) * 50_000 < 1 << 27) == (20_000, True)


def job(folder, script, **options):
    (scratch := folder / "scratch").mkdir()
    environment = {"TMPDIR": str(scratch), "NUMBA_CACHE_DIR": str(folder / "kernels"), "PATH": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True, **options
    )
    return done, list(scratch.iterdir())


def test_a_killed_job_leaves_no_copy(tmp_path):
    put(tmp_path, "x,y\n1,a\n")
    script = (
        "import os; from dnb.io.opening import open_source; kept = open_source('rows.csv'); os.kill(os.getpid(), 9)"
    )
    done, left = job(tmp_path, script)
    assert (done.returncode, left) == (-signal.SIGKILL, [])


def test_a_disk_without_room_is_named_and_stops_no_kernel(tmp_path):
    put(tmp_path, lines("x,y", *['"1",a'] * 2000))
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    done, _ = job(tmp_path, "from dnb.io.opening import open_source; open_source('rows.csv')", **limited)
    assert f"DnbError: The disk of {tmp_path}/scratch cannot be written" in done.stderr


@pytest.mark.parametrize("keys", [["12", "13", "14"], [12, 13, 14]])
def test_a_json_key_keeps_its_type_beside_pythons_nan(tmp_path, keys):
    rows = [{"id": key, "x": at % 2, "z": [1, np.nan], "y": at % 2} for at, key in enumerate(keys * 4)]
    data = put(tmp_path, lines(*map(json.dumps, rows)), "rows.jsonl")
    dnb.score(nb(data, key="id"), data, tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == keys * 4


def test_the_space_after_a_separator_is_no_part_of_a_key(tmp_path):
    data = put(tmp_path, lines("x, id, y", *["1, A, a", "2, B, b"] * 4))
    dnb.score(nb(data, key="id"), data, tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == ["A", "B"] * 4


def test_subtotals_between_the_rows_are_no_class(tmp_path):
    data = put(tmp_path, lines("y,x", *["a,1", "b,2", "a,3", "Subtotal,6"] * 5, "b,4"))
    assert nb(data).classes == ["a", "b"]


def test_labels_that_are_one_number_are_not_merged_in_silence(tmp_path):
    data = put(tmp_path, lines("x,y", *["1,250.1", "2,250.10"] * 5))
    with pytest.raises(dnb.DnbError, match=r"'250.1', '250.10'.*categorical"):
        nb(data)
    assert nb(data, categorical="y").classes == ["250.1", "250.10"]
    assert nb(put(tmp_path, lines("x,y", *["1,1", "2,1.0", "3,0.5"] * 5))).classes == [0.5, 1]


def test_labels_that_are_one_number_are_noticed_across_files(tmp_path):
    for name, label in ("a.csv", "250.1"), ("b.csv", "250.10"):
        put(tmp_path, lines("x,y", *[f"1,{label}", "2,7.5"] * 5), name)
    with pytest.raises(dnb.DnbError, match=r"'250.1', '250.10'.*b.csv.*categorical"):
        nb(tmp_path)


def test_an_empty_file_of_json_lines_has_no_rows(tmp_path):
    model = nb(put(tmp_path, lines("x,y", "1,a", "2,b")))
    with pytest.raises(dnb.DnbError, match="no rows"):
        dnb.score(model, put(tmp_path, "", "rows.jsonl"), tmp_path / "out")


@pytest.mark.parametrize(
    ("values", "encoding"),
    [(pair, "utf-8") for pair in (["≤18", "≥65"], ["✓", "✗"], ["€ low", "€€€€"])]
    + [(pair, "cp1252") for pair in (["€", "€€€€"], ["±1°", "½"], ["óþýður", "¡¡¡É « é »"])],
)
@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_symbols_do_not_decide_the_encoding(tmp_path, values, encoding, name):
    frame = pd.DataFrame({"x": values * 200, "city": "Oslo", "n": np.arange(400) * 37 % 1000})
    as_json = frame.to_json(orient="records", lines=True, force_ascii=False)
    text = frame.to_csv(index=False) if name == "rows.csv" else as_json
    assert read(put(tmp_path, text.encode(encoding), name))["x"] == values * 200


@pytest.mark.parametrize(
    ("city", "encoding"), [("Москва", "cp1251"), ("Αθήνα", "cp1253"), ("东莞市", "gbk"), ("Oslo", "utf-16-le")]
)
def test_another_script_is_not_read_as_western_text(tmp_path, city, encoding):
    with pytest.raises(dnb.DnbError, match="encoding"):
        read(put(tmp_path, lines("city,y", *["Oslo,a"] * 500, f"{city},b").encode(encoding)))


@pytest.mark.parametrize(
    "cells",
    [
        [json.dumps({"said": 'the "one", then', "n": 1}), json.dumps([json.dumps({"a": "b", "c": "d"})]), 'C:\\", D'],
        ["Paid $1,200\nOwes $3,400", "Paid $1,200\nOwes $3,400\nLeft $5,600\nDue $7,800"],
        ["12 Main St,Apt 4\nSpringfield,IL", "Flat 2,9 High St\nLeeds\nUK", "a,b\nc,d,e\nf,g"],
    ],
    ids=["JSON", "amounts", "addresses"],
)
@pytest.mark.parametrize("order", [["x", "y"], ["y", "x"], ["id", "x", "y"], ["id", "y", "x"]])
def test_what_pandas_quoted_comes_back(tmp_path, cells, order):
    frame = pd.DataFrame({"id": range(len(cells) * 9), "x": cells * 9, "y": "a"})
    assert read(put(tmp_path, frame[order].to_csv(index=False)))["x"] == cells * 9


@pytest.mark.parametrize("row", ["{at},{part}", "{part},{at}", "{at},{part},a"])
def test_stray_quotes_in_neighbouring_rows_of_a_narrow_table(tmp_path, row):
    odd = {30: '"big', 31: 'pipe 12"'}
    rows = (row.format(at=at, part=odd.get(at, "bolt")) for at in range(200))
    with pytest.raises(dnb.DnbError, match=r"quote that is never closed.*big"):
        read(put(tmp_path, lines(row.format(at="n", part="part").replace(",a", ",y"), *rows)))


def test_a_common_stray_does_not_turn_numbers_into_categories(tmp_path):
    data = put(tmp_path, lines("x,y", *(f"{at / 4 if at % 5 else 'withheld'},{at % 2}" for at in range(500))))
    with pytest.raises(dnb.DnbError, match=r"'withheld' in column 'x'.*categorical"):
        nb(data)
    assert "withheld" in nb(data, categorical="x").fitted.encoders[0].coding.values.to_pylist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["#Error", "#Num!", "#Div/0!", "..", "--", "\u2014", "1.5"], [*[None] * 6, 1.5]),
        ([" $-   ", "$1,200.50", "$3"], [0, 1200.5, 3]),
        (["100.50-", "7.25"], [-100.5, 7.25]),
        (["1,10,500.00", "12,500.25"], [110_500, 12_500.25]),
        (["R$ 1.100,50", "R$ 7,25"], [1100.5, 7.25]),
        (["1-", "2-", "1"], ["1-", "2-", "1"]),
        (["US$5", "HK$5"], ["US$5", "HK$5"]),
        (["31/01/2024 10:00:07.000"], [datetime(2024, 1, 31, 10, 0, 7)]),
        (["2024-01-02 03:00:00 -0800 PST"], [datetime.fromisoformat("2024-01-02T11:00Z")]),
    ],
)
def test_cells_from_ledgers_and_databases(tmp_path, cells, values):
    assert read(put(tmp_path, lines("x,y", *(f'"{cell}",a' for cell in cells))))["x"] == values


@pytest.mark.parametrize(
    "last", ["Total 2024,735,15", "Total général,735,15", "Gesamtergebnis,735,15", "Average,24.5,0.5"]
)
def test_a_total_by_another_name(tmp_path, last):
    assert nb(put(tmp_path, lines("name,amount,y", *BODY, last))).classes == ["no", "yes"]


@pytest.mark.parametrize("named", ["{} Total", "Total {}", "{} Ergebnis"])
@pytest.mark.parametrize("target", ["city", "sold"])
def test_a_spreadsheets_subtotals_are_no_rows(tmp_path, named, target, caplog):
    cities = ["Bergen", "Oslo", "Tromsø"]
    groups = [
        row for city in cities for row in (f"{city},4,0", f"{city},5,1", f"{city},6,1", named.format(city) + ",15,2")
    ]
    model = nb(put(tmp_path, lines("city,amount,sold", *groups, "Grand Total,45,6")), target)
    assert (model.classes, model.inspect()["rows"]) == (cities if target == "city" else [0, 1], 9)
    assert named.format("Bergen") in caplog.text


@pytest.mark.parametrize(
    "rows",
    [
        ["Care,5,a", "Care Total,5,b", "Care,3,a", "Basic,1,b", "Care Total,4,a"] * 4,
        ["Care,2,0", "Care Total,3,0", "Care Total,4,1", "Basic,2,1"],
        ["Care,2024,a", "Care Total,2024,b", "Lump,2024,a", "Lump Sum,2024,b"],
        [*BODY, "Total Recall,17,scifi"],
        ["Sum of All Fears,17,spy", *BODY],
        [*BODY * 400, *["c1,5,Total"] * 900],
        [*BODY * 400, *["Average,5,0.5"] * 900],
    ],
    ids=["mixed", "sorted", "a year", "last", "first", "a late class", "a late value"],
)
def test_a_value_that_is_named_like_a_total_stays(tmp_path, rows):
    assert nb(put(tmp_path, lines("plan,n,y", *rows))).inspect()["rows"] == len(rows)


def test_only_a_subtotal_that_follows_its_group_is_dropped(tmp_path):
    rows = [row for at in range(4000) for row in (f"s{at},1,a", f"s{at},2,b", f"s{at} Total,3,")]
    assert read(put(tmp_path, lines("shop,n,y", *rows, *["Total Wine,1,a"] * 9)))["shop"][8000:] == ["Total Wine"] * 9


@pytest.mark.parametrize("cell", ["Hello,\n\nI paid 1,200\nBye", "In all 1,299\n2 items", "Flat 2,14 High St\nLeeds"])
def test_one_cell_of_several_lines_among_plain_ones(tmp_path, cell):
    frame = pd.DataFrame({"x": ["plain"] * 20 + [cell] + ["plain"] * 20, "y": np.arange(41) % 2})
    assert read(put(tmp_path, frame.to_csv(index=False)))["x"] == list(frame["x"])


def test_cells_of_several_lines_excuse_no_stray_quotes(tmp_path):
    rows = [*['"one\ntwo",1,no'] * 100, '"big,1,no', *BODY, 'pipe 5",1,no']
    with pytest.raises(dnb.DnbError, match=r"quote that is never closed.*big"):
        read(put(tmp_path, lines("name,n,y", *rows)))


def test_a_long_preamble_and_a_quoted_header_where_files_were_joined(tmp_path):
    part = '\ufeff"x","y"\n1,"a"\n2,"b"\n'
    assert read(put(tmp_path, part * 2)) == {"x": [1, 2] * 2, "y": ["a", "b"] * 2}
    notes = [f"# Note {at}" for at in range(50)]
    assert nb(put(tmp_path, lines(*notes, "name,amount,y", *BODY * 9))).inspect()["rows"] == 270

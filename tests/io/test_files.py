import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from dnb.io.opening import open_source
from tests.support import added, assert_close, assert_same_model, chain, column_of, proba, shared, write, write_split

TABLE = chain(missing=0.1)
EMPTY_PAGE = "datapage_v2_empty_datapage.snappy.parquet"


def assert_trains_like(data, table):
    assert_same_model(dnb.train(data, "y", structure="tan"), dnb.train(table, "y", structure="tan"))


@pytest.mark.parametrize(
    ("path", "rows"), [("", 600), ("/", 600), ("/part-000.parquet", 100), ("/part-00[01].parquet", 250), ("/*", 600)]
)
def test_a_file_a_folder_or_a_glob_without_the_litter_of_other_jobs(path, rows, tmp_path):
    write_split(tmp_path, TABLE, [100, 250])
    write(tmp_path / "_temporary" / "0" / "part.parquet", TABLE)
    for name in "_SUCCESS", ".part-000.parquet.crc", "README.md":
        (tmp_path / name).write_text("litter")
    assert_trains_like(f"{tmp_path}{path}", TABLE.slice(0, rows))


WRITERS = {
    "plain": lambda path: write(path, TABLE, use_dictionary=False, compression="zstd"),
    "delta": lambda path: write(path, TABLE, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
    "tiny groups": lambda path: write(path, TABLE, row_group_size=7, data_page_version="2.0"),
    "pandas": lambda path: TABLE.to_pandas().astype("category").sample(frac=1, random_state=0).to_parquet(path),
    "polars": lambda path: pl.DataFrame(TABLE).cast(pl.Categorical).write_parquet(path),
    "duckdb": lambda path: duckdb.from_arrow(TABLE).write_parquet(str(path)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer_and_encoding_gives_the_same_model(writer, tmp_path):
    WRITERS[writer](tmp_path / "data.parquet")
    assert_trains_like(tmp_path, TABLE)


def files_of_the_parquet_test_suite():
    """All but the one that has a test of its own."""
    return sorted(file for file in shared("data/parquet").glob("*.parquet") if file.name != EMPTY_PAGE)


def test_a_page_of_nulls_is_read_or_the_message_names_the_pyarrow_that_reads_it():
    scan = open_source(shared("data/parquet") / EMPTY_PAGE).scan(["value"])
    if pa.cpp_version_info.major < 20:
        with pytest.raises(dnb.DnbError, match=r"page of nulls.*Install pyarrow 20"):
            list(scan.batches(use_threads=False))
    else:
        assert [batch.columns["value"].to_pylist() for batch in scan.batches(use_threads=False)] == [[None]]


def test_files_from_the_parquet_test_suite_are_read_as_arrow_reads_them():
    files = files_of_the_parquet_test_suite()
    assert len(files) > 50
    for file in files:
        source, expected = open_source(file), pq.ParquetFile(file).read()
        batches = [
            batch for piece in source.scan(source.columns).split(1) for batch in piece.batches(use_threads=False)
        ]
        for name in source.columns:
            type_ = source.type_of(name)
            if not pa.types.is_nested(type_):
                actual = pa.chunked_array([batch.columns[name].cast(type_) for batch in batches], type_)
                assert actual.to_pandas().equals(expected[name].cast(type_).to_pandas()), (file.name, name)


def test_files_that_differ_in_their_columns_and_widths_make_one_table(tmp_path):
    write(tmp_path / "a.parquet", {"n": pa.array([1, 2], pa.int8()), "t": [None, None], "y": ["p", "q"]})
    write(tmp_path / "b.parquet", {"y": ["q", "p"], "n": [2.5, 1.0], "t": ["u", "v"], "late": [True, False]})
    whole = {"n": [1, 2, 2.5, 1], "t": [None, None, "u", "v"], "late": [None, None, True, False], "y": list("pqqp")}
    assert_trains_like(tmp_path, whole)


@pytest.mark.parametrize(("first", "second"), [([1, 2], ["1", "2"]), ([2**60 + 1, 1], [0.5, 1.5])])
def test_a_column_is_never_retyped_in_silence(first, second, tmp_path):
    write(tmp_path / "a.parquet", {"n": first, "y": ["p", "q"]})
    write(tmp_path / "b.parquet", {"n": second, "y": ["p", "q"]})
    with pytest.raises(dnb.DnbError, match=r"'n'.*a\.parquet.*one type"):
        dnb.train(tmp_path, "y", structure="nb")


def test_a_file_replaced_during_a_job_is_noticed(tmp_path):
    (piece,) = open_source(write(tmp_path / "data.parquet", TABLE)).scan(["y"]).split(1)
    write(tmp_path / "data.parquet", TABLE.slice(1, 300))
    with pytest.raises(dnb.DnbError, match="changed"):
        list(piece.batches(use_threads=False))


@pytest.mark.parametrize(
    "values",
    [["007", "7", "10"], [2023, 2024, None], ["a/b", "x=y z", None], [True, False, None], [0.5, 2.0, 3.0]],
    ids=str,
)
def test_hive_partition_columns_are_columns(values, tmp_path):
    table = added(TABLE, part=pa.array(values).take(np.arange(600) % 3))
    pq.write_to_dataset(table, tmp_path, partition_cols=["part", "x0"])
    assert_trains_like(tmp_path, table)


def test_the_label_can_be_a_partition(tmp_path):
    pq.write_to_dataset(TABLE, tmp_path, partition_cols=["y"])
    assert_trains_like(tmp_path, TABLE)


def test_one_partition_is_read_in_the_type_of_the_whole(tmp_path):
    table = added(TABLE, shop=["007", "12"] * 300)
    pq.write_to_dataset(table, tmp_path, partition_cols=["shop"])
    model = dnb.train(tmp_path, "y", structure="tan")
    assert column_of(model, "shop")["kind"] == "categorical"
    assert_close(proba(model, tmp_path / "shop=12"), proba(model, table)[1::2])


def test_small_files_share_batches_and_each_row_keeps_its_place(tmp_path):
    table = chain(missing=0.1)
    for part, start in enumerate(range(0, len(table), 50)):
        (folder := tmp_path / "data" / f"third={part // 4}").mkdir(parents=True, exist_ok=True)
        pq.write_table(table.slice(start, 50), folder / f"{part:02}.parquet")
    (batch,) = open_source(tmp_path / "data").scan(["x0"]).batches(use_threads=False)
    assert batch.columns["x0"].to_pylist() == table["x0"].to_pylist()

    dnb.score(dnb.train(table, "y", structure="nb"), tmp_path / "data", tmp_path / "scores")
    assert pq.read_table(tmp_path / "scores", columns=["third", "source_file", "source_row"]).to_pylist() == [
        {"third": row // 200, "source_file": f"third={row // 200}/{row // 50:02}.parquet", "source_row": row % 50}
        for row in range(len(table))
    ]


def test_a_bad_weight_among_small_files_is_named_by_its_own_file_and_row(tmp_path):
    for name, weights in {"a": [1, 1, 1], "b": [1, -2, 1], "c": [1, 1, 1]}.items():
        pq.write_table(pa.table({"x": list("pqp"), "y": list("uvu"), "w": weights}), tmp_path / f"{name}.parquet")
    with pytest.raises(dnb.DnbError, match=r"-2\.0 in row 1 of b\.parquet"):
        dnb.train(tmp_path, "y", sample_weight="w")

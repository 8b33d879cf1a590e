"""Delta and Iceberg tables give the rows of their own library's scan."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import BucketTransform, DayTransform, HourTransform, MonthTransform, YearTransform
from pyiceberg.types import DecimalType, DoubleType, LongType, StringType

import dnb
from dnb.io.opening import open_source
from tests.io.tables import Delta, Iceberg
from tests.io.test_misreads import read
from tests.support import added, assert_close, chain

START = datetime(2024, 1, 1, tzinfo=UTC)


def orders(seed, count=120):
    random = np.random.default_rng(seed)
    return pa.table(
        {
            "id": seed * count + np.arange(count),
            "shop": random.choice(np.array(["007", "a/b %=?", "Malmö", None]), count).tolist(),
            "colour": random.choice(["red", "blue"], count),
            "size": random.choice(["S", "M", "L"], count),
            "day": [date(2024, 1, 1 + seed)] * count,
            "at": [START + timedelta(seed, hours=at % 2) for at in range(count)],
            "price": pa.array([Decimal(at % 3) / 2 for at in range(count)], pa.decimal128(9, 2)),
            "paid": random.random(count) < 0.5,
            "y": random.choice(["no", "yes"], count),
        }
    )


def assert_same_rows(table):
    expected, found = table.scan().sort_by("id").to_pydict(), read(table.location)
    order = np.argsort(found["id"])
    np.testing.assert_equal({name: [cells[at] for at in order] for name, cells in found.items()}, expected)


@pytest.fixture(params=[Delta, Iceberg])
def kind(request):
    return request.param


@pytest.mark.parametrize("partition_by", [[], ["shop"], ["day", "paid"], ["at", "price"]], ids=str)
def test_partitions_deletes_and_renames_are_honoured(tmp_path, kind, partition_by):
    table = kind(tmp_path, orders(0), partition_by)
    table.append(orders(1))
    table.table.delete("id < 7")
    table.append(orders(2))
    table.delete([0, 3, 9])
    table.rename({"colour": "size", "size": "colour"})
    assert len(table.scan()) == 360 - 7 - 3
    assert_same_rows(table)


@pytest.mark.parametrize("mode", ["none", "id"])
def test_deltas_other_column_mappings(tmp_path, mode):
    table = Delta(tmp_path, orders(0), ["shop"], **{"delta.columnMapping.mode": mode})
    table.delete([1])
    assert_same_rows(table)


def test_a_delta_table_without_any_features(tmp_path):
    table = Delta(tmp_path, orders(0), **{"delta.columnMapping.mode": "none", "delta.enableDeletionVectors": "false"})
    assert not table.table.protocol().reader_features
    assert_same_rows(table)


def test_a_deletion_vector_on_a_file_that_was_compacted(tmp_path):
    (table := Delta(tmp_path, orders(0), **{"delta.columnMapping.mode": "none"})).append(orders(1))
    table.table.optimize.compact()
    table.delete([0])
    assert_same_rows(table)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (Delta, pa.array([1.5, np.nan, None])),
        (Iceberg, pa.array([0.1, np.inf, None], pa.float32())),
        (Delta, pa.array([b"a", b"b/", None])),
        (Iceberg, pa.array(["", "__HIVE_DEFAULT_PARTITION__", None])),
    ],
)
def test_unusual_partition_values(tmp_path, kind, values):
    assert_same_rows(kind(tmp_path, added(orders(0), part=pa.concat_arrays([values] * 40)), ["part"]))


def test_a_merge_into_a_delta_table_that_adds_a_column(tmp_path):
    (table := Delta(tmp_path, orders(0), ["shop"], **{"delta.columnMapping.mode": "none"})).delete([1])
    news = added(orders(1), id=np.arange(60, 180), n=np.arange(120))
    merge = table.table.merge(news, "t.id = s.id", source_alias="s", target_alias="t", merge_schema=True)
    merge.when_matched_delete("s.paid").when_matched_update_all().when_not_matched_insert_all().execute()
    assert_same_rows(table)


@pytest.mark.parametrize("feature", ["typeWidening", "typeWidening-preview"])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (pa.scalar(-7, pa.int8()), "long", -7),
        (pa.scalar(2**31 - 1, pa.int32()), "double", 2.0**31 - 1),
        (pa.scalar(7, pa.int32()), "decimal(11,1)", Decimal("7.0")),
        (pa.scalar(0.1, pa.float32()), "double", 0.10000000149011612),
        (pa.scalar(Decimal("1.25")), "decimal(20,4)", Decimal("1.2500")),
        (pa.scalar(START.date()), "timestamp_ntz", START.replace(tzinfo=None)),
    ],
    ids=str,
)
def test_a_delta_column_that_was_widened(tmp_path, feature, old, new, expected):
    table = Delta(tmp_path, added(orders(0), n=pa.repeat(old, 120)))
    table.alter({"n": {"type": new}}, feature, "timestampNtz")
    assert set(map(repr, read(table.location)["n"])) == {repr(expected)}
    table.delete([0])
    with pytest.raises(dnb.DnbError, match="TypeWidening"):
        open_source(table.location)


def test_iceberg_columns_that_were_widened(tmp_path):
    rows = added(orders(0), n=np.arange(120, dtype=np.int32) % 2, x=np.arange(120, dtype=np.float32) / 10)
    with (table := Iceberg(tmp_path, rows, ["n"])).table.update_schema() as schema:
        for column, type_ in {"n": LongType(), "x": DoubleType(), "price": DecimalType(20, 2)}.items():
            schema.update_column(column, type_)
    table.append(added(orders(1), n=np.full(120, 2**40), x=np.arange(120) / 10))
    assert_same_rows(table)


def test_a_librarys_own_object_is_refused_for_its_location(tmp_path, kind):
    with pytest.raises(dnb.DnbError, match="Give the table's location"):
        dnb.train(kind(tmp_path, orders(0)).table, "y")


def test_a_struct_whose_fields_have_other_names_in_the_files_is_refused(tmp_path, kind):
    table = kind(tmp_path, added(orders(0), place=pa.array([{"a": 1, "b": 2}] * 120)))
    if kind is Iceberg:
        assert_same_rows(table)
        table.table.update_schema().rename_column("place.a", "z").commit()
    model = dnb.train(table.location, "y", structure="nb", ignore="place")
    with pytest.raises(dnb.DnbError, match="fields within column 'place'"):
        dnb.score(model, table.location, tmp_path / "scores", keep="place")


def test_deletes_span_row_groups_and_pieces(tmp_path):
    rows = pa.table({"id": np.arange(700_000), "x": np.arange(700_000) % 7 == 0})
    table = Iceberg(tmp_path, rows, **{"write.parquet.row-group-limit": "50001"})
    table.delete(gone := [5, *range(50_001, 100_002), *range(300_000, 650_000, 3)])
    pieces = open_source(table.location).scan(["id"]).split(2)
    found = [batch.columns["id"] for piece in pieces for batch in piece.batches(use_threads=False)]
    assert len(pieces) == 2
    assert np.array_equal(np.concatenate(found), np.delete(np.arange(700_000), gone))


@pytest.mark.parametrize("transform", [DayTransform(), HourTransform(), MonthTransform(), YearTransform()], ids=str)
def test_hidden_partitions_are_no_columns_and_may_change(tmp_path, transform):
    table = Iceberg(tmp_path, orders(0), [("at", transform), ("id", BucketTransform(2))])
    table.append(orders(1))
    assert dnb.train(table.location, "y", structure="nb", time="at", since="2024-01-02").inspect()["rows"] == 120
    with table.table.update_spec() as spec:
        spec.add_identity("shop")
    table.append(orders(2))
    assert_same_rows(table)


def test_a_column_that_was_dropped_and_added_again_starts_empty(tmp_path):
    table = Iceberg(tmp_path, orders(0))
    table.table.update_schema().delete_column("colour").commit()
    table.table.update_schema().add_column("colour", StringType()).add_column("n", LongType()).commit()
    table.append(added(orders(1), n=np.arange(120)))
    assert read(table.location)["colour"].count(None) == 120
    assert_same_rows(table)


def test_files_that_were_added_without_field_ids(tmp_path):
    table = Iceberg(tmp_path, orders(0).drop_columns("price"))
    for seed in (1, 2):
        (folder := tmp_path / f"outside/n={seed}").mkdir(parents=True)
        pq.write_table(orders(seed).drop_columns("price"), folder / "part.parquet")
        table.table.add_files([f"file://{folder}/part.parquet"])
    table.rename({"colour": "hue"})
    assert_same_rows(table)


def test_every_job_takes_a_table_and_the_model_records_its_snapshot(tmp_path, kind):
    table = kind(tmp_path, orders(0), ["shop"])
    table.delete([2])
    model = dnb.train(table.location, "y", structure="tan", key="id")
    assert model.version == dnb.train(table.scan(), "y", structure="tan", key="id").version
    model.save(tmp_path / "model.dnb")
    assert dnb.load(tmp_path / "model.dnb").inspect()["snapshot"] == table.snapshot
    summary = dnb.score(model, table.location, tmp_path / "scores")
    scores = pq.read_table(tmp_path / "scores", partitioning=None).sort_by("id")
    assert_close(scores[summary.probability_columns["yes"]], model.predict_proba(table.scan().sort_by("id"))[1])
    assert dnb.evaluate(model, table.location).rows == dnb.ingest(table.location, tmp_path / "checked")["rows"] == 119
    table.append(orders(1))
    assert model.update(table.location).inspect()["snapshot"] == table.snapshot


def test_a_job_keeps_its_snapshot(tmp_path, kind):
    source = open_source((table := kind(tmp_path, orders(0))).location)
    table.append(orders(1))
    table.compact()
    assert sum(batch.rows for batch in source.scan(["id"]).batches(use_threads=False)) == 120


def test_an_iceberg_table_by_its_metadata_file_or_its_catalog(tmp_path):
    first = (table := Iceberg(tmp_path, orders(0))).table.metadata_location
    table.append(orders(1))
    assert open_source(first).rows == 120
    script = "from dnb.io.opening import open_source; print(open_source('iceberg://lake/sales.orders').rows)"
    settings = {f"PYICEBERG_CATALOG__LAKE__{key.upper()}": value for key, value in table.catalog.items()}
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings).strip() == b"240"
    with pytest.raises(dnb.DnbError, match="Cannot read the Iceberg table"):
        open_source("iceberg://lake/sales.orders")
    newest = Path(table.table.metadata_location.removeprefix("file://"))
    shutil.copy(newest, newest.with_name(f"{newest.name[:5]}-failed.metadata.json"))
    with pytest.raises(dnb.DnbError, match="Only its catalog knows"):
        open_source(table.location)


def test_what_cannot_be_honoured_is_named(tmp_path):
    (delta := Delta(tmp_path, orders(0))).commit(
        {
            "protocol": {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": ["newer"],
                "writerFeatures": ["newer"],
            }
        }
    )
    with pytest.raises(dnb.DnbError, match="Feature 'newer' is not supported"):
        open_source(delta.location)
    (iceberg := Iceberg(tmp_path, orders(0))).delete([1], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(dnb.DnbError, match="uses equality deletes"):
        open_source(iceberg.location)


def test_a_table_that_was_emptied(tmp_path, kind):
    (table := kind(tmp_path, orders(0), ["shop"])).table.delete("id >= 0")
    with pytest.raises(dnb.DnbError, match="no rows"):
        open_source(table.location)


@pytest.mark.parametrize(
    "route",
    [
        lambda path: pl.scan_parquet(path).with_columns(pl.col("y").cast(pl.Categorical)),
        ds.dataset,
        lambda path: ds.dataset(path).scanner(),
        lambda path: pq.read_table(path).to_reader(50),
        lambda path: [
            {key: one for key, one in row.items() if one is not None} for row in pq.read_table(path).to_pylist()
        ],
    ],
    ids=["lazy frame", "dataset", "scanner", "reader", "records"],
)
def test_streams_and_records_give_the_model_of_their_table(tmp_path, route):
    pq.write_table(rows := chain(500, missing=0.3), path := tmp_path / "rows.parquet")
    model = dnb.train(rows, "y", structure="tan")
    assert dnb.train(route(path), "y", structure="tan").version == model.version
    assert dnb.score(model, route(path), tmp_path / "scores").rows == 500
    found = model.predict_proba(route(path))
    assert_close(pa.table(found)[0], model.predict_proba(rows)[0])
    assert len(model.predict(route(path))) == 500
    estimator = dnb.BayesClassifier(structure="tan", ignore=["y"]).fit(route(path), rows["y"].to_pylist())
    assert_close(estimator.predict_proba(route(path))[:, 0], model.predict_proba(rows)[0])

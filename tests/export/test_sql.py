"""The exported query on real engines. Spark's tests are with the other tests of Spark."""

import re
import sqlite3
from dataclasses import replace
from datetime import time, timedelta
from decimal import Decimal
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlglot

import dnb
from benchmarks import databases
from benchmarks.databases import in_duckdb, in_sqlite
from dnb.export.sql import dialects
from tests.export.cases import BUSINESS_TABLES, CASES, ODD, assert_scores, case
from tests.support import assert_close, assert_refused, invoke, proba, run, shared

NO_SUCH_TYPE = ("postgres", "last nanoseconds"), ("sqlite", "singles at the cuts")


@pytest.fixture(scope="module")
def postgres():
    if not databases.has_postgres():
        pytest.skip(databases.NO_POSTGRES)
    with databases.postgres() as socket_folder:
        yield partial(databases.in_postgres, socket_folder)


def check(name, holding, dialect):
    model, rows = case(name)
    with holding(rows) as database:
        found, classes = database.execute(model.to_sql(dialect=dialect)).fetchall(), len(model.classes)
    assert_scores(name, [row[-classes:] for row in found], [row[-classes - 1] for row in found])


@pytest.mark.parametrize(
    ("dialect", "name"),
    [one for one in product(["duckdb", "sqlite", "postgres"], CASES) if one not in NO_SUCH_TYPE],
)
def test_an_engine_scores_as_dnb_does(dialect, name, request):
    check(name, {"duckdb": in_duckdb, "sqlite": in_sqlite}.get(dialect) or request.getfixturevalue(dialect), dialect)


@pytest.mark.parametrize("name", ["interactions", "kdb", "auto of three classes"])
def test_the_forms_that_need_nothing_of_a_dialect_score_the_same(name, monkeypatch):
    plain = dialects.Dialect(longest_text=500, microseconds="EPOCH_US({0})")
    monkeypatch.setitem(dialects._DIALECTS, "duckdb", plain)
    check(name, in_duckdb, "duckdb")


def test_the_query_gives_every_column_or_those_kept_and_can_be_filtered():
    model, rows = case("auto with a threshold")
    scores = ["prediction", "proba_it_s", "proba_say_hi"]
    with in_duckdb(rows) as database:
        assert database.sql(model.to_sql()).columns == rows.column_names + scores
        assert database.sql(model.to_sql(keep=["y", "when"])).columns == ["y", "when", *scores]
        flagged = database.execute(f"SELECT COUNT(*) FROM ({model.to_sql()}) WHERE prediction = ?", [ODD[1]]).fetchone()
    assert flagged == (model.predict(rows).to_pylist().count(ODD[1]),)


@pytest.mark.parametrize("name", BUSINESS_TABLES)
def test_ten_thousand_numbers_take_under_400_kb_and_the_size_that_a_refusal_names_fits(name):
    rows = pq.read_table(shared(f"data/sets/{name}.parquet"))[:50_000]
    model = dnb.train(rows, "class", max_size=10_000)
    assert max(len(model.to_sql(dialect=one).encode()) for one in ("duckdb", "bigquery", "trino")) < 400_000
    try:
        query = case(name)[0].to_sql(dialect="athena")
    except dnb.DnbError as error:
        size = int(re.search(r"athena allows 262,144.*max_size=(\d+)", str(error))[1])
        query = dnb.train(rows, "class", max_size=size).to_sql(dialect="athena")
    assert len(query.encode()) <= 262_144


def test_past_a_limit_the_way_to_a_smaller_model_is_named(monkeypatch):
    with pytest.raises(dnb.DnbError, match=r"bigquery allows 1,024,000.*structure='auto'.*max_size=\d+"):
        case("many classes")[0].to_sql(dialect="bigquery")
    monkeypatch.setitem(dialects._DIALECTS, "postgres", replace(dialects._DIALECTS["postgres"], most_columns=10))
    with pytest.raises(dnb.DnbError, match="columns, and postgres allows 10"):
        case("kdb")[0].to_sql(dialect="postgres")


@pytest.mark.parametrize("dialect", [one.value for one in sqlglot.dialects.Dialects if one.value in dialects._DIALECTS])
def test_users_text_stays_text_in_any_dialect(dialect):
    name, labels = "a'b\"c`d]e --", np.arange(60) % 6
    model = dnb.train(
        pa.table({name: pa.array(ODD).take(labels), "y": pa.array(ODD).take(labels // 2)}), "y", structure="nb"
    )
    (parsed,) = sqlglot.parse(query := model.to_sql(dialect=dialect), dialect.replace("athena", "trino"))  # Its engine.
    for joined in list(parsed.find_all(sqlglot.exp.Concat)):
        joined.replace(sqlglot.exp.convert("".join(part.name for part in joined.expressions)))
    assert set(ODD) <= {one.name for one in parsed.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert name in {one.name for one in parsed.find_all(sqlglot.exp.Column)}
    assert ("${" in query) != (dialect in ("spark", "spark2", "databricks", "hive"))


def of_columns(columns, **options):
    """A model of some columns with two values each, and its rows."""
    rows = pa.table(columns | {"y": [0, 1]}).take([0, 1] * 20)
    return dnb.train(rows, "y", structure="nb", **options), rows


@pytest.mark.parametrize(("dialect", "name"), [("spark", "${a}"), ("duckdb", "")])
def test_a_name_that_cannot_be_quoted_is_refused(dialect, name):
    with pytest.raises(dnb.DnbError, match="no sure way to write the name"):
        of_columns({name: ["a", "b"]})[0].to_sql(dialect=dialect)


@pytest.mark.parametrize("table", ["", "sales.", "sales..orders"])
def test_a_table_needs_a_name(table):
    with pytest.raises(dnb.DnbError, match="names no table"):
        case("no terms")[0].to_sql(table)


def test_a_language_of_sqlglot_that_is_not_sql_is_refused():
    with pytest.raises(dnb.DnbError, match="no SQL dialect 'prql'"):
        case("no terms")[0].to_sql(dialect="prql")


def test_sqlite_does_not_take_the_name_of_an_absent_column_for_a_text():
    model, rows = of_columns({"x": ["a", "b"]})
    with in_sqlite(rows.drop_columns("x")) as database, pytest.raises(sqlite3.Error, match="no such column: x"):
        database.execute(model.to_sql(dialect="sqlite"))


def test_a_column_is_kept_once_in_whatever_case_it_is_named(postgres):
    model, rows = of_columns({"x": ["a", "b"]})
    with postgres(rows) as database:
        found = database.execute(model.to_sql(dialect="postgres", keep=["X", "y", "x", "y"])).description
    assert [column.name for column in found] == ["x", "y", "prediction", "proba_0", "proba_1"]


@pytest.mark.parametrize(
    ("values", "kind", "unable"),
    [
        ([timedelta(seconds=-1.5), timedelta(days=40)], "durations", "sqlite"),
        ([time(3, 59), time(4)], "times", "spark"),
    ],
)
def test_durations_and_times_of_day_are_read_or_refused(values, kind, unable):
    model, rows = of_columns({"x": values})
    with in_duckdb(rows) as database:
        assert_close([row[-2:] for row in database.execute(model.to_sql()).fetchall()], proba(model, rows))
    with pytest.raises(dnb.DnbError, match=f"{kind} .*'x' in {unable}"):
        model.to_sql(dialect=unable)


@pytest.mark.parametrize(
    "values", [pa.array([1, 2**64 - 1], pa.uint64()), [Decimal(1), Decimal("1.00000000000000001")]]
)
def test_categories_that_sqlite_would_round_are_refused(values):
    with pytest.raises(dnb.DnbError, match=r"'x' has the value .* sqlite"):
        of_columns({"x": values}, categorical="x")[0].to_sql(dialect="sqlite")


def test_dates_are_refused_where_there_is_no_sure_way():
    with pytest.raises(dnb.DnbError, match=r"'at'.*oracle"):
        case("last microseconds")[0].to_sql(dialect="oracle")


@pytest.mark.parametrize("dialect", ["bigquery", "postgres", "snowflake", "spark", "trino"])
def test_other_dialects_parse_as_one_query_of_the_table_named(tmp_path, dialect):
    case("nb with costs and pooling")[0].save(tmp_path / "m")
    query = run(
        "export", tmp_path / "m", "--format", "sql", "--dialect", dialect, "--table", "my db.t;", "--keep", "x0"
    )
    (parsed,) = sqlglot.parse(query.stdout, dialect)
    assert parsed.named_selects[:2] == ["x0", "prediction"]
    assert ("my db", "t;") in {(table.db, table.name) for table in parsed.find_all(sqlglot.exp.Table)}


@pytest.mark.parametrize(("cells", "options"), [(["free cash", "see you"], {"text": "m"}), ([b"\0", b"\1"], {})])
def test_what_sql_cannot_express_is_refused_by_name(tmp_path, cells, options):
    dnb.train(pa.table({"m": cells, "y": [0, 1]}), "y", structure="nb", **options).save(tmp_path / "model")
    assert_refused(invoke("export", tmp_path / "model"), "'m'", "SQL")
    assert_refused(invoke("export", tmp_path / "model", "--dialect", "postgress"), "'postgres'")


def test_names_that_sql_cannot_tell_apart_are_refused():
    with pytest.raises(dnb.DnbError, match="'A' and 'a'"):
        dnb.train(pa.table({"a": [0, 1], "A": [1, 0], "y": [0, 1]}), "y", structure="nb").to_sql()
    model, _ = of_columns({"é" * 32 + end: [0, 1] for end in "ab"})
    with pytest.raises(dnb.DnbError, match=r"postgres .*éa' and 'é+b'"):
        model.to_sql(dialect="postgres")


def test_a_column_named_like_one_of_the_scores_is_refused():
    model = dnb.train(pa.table({"a": [0, 1], "Prediction": [1, 0], "y": [0, 1]}), "y", structure="nb")
    for keep in (), ["Prediction"]:
        with pytest.raises(dnb.DnbError, match="'Prediction' of their own"):
            model.to_sql(keep=keep)
    with in_duckdb(pa.table({"a": [0], "Prediction": [1]})) as database:
        assert len(database.sql(model.to_sql(keep=["a"])).columns) == 4

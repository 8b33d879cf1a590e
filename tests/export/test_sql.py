import sqlite3
from contextlib import closing
from datetime import UTC
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot

import dnb
from tests.support import added, assert_close, assert_refused, chain, dated, invoke, matrix, proba, run

ODD = ["it's", 'say "hi"', "back\\slash", "'); DROP TABLE input; --", "", "ünï\n"]


def awkward(classes, seed):
    rng, table = np.random.default_rng(seed), chain(1500, (3, 52, 52, 52), classes, missing=0.05, seed=seed)
    label = np.unique(table["y"].to_numpy(), return_inverse=True)[1]
    number = rng.normal(label, 1) * 1e-3
    number[:30] = np.tile([np.nan, np.inf, -np.inf], 10)
    when = pd.to_datetime(rng.integers(-40, 40, 1500) * 31_557_600 + label * 9_000_000 + seed, unit="s", utc=True)
    columns = {
        'a "b"; c': pa.array(ODD).take((label + rng.integers(4 + seed, size=1500)) % 6),
        "select": pa.array(number, mask=rng.random(1500) < 0.1),
        "price": pa.array([Decimal(int(cents)) / 100 for cents in rng.integers(50, size=1500) + 20 * label]),
        "flag": rng.random(1500) < 0.3 + 0.2 * label,
        "when": pa.array(when.tz_convert(UTC)),
    }
    return added(table, **columns, y=pa.array(ODD).take(label))


def in_duckdb(query, table):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'Asia/Kathmandu'")
        database.register("input", table)
        return database.sql(query).to_arrow_table()


@pytest.mark.parametrize(
    ("structure", "classes", "rule"),
    [
        ("auto", 2, {"threshold": 0.2}),
        ("auto", 3, {}),
        ("nb", 3, {"alpha": 0, "max_values": 40, "costs": {ODD[2]: {ODD[0]: 7}}}),
        ("tan", 2, {}),
        ("kdb", 2, {}),
    ],
)
def test_duckdb_gives_dnbs_probabilities_and_predictions(structure, classes, rule):
    model, fresh = dnb.train(awkward(classes, 0), "y", structure=structure, **rule), awkward(classes, 1)
    fresh = added(fresh, x0=pa.array(["unseen", *fresh["x0"].to_pylist()[1:]]))
    scored = in_duckdb(model.to_sql(), fresh)
    assert scored.column_names[: -classes - 1] == fresh.column_names
    assert_close(matrix(scored.select(scored.column_names[-classes:])), proba(model, fresh))
    assert scored["prediction"].to_pylist() == model.predict(fresh).to_pylist()


@pytest.mark.parametrize("dialect", ["bigquery", "postgres", "snowflake", "spark", "trino"])
def test_other_dialects_parse_as_one_query_of_the_table_named(tmp_path, dialect):
    dnb.train(awkward(2, 0), "y", structure="nb").save(tmp_path / "m")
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


def test_a_column_named_like_one_of_the_scores_is_refused():
    model = dnb.train(pa.table({"a": [0, 1], "Prediction": [1, 0], "y": [0, 1]}), "y", structure="nb")
    for keep in (), ["Prediction"]:
        with pytest.raises(dnb.DnbError, match="'Prediction' of their own"):
            model.to_sql(keep=keep)
    assert in_duckdb(model.to_sql(keep=["a"]), pa.table({"a": [0], "Prediction": [1]})).num_columns == 4


def test_dates_are_taken_apart_in_sqlite_and_refused_where_there_is_no_sure_way():
    table = dated()
    model = dnb.train(table, "y", structure="nb")
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_pandas().astype(str).to_sql("input", database)
        scored = database.execute(model.to_sql(dialect="sqlite")).fetchall()
    assert_close([row[1:] for row in scored], proba(model, table))
    with pytest.raises(dnb.DnbError, match=r"'day'.*oracle"):
        model.to_sql(dialect="oracle")

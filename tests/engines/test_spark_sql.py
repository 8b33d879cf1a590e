"""The exported query in Spark, whose executors have 1 GiB each."""

import pytest

from benchmarks.databases import TIME_ZONE
from tests.export.cases import CASES, assert_scores, case
from tests.support import write

# Spark has no nanoseconds, and the other three take it seconds each for nothing that is its own.
_LEFT_OUT = "last nanoseconds", "auto of three classes", "many classes", "updated"


@pytest.mark.parametrize("name", [name for name in CASES if name not in _LEFT_OUT])
def test_spark_scores_as_dnb_does(spark, name, tmp_path):
    (model, rows), session = case(name), spark.newSession()
    session.conf.set("spark.sql.session.timeZone", TIME_ZONE)
    session.read.parquet(str(write(tmp_path / "rows.parquet", rows))).createTempView("input")
    keep = rows.column_names[:1] * spark.version.startswith("3.")  # It has no `* EXCEPT`.
    scored = session.sql(model.to_sql(dialect="spark", keep=keep))
    scored = scored.select(scored.columns[-len(model.classes) - 1 :])
    found = scored.where(scored[scored.columns[-1]] >= 0).collect()  # A filter must not be pushed into the steps.
    assert_scores(name, [row[1:] for row in found], [row[0] for row in found])

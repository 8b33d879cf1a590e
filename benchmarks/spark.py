"""dnb on Spark against the MLlib pipeline, in one local session."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dnb
from benchmarks.measure import best, once
from benchmarks.results import LeftOut, Result, Speed
from benchmarks.rows import Parquet
from benchmarks.workloads import LABEL, Table, Workloads
from dnb.engines.spark.sessions import spark_session

PEER = "MLlib pipeline"
TARGET = 20
NO_SPARK = "needs pyspark and Java"


def naive_bayes(workloads: Workloads) -> Iterator[Result]:
    """MLlib takes minutes, so it is timed once, in the JVM that dnb's runs have warmed."""
    if not has_spark():
        yield LeftOut("NB on Spark", NO_SPARK)
        return
    table, models = workloads.table("categorical"), []
    data, floor = str(table.path), best(Parquet(table.files).decode)
    with local_session() as session, workloads.scratch() as scratch:
        training = best(lambda: models.append(dnb.train(data, LABEL, structure="nb", cluster=session)))
        scoring = best(lambda: dnb.score(models[0], data, scratch / "dnb", overwrite=True, cluster=session))
        peer_seconds = once(lambda: models.append(_fit(session, table)))
        yield Speed(f"{table}: NB train on Spark", training, PEER, peer_seconds, floor, TARGET)
        peer_seconds = once(lambda: _score(session, models[-1], table, scratch / "peer"))
        yield Speed(f"{table}: NB score and write on Spark", scoring, PEER, peer_seconds, floor, TARGET)


def has_spark() -> bool:
    return find_spec("pyspark") is not None and shutil.which("java") is not None


@contextmanager
def local_session() -> Iterator[Any]:
    """With more than the default 1 GiB, so that MLlib is not held back by its heap. Its tasks can import the peers."""
    arguments = {
        "PYSPARK_SUBMIT_ARGS": "--driver-memory 4g pyspark-shell",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    with patch.dict(os.environ, arguments), spark_session("local[*]") as session:
        yield session


def _fit(session: Any, table: Table) -> Any:
    from pyspark.ml import Pipeline
    from pyspark.ml.classification import NaiveBayes
    from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler

    codes, vectors = ([f"{name}_{form}" for name in table.features] for form in ("code", "vector"))
    stages = [
        StringIndexer(inputCols=[*table.features, LABEL], outputCols=[*codes, "label"]),
        OneHotEncoder(inputCols=codes, outputCols=vectors, dropLast=False),
        VectorAssembler(inputCols=vectors, outputCol="features"),
        NaiveBayes(),
    ]
    return Pipeline(stages=stages).fit(session.read.parquet(str(table.path)))


def _score(session: Any, model: Any, table: Table, out: Path) -> None:
    rows = session.read.parquet(str(table.path))
    model.transform(rows).select("prediction", "probability").write.parquet(str(out))

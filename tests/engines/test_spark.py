import os
import signal
import socket
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from dnb.builds import build_reporter
from dnb.dataset.reduction import Reduction, chained
from dnb.engines.spark.engine import SparkEngine
from dnb.engines.spark.jobs import running
from dnb.io.opening import open_source
from tests.engines.support import TABLE, assert_same_evaluation, python, until
from tests.learn.shapes import smooth
from tests.support import (
    assert_close,
    assert_refused,
    assert_same_model,
    invoke,
    matrix,
    proba,
    run,
    write,
    write_split,
)

NB = ["--target", "y", "--structure", "nb"]


@pytest.fixture(params=["spark", "connect"])
def session(request):
    return request.getfixturevalue(request.param)


def jobs(spark):
    return len(spark.sparkContext.statusTracker().getJobIdsForGroup())


def test_the_command_line_runs_on_a_connect_url_and_leaves_the_server_running(spark, connect_url, files, tmp_path):
    run("train", files, *NB, "--out", tmp_path / "model", "--engine", "spark", "--cluster", connect_url)
    assert_same_model(dnb.load(tmp_path / "model"), dnb.train(files, "y", structure="nb"))
    assert "SPARK_CONNECT_MODE_ENABLED" not in os.environ
    assert spark.range(3).count() == 3


def test_a_pipeline_runs_on_spark(spark, files, tmp_path):
    config, before = tmp_path / "dnb.toml", jobs(spark)
    config.write_text(
        f'source = "{files}"\ntarget = "y"\nstore = "{tmp_path}/store"\n'
        '[train]\nstructure = "nb"\n[cluster]\nengine = "spark"\n'
    )
    run("run", config)
    assert jobs(spark) > before
    assert dnb.load(tmp_path / "store" / "models").classes == ["c000", "c001", "c002"]


def test_the_session_of_another_thread_is_borrowed_and_left_open(spark, files):
    before = jobs(spark)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(dnb.train, files, "y", structure="nb", engine="spark").result()
    assert jobs(spark) > before
    assert spark.range(3).count() == 3


def test_a_second_master_is_refused(spark, files):
    with pytest.raises(dnb.DnbError, match="already has a Spark session"):
        dnb.train(files, "y", engine="spark", cluster="local[1]")


@pytest.mark.usefixtures("_needs_spark")
def test_a_dead_connect_url_is_named_without_its_token(dead_address, files, tmp_path):
    where = ["--engine", "spark", "--cluster", f"sc://{dead_address}/;token=hush"]
    result = invoke("train", files, *NB, "--out", tmp_path / "model", *where)
    assert_refused(result, dead_address)
    assert "hush" not in result.output


@pytest.mark.usefixtures("_needs_spark")
def test_a_cluster_without_executors_is_a_message(files, tmp_path):
    command = ["train", files, *NB, "--out", "model", "--engine", "spark", "--cluster", "local-cluster[0,1,1024]"]
    options = {"env": {"DASK_DNB__WAIT_FOR_WORKERS": "0.5"}, "cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    with python("-m", "dnb", *command, **options) as process:
        assert "Error: The Spark cluster has had no workers" in process.communicate(timeout=120)[1]


def test_an_executor_with_another_build_is_named(spark, files, monkeypatch):
    driver, report = os.getpid(), build_reporter()
    monkeypatch.setattr("dnb.builds.build_reporter", lambda: lambda: report() if os.getpid() == driver else "no dnb")
    with pytest.raises(dnb.DnbError, match=f"executor on {socket.gethostname()} has no dnb.*Install the same wheel"):
        dnb.train(files, "y", structure="nb", cluster=spark)
    lazy = dnb.score(dnb.train(files, "y", structure="nb"), spark.read.parquet(str(files)))
    with pytest.raises(Exception, match=f"executor on {socket.gethostname()} has no dnb"):
        lazy.collect()


def test_a_result_that_the_driver_loses_does_not_replace_earlier_scores(spark, files, tmp_path, monkeypatch):
    model, out = dnb.train(files, "y", structure="nb", cluster=spark), tmp_path / "scores"
    dnb.score(model, files, out)
    frame_type, earlier = type(spark.range(1)), pq.read_table(out)
    collect = frame_type.collect
    monkeypatch.setattr(frame_type, "collect", lambda frame: [] if "partial" in frame.columns else collect(frame))
    with pytest.raises(dnb.DnbError, match=r"lost the result.*spark\.driver\.memory"):
        dnb.score(model, files, out, overwrite=True, cluster=spark)
    assert pq.read_table(out) == earlier


@pytest.mark.usefixtures("_small_pieces")
def test_rounds_of_merges_keep_every_piece_once_and_in_order(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("dnb.engines.spark.engine._FAN_IN", 2)
    source = open_source(write_split(tmp_path, pa.table({"n": range(3000)}), range(500, 3000, 500)))
    firsts = SparkEngine(spark).map(source.scan(["n"]), lambda batches: [batch.position for batch in batches], "")
    assert firsts == [[start] for start in range(0, 3000, 500)]


@pytest.mark.usefixtures("_small_pieces")
@pytest.mark.parametrize(("limit", "on_driver"), [(1 << 25, True), (1 << 10, False)])
def test_only_small_partials_come_to_the_driver_and_none_is_folded_twice(
    limit, on_driver, session, spark, files, tmp_path, monkeypatch
):
    def fold(batches):
        (tmp_path / uuid.uuid4().hex).touch()
        return [np.arange(100_000)]

    monkeypatch.setattr("dnb.engines.spark.engine._COLLECTED_BYTES", limit)
    reduction = Reduction(fold, chained, lambda parts: (len(parts), os.getpid(), np.array(parts)))
    pieces, process, large = SparkEngine(session).reduce(open_source(files).scan(["y"]), reduction, "")
    assert pieces == len(list(tmp_path.iterdir())) > 1
    assert (process == os.getpid()) == on_driver
    assert np.array_equal(large, [np.arange(100_000)] * pieces)
    assert keeps_nothing(spark)


def test_residual_passes_give_the_same_model_as_on_dask(spark, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("dnb.learn.auto.rows.SCORED_ROWS", 10_000)
    monkeypatch.setattr("dnb.learn.auto.rows.COUNTED_ROWS", 10_000)
    caplog.set_level("INFO", "dnb")
    data = write_split(tmp_path, pa.table(smooth(0, 40_000)[0]), [15_000])
    on_spark = dnb.train(data, "class", engine="spark")
    assert "Counting residuals" in caplog.text
    assert_same_model(on_spark, dnb.train(data, "class"))


def test_ctrl_c_cancels_the_job_and_keeps_the_session(spark, session, files, tmp_path):
    started = tmp_path / "started"

    def stall(batches):
        started.touch()
        threading.Event().wait(600)

    def interrupt():
        until(started.exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # pyspark's own would cancel everything.
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            SparkEngine(session).map(open_source(files).scan(["y"]), stall, "Stalling")
    finally:
        signal.signal(signal.SIGINT, usual)
    until(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds())
    assert session.range(3).count() == 3


def test_ctrl_c_stays_ctrl_c_and_cancels_though_the_jvm_drops_its_connections(spark, monkeypatch):
    from py4j.protocol import Py4JNetworkError

    def interrupted_call():
        try:
            raise KeyboardInterrupt
        finally:
            raise Py4JNetworkError("Answer from Java side is empty")

    cancel = Mock(side_effect=[Py4JNetworkError("Answer from Java side is empty"), None])
    monkeypatch.setattr(spark.sparkContext, "cancelJobsWithTag", cancel)
    with pytest.raises(KeyboardInterrupt), running(spark):
        interrupted_call()
    assert cancel.call_count == 2


def test_a_dataframe_goes_in_and_lazy_scores_come_out(session, spark, tmp_path):
    table = TABLE.append_column("an.id", pa.array(range(len(TABLE))))
    table = table.append_column("at", pa.array(np.arange(len(TABLE)) % 90 * 3600 * 10**6, pa.timestamp("us", "UTC")))
    frame = session.read.parquet(str(write(tmp_path / "rows.parquet", table))).repartition(3)
    options = {"structure": "tan", "ignore": ["an.id"]}
    model = dnb.train(frame, "y", **options)
    assert_same_model(model, dnb.train(table, "y", **options))
    assert_same_evaluation(dnb.evaluate(model, frame), dnb.evaluate(model, table))
    before = jobs(spark)
    scores = dnb.score(model, frame, keep="an.id")
    assert (type(scores), jobs(spark)) == (type(frame), before)
    dnb.score(model, frame, tmp_path / "scores", keep="an.id")
    for found in pa.Table.from_pylist([row.asDict() for row in scores.collect()]), pq.read_table(tmp_path / "scores"):
        shares = found.take(found["an.id"].to_numpy().argsort()).select([f"proba_{label}" for label in model.classes])
        assert_close(matrix(shares), proba(model, table))


def test_a_dataframe_that_changes_between_passes_is_caught_where_spark_keeps_nothing(session, monkeypatch):
    from pyspark.errors import PySparkException

    def refuse(_):
        raise PySparkException("PERSIST TABLE is not supported on serverless compute.")

    coin = "reflect('java.lang.Math', 'random') < '0.5' as coin"  # Spark's own `rand` is seeded once.
    frame = session.range(0, 4000, 1, 2).selectExpr("id % 2 = 0 as y", "cast(id % 99 as string) as kind", coin)
    monkeypatch.setattr(type(frame), "persist", refuse)
    with pytest.raises(dnb.DnbError, match="when it was computed again"):
        dnb.train(frame, "y", structure="tan")


def watched(frame, folder):
    """The frame, which leaves a file in the folder whenever a partition of it is computed."""

    def leave_a_file(batches):
        (folder / uuid.uuid4().hex).touch()
        yield from batches

    folder.mkdir()
    return frame.mapInArrow(leave_a_file, frame.schema)


def keeps_nothing(spark):
    return spark._jsparkSession.sharedState().cacheManager().isEmpty()


@pytest.mark.parametrize(
    "job",
    [
        lambda data: dnb.train(data, "y", structure="kdb", key="who").version,
        lambda data: dnb.cross_validate(data, "y", structure="tan", folds=2, key="who")["tan"].confusion,
    ],
    ids=["train", "cross_validate"],
)
def test_a_dataframe_is_computed_once_for_all_passes_and_then_released(job, session, spark, tmp_path):
    table = TABLE.append_column("who", pa.array(np.arange(len(TABLE)) // 3))
    frame = watched(session.read.parquet(str(write(tmp_path / "rows.parquet", table))), seen := tmp_path / "seen")
    assert job(frame) == job(table)
    assert len(list(seen.iterdir())) == 2  # The other time was to count its rows.
    assert keeps_nothing(spark)


def test_a_job_that_fails_releases_the_dataframe(session, spark):
    with pytest.raises(dnb.DnbError, match="class"):
        dnb.train(session.range(0, 100, 1, 2).selectExpr("'same' as y", "id % 3 as x"), "y", structure="tan")
    assert keeps_nothing(spark)


def test_a_held_dataframe_gives_a_column_that_only_a_later_pass_asks_for(spark):
    source = open_source(spark.range(0, 100_000, 1, 2).selectExpr("id as a", "2 * id as b"))

    def total(name):
        sums = SparkEngine(spark).map(
            source.scan([name]), lambda batches: sum(one.columns[name].sum().as_py() for one in batches), ""
        )
        return sum(sums)

    with source.held():
        assert [total(name) for name in "aba"] == [times * sum(range(100_000)) for times in (1, 2, 1)]
    assert keeps_nothing(spark)


def test_a_dataframe_is_not_sent_to_another_cluster(spark, remote):
    for cluster, phrase in (remote, "do not mix"), ("local[1]", "its own session"):
        with pytest.raises(dnb.DnbError, match=phrase):
            dnb.train(spark.range(3).selectExpr("id", "id as x"), "id", cluster=cluster)

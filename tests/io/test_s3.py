import json
import uuid
from contextlib import ExitStack
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.errors import SourceChangedError, TransientError
from dnb.io.opening import open_source
from dnb.retries import TASK_RETRIES, RetryPolicy
from tests.io.proxy import flaky_proxy
from tests.support import assert_close, assert_refused, assert_same_model, chain, invoke, matrix, proba, run, write

TABLE = chain(missing=0.1)


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(autouse=True)
def _fresh_connections(caplog):
    caplog.set_level("ERROR", "werkzeug")
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def s3(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)


@pytest.fixture
def bucket(s3, tmp_path):
    name = uuid.uuid4().hex
    s3.mkdir(name)
    for part in 0, 1:
        s3.put_file(write(tmp_path / "part", TABLE.slice(300 * part, 300)), f"{name}/data/half={part}/part.parquet")
    return f"s3://{name}"


def test_train_score_and_evaluate_on_s3(s3, bucket, tmp_path):
    model, data, out = f"{bucket}/model.dnb", f"{bucket}/data", f"{bucket}/scores"
    expected = dnb.train(TABLE, "y", structure="tan")
    run("train", data, "--target", "y", "--structure", "tan", "--ignore", "half", "--out", model)
    assert_same_model(dnb.load(model), expected)
    run("score", model, data, "--out", out)
    assert_refused(invoke("score", model, data, "--out", out), "--overwrite")
    run("score", model, data, "--out", out, "--overwrite")
    scores = pq.read_table(out.removeprefix("s3://"), filesystem=s3)
    assert_close(matrix(scores.select(["proba_c000", "proba_c001"])), proba(expected, TABLE))
    assert scores["half"].to_pylist() == [0] * 300 + [1] * 300
    assert [name.rpartition("/")[2] for name in s3.find(out) if "/half=" not in name] == ["_SUCCESS"]
    result = json.loads(run("evaluate", model, f"{data}/*/*.parquet", "--json").stdout)
    assert result["confusion"] == dnb.evaluate(expected, TABLE).confusion


def test_a_failed_score_leaves_nothing_on_s3(s3, bucket):
    model, before = dnb.train({"x0": [1.0, 2.0], "y": ["a", "b"]}, "y", structure="nb"), s3.find(bucket)
    with pytest.raises(dnb.DnbError, match="another kind of value"):
        dnb.score(model, f"{bucket}/data", f"{bucket}/scores")
    assert s3.find(bucket) == before


@pytest.mark.parametrize(
    ("data", "out", "phrases"),
    [
        ("s3://no-such-place/data", "{}/model", ["s3://no-such-place/data", "bucket"]),
        ("{}/dta", "{}/model", ["/dta", "does not exist"]),
        ("{}/data", "s3://no-such-place/model", ["no-such-place", "Create it"]),
    ],
)
def test_a_wrong_bucket_or_key_is_named(s3, bucket, data, out, phrases):
    result = invoke("train", data.format(bucket), "--target", "y", "--structure", "nb", "--out", out.format(bucket))
    assert_refused(result, *phrases)
    assert not s3.exists(out.format(bucket))


def test_an_unreachable_endpoint_is_named_without_the_keys(tmp_path):
    result = invoke("train", "s3://bucket/data", "--target", "y", "--structure", "nb", "--out", tmp_path / "model")
    assert_refused(result, "s3://bucket/data", "AWS_ENDPOINT_URL")
    assert "dummysecret" not in result.output
    assert not list(tmp_path.iterdir())


@pytest.fixture
def through(endpoint, bucket, monkeypatch):
    """Sends dnb, but not the `s3` fixture, through a flaky proxy."""
    monkeypatch.setattr("dnb.io.storage.s3.REQUEST_RETRIES", RetryPolicy((0.001,) * 6))
    monkeypatch.setattr("dnb.engines.tasks.TASK_RETRIES", replace(TASK_RETRIES, delays=(0,) * 4))
    with ExitStack() as stack:

        def start(fault, times):
            proxy = stack.enter_context(flaky_proxy(endpoint, fault, times))
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
            return proxy

        yield start


@pytest.mark.parametrize(("fault", "times"), [(500, 2), (503, 2), ("drop", 2), ("cut", 1)])
def test_every_request_may_fail_for_a_while(fault, times, through, s3, bucket):
    proxy, expected = through(fault, times), dnb.train(TABLE, "y", structure="tan")
    dnb.train(f"{bucket}/data", "y", structure="tan", ignore=["half"]).save(f"{bucket}/model")
    assert_same_model(dnb.load(f"{bucket}/model"), expected)
    dnb.score(expected, f"{bucket}/data", f"{bucket}/scores")
    scores = pq.read_table(f"{bucket}/scores".removeprefix("s3://"), filesystem=s3)
    assert_close(matrix(scores.select(["proba_c000", "proba_c001"])), proba(expected, TABLE))
    assert [name.rpartition("/")[2] for name in s3.find(f"{bucket}/scores") if "/half=" not in name] == ["_SUCCESS"]
    assert {method for method, *_ in proxy.failed} >= {"GET", "HEAD", "PUT", "DELETE"}


def test_a_store_that_stays_down_is_a_passing_fault_with_its_name(through, bucket):
    through(500, float("inf"))
    with pytest.raises(TransientError, match=f"{bucket}/data"):
        dnb.train(f"{bucket}/data", "y", structure="nb")


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_an_object_that_changes_after_it_was_listed_stops_the_job_by_name(change, s3, bucket, tmp_path):
    source, key = open_source(f"{bucket}/data"), f"{bucket}/data/half=1/part.parquet"
    s3.rm_file(key) if change == "removed" else s3.put_file(write(tmp_path / "new", TABLE.slice(0, 300)), key)
    with pytest.raises(SourceChangedError, match=r"half=1/part\.parquet (changed|is gone)"):
        DaskEngine().map(source.scan(["y"]), list, "Reading")


def test_a_small_file_takes_one_request_for_its_footer_and_one_for_each_pass(through, bucket):
    proxy = through(500, 0)
    dnb.train(f"{bucket}/data", "y", structure="tan")
    assert [method for method, path in proxy.requests if path.endswith("half=1/part.parquet")] == ["GET"] * 3


def test_a_file_that_is_not_fetched_whole_gives_the_same_model(s3, bucket, monkeypatch):
    monkeypatch.setattr("dnb.io.parquet.reader.AHEAD_BYTES", 0)
    assert_same_model(
        dnb.train(f"{bucket}/data", "y", structure="tan", ignore="half"), dnb.train(TABLE, "y", structure="tan")
    )

import errno
import json
import os
import re
import threading
import uuid
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.errors import SourceChangedError, TransientError
from dnb.io.opening import open_source
from dnb.io.storage.folder import Folder
from dnb.io.storage.locations import check_bucket, create_whole
from dnb.io.storage.s3_requests import objects_under
from dnb.io.storage.staging import StagedFolder, Staging
from dnb.pipeline.registry import Registry
from dnb.pipeline.store import claim
from dnb.retries import TASK_RETRIES, RetryPolicy
from tests.flows.servers import parquet
from tests.io.proxy import (
    checking_then_writing,
    flaky_proxy,
    ignoring_conditions,
    only_under,
    refusal,
    without_conditions,
)
from tests.io.stores import assert_every_job_works, fill, write_config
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

        def start(fault=500, times=0, **rule):
            proxy = stack.enter_context(flaky_proxy(endpoint, fault, times, **rule))
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
            return proxy

        yield start


@pytest.mark.parametrize(("fault", "times"), [(500, 2), (503, 2), (429, 2), ("drop", 2), ("cut", 1)])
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


def test_scoring_asks_nothing_twice_about_the_source_or_the_staged_files(through, bucket):
    proxy, model = through(), dnb.train(TABLE, "y", structure="nb")
    dnb.score(model, f"{bucket}/data", f"{bucket}/scores")
    assert len([path for _, path in proxy.requests if "prefix=data/&" in f"{path}&"]) == 1
    assert not [path for method, path in proxy.requests if method == "HEAD" and path.endswith(".parquet")]
    assert [path for method, path in proxy.requests if method != "GET"][-1].endswith("/scores/_SUCCESS")


def test_a_listing_of_several_pages_is_whole(s3, bucket):
    found = objects_under(s3, f"{bucket}/data".removeprefix("s3://"), MaxKeys=1)
    assert [info["name"] for info in found] == s3.find(f"{bucket}/data")


def test_a_file_that_may_be_read_needs_no_right_to_list(through, bucket):
    through(rule=lambda request, _: refusal(request, 403, "AccessDenied") if "?" in request.path else None)
    assert open_source(f"{bucket}/data/half=0/part.parquet").rows == 300


def test_a_file_is_uploaded_while_the_next_is_written(through, s3, bucket):
    is_written, in_time = threading.Event(), []

    def hold_the_first(request, _):
        if request.command == "PUT" and request.path.endswith("/first"):
            in_time.append(is_written.wait(60))

    through(rule=hold_the_first)
    with Staging(f"{bucket}/out", "staged").opened() as staging:
        staging.write_each([("first", lambda sink: sink.write(b"1")), ("second", lambda _: is_written.set())])
    assert in_time == [True]
    assert s3.cat_file(f"{bucket}/out/staged/first") == b"1"


def test_a_task_that_outlives_its_job_takes_its_files_back(s3, bucket):
    with pytest.raises(dnb.DnbError, match="Another job"):
        Staging(f"{bucket}/out", "staged").write_each((name, lambda sink: sink.write(b"1")) for name in "abc")
    assert not s3.find(f"{bucket}/out")


def test_a_file_staged_during_the_commit_is_removed(s3, bucket, monkeypatch):
    out, move = StagedFolder(f"{bucket}/out", re.compile("part"), "_SUCCESS"), Folder.move

    def stage_late(*arguments):
        staging.write_each([("late", lambda sink: sink.write(b"1"))])
        move(*arguments)

    monkeypatch.setattr(Folder, "move", stage_late)
    with out.staging() as staging:
        staging.write_each([("first", lambda sink: sink.write(b"1"))])
        out.commit({"first": "part"}, {})
    assert out.folder.files() == ["_SUCCESS", "part"]


def test_a_file_that_is_not_fetched_whole_gives_the_same_model(s3, bucket, monkeypatch):
    monkeypatch.setattr("dnb.io.parquet.scan.AHEAD_BYTES", 0)
    assert_same_model(
        dnb.train(f"{bucket}/data", "y", structure="tan", ignore="half"), dnb.train(TABLE, "y", structure="tan")
    )


def test_every_job_works_under_a_policy_that_allows_only_a_prefix(through, s3, bucket, tmp_path):
    fill(s3, f"{bucket}/team")
    confined = S3FileSystem(endpoint_url=through(rule=only_under("team/")).url, use_listings_cache=False)
    assert not confined.exists(bucket)
    for denied in (f"{bucket}/data/half=0/part.parquet", f"{bucket}/team/missing"):
        with pytest.raises(PermissionError):
            confined.cat_file(denied)
    assert_every_job_works(s3, f"{bucket}/team", tmp_path)


def test_the_allowed_prefix_may_be_the_source_or_the_destination_itself(through, s3, bucket):
    through(rule=only_under("data/", "scores/"))
    model = dnb.train(f"{bucket}/data", "y", structure="tan", ignore="half")
    assert_same_model(model, dnb.train(TABLE, "y", structure="tan"))
    assert dnb.score(model, f"{bucket}/data/half=1", f"{bucket}/scores").rows == 300
    with pytest.raises(dnb.DnbError, match="does not exist"):
        dnb.train(f"{bucket}/data/half=2", "y")
    with pytest.raises(dnb.DnbError, match=r"Access to .*/other.* was denied"):
        dnb.score(model, f"{bucket}/data", f"{bucket}/other")


def test_a_file_that_may_be_listed_but_not_read_is_denied_and_not_missing(through, bucket):
    through(rule=lambda request, _: refusal(request, 403, "AccessDenied") if "?" not in request.path else None)
    with pytest.raises(dnb.DnbError, match=r"half=0/part\.parquet was denied"):
        dnb.train(f"{bucket}/data/half=0/part.parquet", "y")


def jobs_that_begin_on(bucket, folder):
    local = write(folder / "rows.parquet", TABLE)
    return [
        lambda: dnb.train(f"{bucket}/data", "y"),
        lambda: dnb.load(f"{bucket}/model"),
        lambda: dnb.train(TABLE, "y", structure="nb").save(f"{bucket}/model"),
        lambda: dnb.score(dnb.train(TABLE, "y", structure="nb"), local, f"{bucket}/scores"),
        lambda: check_bucket(f"{bucket}/store") or claim(Folder(f"{bucket}/store")),
    ]


@pytest.mark.parametrize(
    ("status", "code", "phrase", "passing"),
    [
        (400, "ExpiredToken", "credentials have expired", False),
        (403, "InvalidAccessKeyId", r"rejects your credentials \(InvalidAccessKeyId\)", False),
        (403, "SignatureDoesNotMatch", "rejects your credentials", False),
        (403, "AccessDenied", "was denied", False),
        (500, "InternalError", "answered 500", True),
    ],
)
def test_a_refusal_is_named_for_its_cause_by_every_job(status, code, phrase, passing, through, bucket, tmp_path):
    through(rule=lambda request, _: refusal(request, status, code))
    for job in jobs_that_begin_on(bucket, tmp_path):
        with pytest.raises(dnb.DnbError, match=phrase) as raised:
            job()
        assert isinstance(raised.value, TransientError) == passing


def test_a_dead_endpoint_is_a_passing_fault_for_every_job(tmp_path, dead_address):
    for job in jobs_that_begin_on("s3://bucket", tmp_path):
        with pytest.raises(TransientError, match=f"Cannot reach s3://bucket/.*{dead_address.replace(':', '.*')}"):
            job()


def test_a_missing_bucket_is_named_by_every_job(s3, tmp_path):
    for job in jobs_that_begin_on("s3://absent", tmp_path):
        with pytest.raises(dnb.DnbError, match=r"no bucket 'absent'|its bucket does not exist") as raised:
            job()
        assert not isinstance(raised.value, TransientError)


def test_a_run_waits_for_a_store_that_is_down_when_it_begins(through, s3, bucket, tmp_path, monkeypatch):
    fill(s3, f"{bucket}/team")
    proxy = through(500, float("inf"))
    waits = SimpleNamespace(sleep=lambda _: setattr(proxy, "times", 0))
    monkeypatch.setattr("dnb.retries.time", waits)
    run("run", write_config(tmp_path, f"{bucket}/team"))
    assert Registry(f"{bucket}/team/store/models").head().current == 1


@pytest.mark.parametrize(
    ("rule", "evidence"),
    [
        (ignoring_conditions, "3 of 3 writers"),
        (checking_then_writing, "2 of 3 writers"),
        (without_conditions, "atomically"),
    ],
)
def test_a_store_that_cannot_create_atomically_is_refused_before_any_work(
    rule, evidence, through, s3, bucket, tmp_path
):
    fill(s3, root := f"{bucket}/team")
    proxy = through(rule=rule)
    result = invoke("run", write_config(tmp_path, root))
    assert result.exit_code != 0
    assert "cannot create a file atomically" in result.stderr
    assert evidence in result.stderr
    assert not [path for _, path in proxy.requests if "/team/data/date" in path]
    assert not s3.find(f"{root}/store/models")


def test_a_store_that_checks_and_then_writes_passes_a_serial_test_but_not_the_proof(through, bucket):
    through(rule=checking_then_writing)
    assert [create_whole(f"{bucket}/file", content) for content in (b"first", b"second")] == [True, False]
    with pytest.raises(dnb.DnbError, match="cannot create a file atomically"):
        Folder(f"{bucket}/log").create("entry", b"first")


def test_the_proof_is_made_once_and_again_only_on_another_server(through, s3, bucket):
    proxy = through()
    assert Folder(f"{bucket}/log").create("1", b"one")
    proxy.requests.clear()
    assert Folder(f"{bucket}/log").create("2", b"two")
    assert [path.rpartition("/")[2] for method, path in proxy.requests if method == "PUT"] == ["2"]
    assert [name.rpartition("/")[2] for name in s3.find(f"{bucket}/log")] == ["1", "2", "_dnb-atomic"]
    through(rule=ignoring_conditions)
    S3FileSystem.clear_instance_cache()
    with pytest.raises(dnb.DnbError, match="cannot create a file atomically"):
        Folder(f"{bucket}/log").create("3", b"three")


def test_a_proof_serves_only_the_folders_of_its_bucket(through, s3, bucket):
    s3.mkdir(other := uuid.uuid4().hex)
    through()
    proved = Folder(f"{bucket}/log")
    for place in f"{bucket}/scores", f"s3://{other}/scores":
        (scores := Folder(place)).share_proof(proved)
        assert scores.create("1", b"one")
    assert [name.partition("/")[2] for name in s3.find(other)] == ["scores/1", "scores/_dnb-atomic"]
    assert [name.partition("/")[2] for name in s3.find(bucket) if "atomic" in name] == ["log/_dnb-atomic"]


def test_a_small_file_or_a_folders_names_take_one_request_whether_there_or_not(through, s3, bucket):
    s3.pipe({f"{bucket}/store/a.json": b"[1]", f"{bucket}/store/inner/b": b"", f"{bucket}/store/": b""})
    proxy, folder = through(), Folder(f"{bucket}/store")
    assert [folder.read_json(name, None) for name in ("a.json", "absent.json")] == [[1], None]
    assert [sorted(folder.names(name)) for name in ("", "absent")] == [["a.json", "inner"], []]
    assert len(proxy.requests) == 4


def test_a_disk_without_hard_links_is_refused_as_a_store(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(dnb.DnbError, match=r"cannot create a file atomically.*hard links"):
        claim(Folder(tmp_path))


@pytest.mark.parametrize("tail", ["", "/", "/*", "/**", "/*/*"])
def test_an_empty_object_that_stands_for_a_folder_is_no_data(tail, s3, bucket):
    for marker in ("data", "data/half=0", "data/half=1", "data/half=2", "data/half=2.5", "scores", "scores/half=0"):
        s3.pipe_file(f"{bucket}/{marker}", b"")
    model = dnb.train(f"{bucket}/data{tail}", "y", structure="tan", ignore="half")
    assert_same_model(model, dnb.train(TABLE, "y", structure="tan"))
    assert dnb.score(model, f"{bucket}/data{tail}", f"{bucket}/scores").rows == 600


def test_an_empty_file_is_still_corrupt_unless_others_lie_below_it(s3, bucket):
    s3.pipe_file(f"{bucket}/data/half=1/more.parquet", b"")
    with pytest.raises(dnb.DnbError, match=r"more\.parquet"):
        dnb.train(f"{bucket}/data", "y", structure="nb")
    s3.pipe_file(f"{bucket}/data/half=1/more.parquet/part.parquet", parquet(TABLE))
    assert open_source(f"{bucket}/data").rows == 1200

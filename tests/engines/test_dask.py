import json
import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.io.frames.memory import MemorySource
from dnb.io.opening import open_source
from tests.support import (
    STRUCTURES,
    added,
    assert_close,
    assert_refused,
    assert_same_model,
    chain,
    invoke,
    matrix,
    proba,
    run,
    write,
    write_damaged,
    write_split,
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    table = added(chain(800_000, classes=3, missing=0.05), number=np.random.default_rng(0).normal(size=800_000))
    return write_split(tmp_path_factory.mktemp("data"), table, [5, 300_000, 300_000, 550_000])


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_scheduler_given_by_address_trains_the_same_model(structure, remote, data, tmp_path, monkeypatch):
    monkeypatch.chdir(data.parent)  # The workers have another working folder.
    options = ["--target", "y", "--structure", structure, "--out", tmp_path / "model"]
    with get_task_stream(remote) as stream:
        run("train", data.name, *options, "--engine", "dask", "--cluster", remote.scheduler.address)
    assert stream.data
    assert_same_model(dnb.load(tmp_path / "model"), dnb.train(data, "y", structure=structure))


def test_a_scheduler_scores_and_evaluates_the_same(remote, data, tmp_path):
    model = dnb.train(data, "y", structure="tan", cluster=remote)
    model.save(tmp_path / "model")
    dnb.score(model, data, tmp_path / "scores", cluster=remote.scheduler.address)
    scores = pq.read_table(tmp_path / "scores", columns=[f"proba_{label}" for label in model.classes])
    assert_close(matrix(scores), proba(model, data), 0)
    there = json.loads(
        run("evaluate", tmp_path / "model", data, "--json", "--cluster", remote.scheduler.address).stdout
    )
    here = dnb.evaluate(model, data)
    assert (there["confusion"], there["auc"]) == (here.confusion, here.auc)
    assert there["log_loss"] == pytest.approx(here.log_loss)


def test_a_mistake_found_on_a_worker_is_one_message(remote, tmp_path):
    data = write_damaged(tmp_path / "bad.parquet", chain())
    options = ["--target", "y", "--structure", "nb", "--out", tmp_path / "model", "--cluster", remote.scheduler.address]
    assert_refused(invoke("train", data, *options), "bad.parquet", "corrupt")


@pytest.mark.parametrize("address", ["tcp://{}", "nonsense://{}"])
def test_an_unreachable_cluster_is_one_message(address, dead_address, data, tmp_path, monkeypatch):
    monkeypatch.setattr("dnb.engines.dask.clusters._SECONDS_TO_CONNECT", 0.3)
    options = ["--target", "y", "--structure", "nb", "--out", tmp_path / "model"]
    assert_refused(
        invoke("train", data, *options, "--cluster", address.format(dead_address)), dead_address, "--cluster"
    )
    assert not list(tmp_path.iterdir())


def test_the_library_uses_the_active_client(data):
    with dnb.local_cluster() as client, get_task_stream(client) as stream:
        dnb.train(data, "y", structure="nb")
    assert stream.data


@pytest.mark.parametrize("cores", [2, 9], ids=["threads", "processes"])
def test_the_local_cluster_listens_on_loopback_only(cores, monkeypatch):
    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in processes for socket in process.net_connections()]
        return {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}

    monkeypatch.setattr("dnb.engines.dask.clusters.CPU_COUNT", cores)
    before = listening()
    with dnb.local_cluster():
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}


def test_the_local_cluster_has_a_thread_for_every_core(monkeypatch):
    monkeypatch.setattr("dnb.engines.dask.clusters.CPU_COUNT", 9)
    with dnb.local_cluster() as client:
        assert sum(client.nthreads().values()) >= 9


@pytest.mark.parametrize("held", ["in memory", "in one row group"])
def test_one_big_table_is_shared_among_threads_and_each_row_is_met_once(held, tmp_path, monkeypatch):
    monkeypatch.setattr("dnb.engines.dask.engine.CPU_COUNT", 3)
    rows, threads, all_busy = 2_000_000, set(), threading.Event()
    table = pa.table({"n": np.arange(rows, dtype=np.int32)})
    source = MemorySource(table)
    if held == "in one row group":
        source = open_source(write(tmp_path / "big.parquet", table, row_group_size=rows))

    def collect(batches):
        met = []
        for batch in batches:
            threads.add(threading.get_ident())
            if len(threads) == 3 or not all_busy.wait(20):
                all_busy.set()
            met.append(batch.columns["n"].to_numpy())
            assert met[-1][0] == batch.position
        return met

    streams = DaskEngine().map(source.scan(["n"]), collect, "Collecting")
    assert len(threads) == 3
    assert np.array_equal(np.sort(np.concatenate([met for stream in streams for met in stream])), np.arange(rows))


def test_many_text_files_are_converted_on_the_workers(remote, tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    for at in range(5):
        (data / f"{at}.csv").write_text("code,n,y\n" + f"{'007' if at == 3 else 7},{at / 2:g},a\n12,{at},b\n" * 20)
    expected = dnb.train(data, "y", structure="tan")
    monkeypatch.setattr("dnb.io.text.streams._members", None)  # in this process alone
    assert_same_model(dnb.train(data, "y", structure="tan", cluster=remote), expected)
    dnb.ingest(data, tmp_path / "typed", cluster=remote)
    assert dnb.train(tmp_path / "typed", "y", structure="tan").version == expected.version

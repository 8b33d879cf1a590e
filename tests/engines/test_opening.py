"""What dnb starts, it ends."""

import signal
import subprocess
from typing import ClassVar

import psutil
import pytest
from distributed import LocalCluster, get_worker
from distributed.core import Status

import dnb
from dnb.engines.choice import ChosenEngine, active_client
from dnb.io.opening import open_source
from tests.engines.support import LOOPBACK, has_ended, python, until
from tests.support import chain, run

STALLED_COMMAND = """
import pathlib, signal, sys, time
import dnb.dataset.source, dnb.engines.dask.clusters, dnb.scoring
from dnb.cli import main

def stall(*_, started=pathlib.Path("started").resolve()):
    started.touch()
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background inherits none.
dnb.engines.dask.clusters.CPU_COUNT = 9  # which takes worker processes
dnb.dataset.source.batch_rows, dnb.dataset.source._PIECE_ROWS = lambda columns: 1, 600  # a large job
dnb.scoring._write = stall
main()
"""


class RecordedCluster(LocalCluster):
    made: ClassVar[list] = []

    def __init__(self, n_workers):
        super().__init__(n_workers=n_workers, threads_per_worker=1, processes=False, memory_limit=0, **LOOPBACK)
        self.made.append(self)


FACTORY = f"{__name__}:RecordedCluster"


def test_a_pipeline_opens_its_cluster_and_closes_it(files, tmp_path):
    RecordedCluster.made.clear()
    (tmp_path / "dnb.toml").write_text(
        f'source = "{files}"\ntarget = "y"\nstore = "{tmp_path}/store"\n[train]\nstructure = "nb"\n'
        f'[cluster]\nfactory = "{FACTORY}"\narguments = {{ n_workers = 1 }}\n'
    )
    run("run", tmp_path / "dnb.toml")
    (cluster,) = RecordedCluster.made
    assert cluster.scheduler.n_tasks
    assert cluster.status == Status.closed


def test_the_cluster_is_closed_when_the_job_fails():
    def interrupted():
        with ChosenEngine(factory=FACTORY, arguments={"n_workers": 0}) as engine:
            engine.map(open_source(chain()).scan(["y"]), list, "A pass")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert RecordedCluster.made[-1].status == Status.closed


@pytest.mark.parametrize(
    ("factory", "message"), [("no_such_package.Cluster", "Install its package"), (FACTORY, "did not take its")]
)
def test_a_wrong_factory_is_named(factory, message):
    with pytest.raises(dnb.DnbError, match=f"{factory}.*{message}"), ChosenEngine(factory=factory) as engine:
        engine.map(open_source(chain()).scan(["y"]), list, "A pass")


@pytest.mark.parametrize("engine", ["dask", "spark"])
def test_ctrl_c_leaves_no_process_and_no_scores(engine, files, tmp_path, request):
    if engine == "spark":
        request.getfixturevalue("_needs_spark")
    dnb.train(files, "y", structure="nb").save(tmp_path / "model")
    command = ["score", "model", files, "--out", "scores", "--engine", engine]
    with python("-c", STALLED_COMMAND, *command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: (tmp_path / "started").exists() or process.poll() is not None)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=120)[1]
        until(lambda: all(map(has_ended, children)))
    assert children
    assert (process.returncode != 0, "Traceback" in said) == (True, False), said
    assert not (tmp_path / "scores").exists()


def test_this_machines_cluster_starts_for_the_first_large_pass_and_is_closed_after(files, monkeypatch):
    scan, before = open_source(files).scan(["y"]), active_client()
    with ChosenEngine(own_cluster=True) as engine:
        engine.map(scan, list, "A small pass")
        assert active_client() is before
        monkeypatch.setattr("dnb.dataset.source.batch_rows", lambda columns: 1)
        monkeypatch.setattr("dnb.dataset.source._PIECE_ROWS", 600)
        assert set(engine.map(scan, lambda _: type(get_worker()).__name__, "A large pass")) == {"Worker"}
        client = active_client()
    assert client.status == "closed"

"""A cluster that someone else started: `dask scheduler` and `dask worker`, in another folder, over TLS."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL

import dask.config
import pytest
from distributed import Client

import dnb
from benchmarks.servers import free_ports
from tests.engines.certificates import write_certificate
from tests.engines.support import python, until
from tests.support import assert_refused, assert_same_model, invoke, run

NB = ["--target", "y", "--structure", "nb"]
QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("elsewhere") / "cluster.pem")


def dask_command(certificate, *arguments, **environment):
    tls = ["--tls-ca-file", certificate, "--tls-cert", certificate, "--protocol", "tls"]
    folder = Path(certificate).parent
    return python("-m", "dask", *arguments, *QUIET, *tls, cwd=folder, env=environment, stderr=DEVNULL)


@pytest.fixture(scope="module")
def client(certificate, s3):
    settings = {"distributed.comm.tls.ca-file": certificate, "distributed.comm.tls.client.cert": certificate}
    with (
        dask_command(certificate, "scheduler", "--port", port := free_ports(1)[0]),
        dask.config.set(settings),
        Client(f"tls://127.0.0.1:{port}", timeout=120, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def worker(client, certificate, **environment):
    options = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0]
    with dask_command(certificate, "worker", client.scheduler.address, *options, **environment):
        until(client.nthreads)
        yield next(iter(client.nthreads()))
    until(lambda: not client.nthreads())


class TestWithAWorker:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _worker(cls, client, certificate):
        with worker(client, certificate):
            yield

    def test_a_job_reads_s3_and_leaves_the_cluster_running(self, client, bucket, files, s3):
        where = ["--cluster", client.scheduler.address]
        run("train", f"{bucket}/data", "--target", "y", "--structure", "tan", "--out", f"{bucket}/tan", *where)
        assert_same_model(dnb.load(f"{bucket}/tan"), dnb.train(files, "y", structure="tan"))
        run("score", f"{bucket}/tan", f"{bucket}/data", "--out", f"{bucket}/submitted", *where)
        assert s3.exists(f"{bucket}/submitted/_SUCCESS")
        assert client.submit(abs, -1).result() == 1

    def test_a_borrowed_client_is_left_open(self, client, files):
        dnb.train(files, "y", structure="nb", cluster=client)
        assert client.submit(abs, -2).result() == 2

    @pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs from process to process")
    def test_paths_that_the_worker_cannot_see_are_named(self, client, files, tmp_path, monkeypatch):
        monkeypatch.chdir(shutil.copytree(files, tmp_path / "here" / "data").parent)
        with pytest.raises(dnb.DnbError, match=r"cwd/data/part-000\.parquet.*cannot see it.*all workers share"):
            dnb.train("/proc/self/cwd/data", "y", structure="nb", cluster=client)
        with pytest.raises(dnb.DnbError, match=r"cannot see /proc/self/cwd/scores.*all workers share"):
            dnb.score(dnb.train(files, "y", structure="nb"), files, "/proc/self/cwd/scores", cluster=client)
        assert not Path("scores").exists()


def test_without_a_certificate_the_settings_are_named(client, files, tmp_path):
    with dask.config.set({"distributed.comm.tls.ca-file": None, "distributed.comm.tls.client.cert": None}):
        result = invoke("train", files, *NB, "--out", tmp_path / "model", "--cluster", client.scheduler.address)
    assert_refused(result, "distributed.comm.tls")


def test_a_cluster_without_workers_is_a_message(client, files, tmp_path):
    with dask.config.set({"dnb.wait-for-workers": 0}):
        result = invoke("train", files, *NB, "--out", tmp_path / "model", "--cluster", client.scheduler.address)
    assert_refused(result, "no workers", "dask worker", "DASK_DNB__WAIT_FOR_WORKERS")
    until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))


def test_a_worker_without_dnb_is_named(client, certificate, files, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['dnb'] = None\n")
    with worker(client, certificate, PYTHONPATH=str(tmp_path)) as address:
        result = invoke("train", files, *NB, "--out", tmp_path / "model", "--cluster", client.scheduler.address)
    assert_refused(result, f"worker {address} has no dnb", "Install the same wheel")


def test_a_worker_with_another_build_is_named_even_if_it_joins_midway(client, certificate, files, tmp_path):
    other = shutil.copytree(Path(dnb.__file__).parent, tmp_path / "dnb")
    (other / "version.py").write_text('__version__ = "0.0.1"\n')
    options = ["--nthreads", 1, "--no-nanny"]
    with (
        dask_command(certificate, "worker", client.scheduler.address, *options, PYTHONPATH=str(tmp_path)),
        pytest.raises(dnb.DnbError, match=r"worker tls://127\.0\.0\.1:\d+ has dnb 0\.0\.1 .*Install the same wheel"),
    ):
        dnb.train(files, "y", structure="nb", cluster=client)
    until(lambda: not client.nthreads())

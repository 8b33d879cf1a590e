"""Clusters are slow to start, so each is started once for this folder."""

import logging
import shutil
import sys
import uuid

import dask.config
import fsspec.config
import pytest
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from benchmarks.servers import free_ports
from dnb.engines.spark.sessions import spark_session
from tests.engines.support import LOOPBACK, TABLE
from tests.support import write_split


@pytest.fixture(scope="package")
def s3(_no_real_aws):
    """A store that this process, and any that it starts from now on, takes for S3."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})  # No cached client fits.
        yield S3FileSystem(use_listings_cache=False)
    server.stop()


@pytest.fixture(scope="package")
def files(tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("files"), TABLE, [5, 400, 400, 800])


@pytest.fixture(scope="package")
def bucket(s3, files):
    """Its folder `data` holds the same files."""
    s3.mkdir(name := uuid.uuid4().hex)
    for file in files.iterdir():
        s3.put_file(file, f"{name}/data/{file.name}")
    return f"s3://{name}"


@pytest.fixture
def _small_pieces(monkeypatch):
    """Even a small table is several tasks."""
    monkeypatch.setattr("dnb.dataset.source.batch_rows", lambda columns: 1)
    monkeypatch.setattr("dnb.dataset.source._PIECE_ROWS", 600)


@pytest.fixture(scope="package")
def remote(s3):
    """A client, not the active one, of two worker processes."""
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, memory_limit=0, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="package")
def _needs_spark():
    pytest.importorskip("pyspark")
    if not shutil.which("java"):
        pytest.skip("needs Java")
    with pytest.MonkeyPatch.context() as patch:
        # These JVMs do not live long enough to repay their optimising compiler.
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        yield


@pytest.fixture(scope="package")
def spark(_needs_spark, s3, tmp_path_factory):
    """Two executors in processes of their own, whose driver also serves Spark Connect."""
    from pyspark import __version__
    from pyspark.sql import SparkSession

    has_connect = not __version__.startswith("3.")  # pyspark 3 comes without the server.
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin" if has_connect else "",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": free_ports(1)[0],
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.shuffle.partitions": 2,
        "spark.locality.wait": 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setitem(dask.config.config, "dnb", {"wait-for-workers": 300})
        session = SparkSession.Builder().master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="package")
def connect_url(spark):
    return f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}"


@pytest.fixture(scope="package")
def connect(connect_url):
    with spark_session(connect_url) as session:
        yield session

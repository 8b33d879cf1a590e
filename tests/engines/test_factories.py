"""The documented cluster factories: a real Dask Gateway on loopback, and KubeCluster's spec."""

import asyncio
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import dask.config
import psutil
import pyarrow.parquet as pq
import pytest
import yaml
from dask_gateway import Gateway
from distributed import LocalCluster
from distributed.core import Status

import dnb
from benchmarks.servers import free_ports
from dnb.engines.dask.clusters import from_factory, how_to_get_workers
from dnb.engines.dask.kubernetes import start_kube_cluster
from dnb.engines.timeout import WorkerTimeout
from dnb.errors import TransientError
from tests.engines.support import LOOPBACK, TABLE, has_ended, python, until
from tests.support import run

ROOT, BIN = Path(__file__).parents[2], Path(sys.executable).parent
DOCS = (ROOT / "docs/clusters.md").read_text()
GATEWAY = "dask_gateway.GatewayCluster"

# With the option `bare`, a cluster finds no command at all, whichever Dask is installed.
SERVER = """
from dask_gateway_server.options import Bool, Options
c.DaskGateway.address = "127.0.0.1:{api}"
c.Proxy.address = "127.0.0.1:{proxy}"
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.LocalBackend.clusters_directory = "{folder}"
c.LocalBackend.inherited_environment = ["PYTHONPATH"]
c.Backend.cluster_options = Options(
    Bool("bare", False), handler=lambda options: dict(environment=dict(PATH="{folder}" if options.bare else "{bin}"))
)
{documented}
c.ClusterConfig.worker_cmd += ["--host", "127.0.0.1", "--no-nanny"]
"""


def documented(language, containing):
    (block,) = [block for block in re.findall(rf"```{language}\n(.*?)```", DOCS, re.DOTALL) if containing in block]
    return block


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder, (api, proxy) = tmp_path_factory.mktemp("gateway"), free_ports(2)
    settings = SERVER.format(
        api=api, proxy=proxy, folder=folder, bin=BIN, documented=documented("python", "worker_cmd")
    )
    (folder / "config.py").write_text(settings)

    def answers():
        assert server.poll() is None
        with suppress(OSError, ValueError):
            return client.get_versions()

    with (
        python(BIN / "dask-gateway-server", "-f", folder / "config.py", cwd=folder) as server,
        Gateway(f"http://127.0.0.1:{proxy}") as client,
    ):
        process = psutil.Process(server.pid)
        try:
            until(answers)
            yield SimpleNamespace(client=client, process=process)
        finally:
            for child in process.children(recursive=True):  # They lead process groups of their own.
                with suppress(psutil.NoSuchProcess):
                    child.kill()


class TestGateway:
    def test_the_documented_config_trains_and_scores_on_loopback(self, gateway, files, tmp_path, monkeypatch):
        seen = {}

        @contextmanager
        def watched(*arguments):
            with from_factory(*arguments) as client:
                yield client
                children = gateway.process.children(recursive=True)
                sockets = [one for process in (gateway.process, *children) for one in process.net_connections()]
                seen["hosts"] = {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}
                seen["dask"] = [child for child in children if str(BIN / "dask") in child.cmdline()]
                seen["tasks"] = client.run(lambda dask_worker: dask_worker.state.executed_count)
                seen["advice"] = how_to_get_workers(client)

        monkeypatch.setattr("dnb.engines.dask.clusters.from_factory", watched)
        cluster = documented("toml", GATEWAY).replace("https://gateway.example.com", gateway.client.address)
        (tmp_path / "dnb.toml").write_text(
            f'source = "{files}"\ntarget = "y"\nstore = "store"\n[train]\nstructure = "nb"\n'
            f'[score]\nsource = "{files}"\nout = "scores"\n{cluster.replace("workers = 20", "workers = 1")}'
        )
        run("run", tmp_path / "dnb.toml")
        assert pq.read_table(tmp_path / "scores").num_rows == len(TABLE)
        assert [tasks > 0 for tasks in seen["tasks"].values()] == [True]
        assert (seen["hosts"], len(seen["dask"])) == ({"127.0.0.1"}, 2)
        assert 'worker_cmd = ["dask", "worker"]' in seen["advice"]
        assert gateway.client.list_clusters() == []
        until(lambda: all(map(has_ended, seen["dask"])))

    def test_a_failed_job_shuts_the_cluster_down(self, gateway):
        running = []
        with suppress(KeyboardInterrupt), from_factory(GATEWAY, {"address": gateway.client.address}, 0):
            running = gateway.client.list_clusters()
            raise KeyboardInterrupt
        assert (len(running), gateway.client.list_clusters()) == (1, [])

    def test_a_missing_command_is_explained(self, gateway):
        with (
            pytest.raises(TransientError, match=r'failed to start.*scheduler_cmd = \["dask", "scheduler"\]'),
            from_factory(GATEWAY, {"address": gateway.client.address, "bare": True}),
        ):
            pass
        assert gateway.client.list_clusters() == []

    def test_a_dead_server_is_not_waited_for(self, dead_address):
        arguments = {"address": f"http://{dead_address}"}
        with pytest.raises(TransientError, match=r"Cannot connect.*`arguments`"), from_factory(GATEWAY, arguments):
            pass


class Sized(LocalCluster):
    """Its workers never start, as if they were pulling an image."""

    made: ClassVar[list] = []

    def __init__(self, planned=0, adaptive=False, quota=100):
        self.quota, self.asked = quota, []
        super().__init__(n_workers=0, processes=False, **LOOPBACK)
        self.made.append(self)
        self.n_workers = planned
        if adaptive:
            self.adapt(maximum=3)

    def scale(self, n):
        if n > self.quota:
            raise LookupError("over quota")
        self.asked += [n] if n else []


@pytest.mark.parametrize(
    ("arguments", "workers", "asked"),
    [
        ({}, None, [2]),
        ({}, 0, []),
        ({"planned": 9}, 5, [5]),
        ({"planned": 9}, None, []),
        ({"adaptive": True}, None, []),
    ],
)
def test_a_cluster_is_scaled_unless_it_has_a_size(arguments, workers, asked):
    with from_factory(f"{__name__}:Sized", arguments, workers) as client:
        assert client.cluster.asked == asked


def test_a_cluster_that_cannot_be_scaled_is_closed():
    with pytest.raises(TransientError, match="over quota"), from_factory(f"{__name__}:Sized", {"quota": 1}):
        pass
    assert Sized.made[-1].status == Status.closed


def test_workers_get_ten_minutes_and_one_warning(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("dnb.engines.timeout.time", clock)
    monkeypatch.setitem(dask.config.config, "dnb", {})
    timeout, states = WorkerTimeout("Dask", "Start some"), []
    for now, workers in [(29, 0), (31, 0), (599, 0), (601, 0), (602, 1), (1200, 0)]:
        clock.monotonic = lambda now=now: now
        states.append((timeout.has_passed(workers), len(caplog.records)))
    assert states == [(False, 0), (False, 1), (False, 1), (True, 1), (False, 1), (False, 1)]


@pytest.mark.parametrize("wait", ["soon", "", None])
def test_a_wait_that_is_no_time_is_refused_before_a_cluster_starts(wait):
    Sized.made.clear()
    with (
        dask.config.set({"dnb.wait-for-workers": wait}),
        pytest.raises(dnb.DnbError, match="DASK_DNB__WAIT_FOR_WORKERS"),
        from_factory(f"{__name__}:Sized", {}),
    ):
        pass
    assert not Sized.made


def test_the_image_has_the_commands_that_cluster_managers_call(tmp_path):
    (step,) = re.findall(r"^RUN (cd /opt/dnb/bin .*?done)$", (ROOT / "infra/Dockerfile").read_text(), re.S | re.M)
    (tmp_path / "dask").symlink_to(BIN / "dask")
    subprocess.run(["sh", "-c", step.replace("/opt/dnb/bin", str(tmp_path))], check=True)
    for role in ("scheduler", "worker"):
        assert f"dask {role} [OPTIONS]" in subprocess.check_output([tmp_path / f"dask-{role}", "--help"], text=True)


def pod_spec(name, n_workers, worker_command="dask-worker", **others):
    """In the shape of dask-kubernetes 2026.3's `make_cluster_spec`."""
    scheduler = {"spec": {"containers": [{"args": ["dask-scheduler", "--host", "0.0.0.0"], **others}]}}
    worker = {"replicas": n_workers, "spec": {"containers": [{"args": [worker_command, "--name", "w"], **others}]}}
    return {"metadata": {"name": name}, "spec": {"scheduler": scheduler, "worker": worker}}


class Kube:
    """Starts as KubeCluster does. With `pull`, that takes so many seconds."""

    closed: ClassVar[list] = []

    def __init__(self, error=None, pull=0, **arguments):
        self.error, self.pull, self.arguments = error, pull, arguments
        asyncio.run(self._start())

    async def _start(self):
        await asyncio.sleep(self.pull)
        if self.error:
            raise self.error

    async def _close(self):
        self.closed.append(self)


class TestKubeCluster:
    @pytest.fixture(autouse=True)
    def _package(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "dask_kubernetes.operator", SimpleNamespace(make_cluster_spec=pod_spec))
        unset = "image resources env scheduler-service-type idle-timeout scheduler-jupyter custom-cluster-spec"
        settings = {"name": "d-{uuid}", "count": {"start": 0}, "worker-command": "dask-worker"}
        monkeypatch.setitem(dask.config.config, "kubernetes", dict.fromkeys(unset.split()) | settings)
        monkeypatch.setitem(dask.config.config, "dnb", {})

    def test_the_documented_config_gets_commands_that_exist(self):
        arguments = tomllib.loads(documented("toml", "KubeCluster"))["cluster"]["arguments"]
        given = start_kube_cluster(Kube, arguments).arguments
        spec = given["custom_cluster_spec"]
        (scheduler,), (worker,) = (spec["spec"][role]["spec"]["containers"] for role in ("scheduler", "worker"))
        assert scheduler["args"] == ["dask", "scheduler", "--host", "0.0.0.0"]
        assert worker["args"] == ["dask", "worker", "--name", "w"]
        assert scheduler["image"] == worker["image"] == arguments["image"]
        assert re.fullmatch(r"d-[-0-9a-f]{10}", spec["metadata"]["name"])

    def test_a_users_spec_keeps_its_size_and_commands(self):
        path = ROOT / "infra/kubernetes/dask.yaml"
        given = start_kube_cluster(Kube, {"custom_cluster_spec": str(path)}).arguments
        assert given == {"custom_cluster_spec": yaml.safe_load(path.read_text()), "n_workers": 2}

    @pytest.mark.parametrize(
        ("arguments", "message", "closed"),
        [
            ({"pull": 60}, "no scheduler after 0.1 s", 1),
            ({"error": OSError("forbidden")}, "forbidden", 1),
            ({"error": ValueError("already exists")}, "already exists", 0),
        ],
    )
    def test_one_that_never_comes_up_is_deleted(self, arguments, message, closed):
        Kube.closed.clear()
        with dask.config.set({"dnb.wait-for-workers": 0.1}), pytest.raises((OSError, ValueError), match=message):
            start_kube_cluster(Kube, arguments)
        assert len(Kube.closed) == closed

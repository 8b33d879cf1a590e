"""Servers on loopback: SeaweedFS for S3, a proxy that puts it at a distance, Prefect and MLflow."""

import asyncio
import multiprocessing
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from s3fs import S3FileSystem

LATENCY = 0.03
BUCKET = "benchmarks"
NO_S3 = "needs SeaweedFS, which `make programs` installs"
_METHODS = (b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")
_SECONDS_TO_START = 300
# Besides its telemetry, MLflow's server fetches a catalog of language models' prices.
QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "MLFLOW_MODEL_CATALOG_URI": ""}


def has_s3() -> bool:
    return shutil.which("weed") is not None


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweedfs() -> Iterator[dict[str, str]]:
    """The environment variables that lead to a fresh S3 server."""
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    keys = {"AWS_ACCESS_KEY_ID": "dummykey", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20)}
    with tempfile.TemporaryDirectory() as data:
        command = [
            *("weed", "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"),
            *("-volume.max=100", "-volume.minFreeSpace=0", "-s3", "-s3.port.iceberg=0"),
            *(f"-s3.localSocket={data}/s3.sock", f"-filer.localSocket={data}/filer.sock"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        with _serving(command, keys, ports["s3.port"], Path(data)):
            yield keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}"}


@contextmanager
def prefect() -> Iterator[None]:
    """A fresh Prefect server, to which this process and its children are pointed."""
    import dnb_flows  # noqa: F401  It switches Prefect's telemetry off, for the server too.

    (port,) = free_ports(1)
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryDirectory() as home:
        settings = {"PREFECT_HOME": home, "PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_API_KEY": ""}
        with (
            patch.dict(os.environ, settings, PREFECT_LOGGING_LEVEL="WARNING"),
            _serving(command, {"PREFECT_SERVER_UI_ENABLED": "false"}, port, Path(home)),
        ):
            yield


@contextmanager
def mlflow_tracking() -> Iterator[str]:
    """The URL of a fresh MLflow tracking server, which keeps the artifacts too."""
    arguments = ["server", "--backend-store-uri", "sqlite:///runs.db", "--artifacts-destination", "artifacts"]
    with _mlflow(Path(sys.executable), arguments) as url:
        yield url


@contextmanager
def mlflow_scoring(model: Path, python: Path) -> Iterator[str]:
    """The URL at which `mlflow models serve` scores with a model's folder, in the environment of `python`."""
    with _mlflow(python, ["models", "serve", "--model-uri", str(model), "--env-manager", "local"]) as url:
        yield f"{url}/invocations"


@contextmanager
def _mlflow(python: Path, arguments: Sequence[str]) -> Iterator[str]:
    (port,) = free_ports(1)
    command = [str(python), "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    settings = QUIET_MLFLOW | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Its job runners are several more processes.
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "PYTHONDONTWRITEBYTECODE": "",  # It starts Python twice, and a new environment has no bytecode.
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        _serving(command, settings | {"XDG_CACHE_HOME": folder}, port, Path(folder)),
    ):
        yield f"http://127.0.0.1:{port}"


@dataclass(frozen=True)
class DistantStore:
    """An S3 bucket whose every request waits `LATENCY` seconds."""

    near: S3FileSystem  # the same bucket without the wait, to fill it through
    _counts: Any

    def upload(self, files: Mapping[str, bytes], folder: str) -> str:
        """Put files, by name, in a folder, and give its URL."""
        self.near.pipe({f"{BUCKET}/{folder}/{name}": content for name, content in files.items()}, batch_size=16)
        return f"s3://{BUCKET}/{folder}"

    def requests(self) -> dict[str, int]:
        """How many there have been, by method, since this was last asked."""
        counts = {method.decode().strip(): count for method, count in zip(_METHODS, self._counts, strict=True) if count}
        self._counts[:] = [0] * len(_METHODS)
        return counts


@contextmanager
def distant_s3() -> Iterator[DistantStore]:
    """Point this process and its children at a fresh store, with no real AWS setting left."""
    context, (port,) = multiprocessing.get_context("spawn"), free_ports(1)
    counts = context.Array("q", len(_METHODS), lock=False)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    offline = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1", "no_proxy": "127.0.0.1"}
    offline |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
    with patch.dict(os.environ, inherited | offline, clear=True), seaweedfs() as settings:
        behind = settings["AWS_ENDPOINT_URL"]
        os.environ.update(settings, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}")
        proxy = context.Process(target=_delay, args=(port, int(behind.rpartition(":")[2]), counts), daemon=True)
        proxy.start()
        try:
            near = S3FileSystem(endpoint_url=behind, skip_instance_cache=True, use_listings_cache=False)
            near.mkdir(BUCKET)
            while proxy.is_alive() and not _is_listening(port):
                time.sleep(0.1)
            yield DistantStore(near, counts)
        finally:
            proxy.kill()
            S3FileSystem.clear_instance_cache()


@contextmanager
def _serving(command: Sequence[str], environment: Mapping[str, str], port: int, folder: Path) -> Iterator[None]:
    with (log := folder / "server.log").open("wb") as output:
        server = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **environment}, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not _is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # SeaweedFS takes 30 seconds to obey SIGTERM.
        server.wait()


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _delay(port: int, behind: int, counts: Any) -> None:
    """Relay bytes both ways, and hold back those that start a request."""

    async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while chunk := await source.read(1 << 20):
                if chunk.startswith(_METHODS):
                    counts[_METHODS.index(chunk[: chunk.index(b" ") + 1])] += 1
                    await asyncio.sleep(LATENCY)
                sink.write(chunk)
                await sink.drain()
        sink.close()

    async def connect(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_connection("127.0.0.1", behind, limit=1 << 20)
        await asyncio.gather(relay(requests, server), relay(answers, client))

    async def serve() -> None:
        await (await asyncio.start_server(connect, "127.0.0.1", port, backlog=1024)).serve_forever()

    asyncio.run(serve())

import os
import secrets
import sys
import time
from contextlib import suppress

import httpx
import pytest
from s3fs import S3FileSystem

from benchmarks import servers

pytest.register_assert_rewrite("tests.flows.servers")

from tests.flows.servers import BUCKET, Shell, program  # noqa: E402


class PatientClient(httpx.Client):
    """Prefect answers 503 while its SQLite is locked, and its own client tries again too."""

    def send(self, request, **options):
        for _ in range(60):
            if (response := super().send(request, **options)).status_code != 503:
                break
            time.sleep(0.5)
        return response


@pytest.fixture(scope="session")
def bare_shell(tmp_path_factory, _no_real_aws):
    folder = tmp_path_factory.mktemp("shell")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "PYTHONPATH"))}
    return Shell(folder, inherited).having(
        PREFECT_HOME=str(folder / "prefect"),
        PYTHONUNBUFFERED="1",
        DO_NOT_TRACK="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
    )


@pytest.fixture(scope="session")
def seaweedfs(_no_real_aws):
    """The environment that leads to a running SeaweedFS."""
    program("weed")
    with servers.seaweedfs() as environment:
        yield environment


@pytest.fixture(scope="module")
def s3(seaweedfs):
    """SeaweedFS, to which dnb in this process is pointed too."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in seaweedfs.items():
            patch.setenv(name, value)
        S3FileSystem.clear_instance_cache()
        filesystem = S3FileSystem(use_listings_cache=False)
        filesystem.makedirs(BUCKET, exist_ok=True)
        yield filesystem
    S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="session")
def s3_shell(bare_shell, seaweedfs):
    return bare_shell.having(**seaweedfs)


@pytest.fixture(scope="session")
def api(s3_shell):
    """A client of a running Prefect server that asks for a password."""
    (port,), password = servers.free_ports(1), secrets.token_hex(20)
    shell = s3_shell.having(PREFECT_SERVER_API_AUTH_STRING=f"admin:{password}", PREFECT_SERVER_UI_ENABLED="false")

    def healthy():
        with suppress(httpx.TransportError):
            return client.get("health").is_success

    with (
        shell.start(
            sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port
        ) as server,
        PatientClient(base_url=f"http://127.0.0.1:{port}/api", auth=("admin", password), timeout=60) as client,
    ):
        server.until(healthy)
        client.password = password
        yield client


@pytest.fixture(scope="session")
def shell(s3_shell, api):
    """A shell that knows both servers."""
    url = str(api.base_url).rstrip("/")
    return s3_shell.having(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=f"admin:{api.password}")

import base64
import os
import secrets
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from adlfs import AzureBlobFileSystem
from azure.storage.blob import BlobServiceClient, generate_container_sas

import dnb
from benchmarks.servers import free_ports
from dnb.errors import SourceChangedError, TransientError
from dnb.io.opening import open_source
from dnb.io.storage.listing import opened
from dnb.io.storage.locations import locate
from dnb.io.storage.search import list_files
from tests.flows.servers import Shell, program
from tests.io.proxy import flaky_proxy
from tests.io.stores import DAYS, assert_every_job_works, fill, write_config
from tests.io.tables import Delta
from tests.io.test_misreads import read
from tests.io.test_tables import orders
from tests.support import run

KEY = base64.b64encode(secrets.token_bytes(32)).decode()


def connection(endpoint, key=KEY):
    return f"DefaultEndpointsProtocol=http;AccountName=dnb;AccountKey={key};BlobEndpoint={endpoint}/dnb"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    (port,), shell = free_ports(1), Shell(tmp_path_factory.mktemp("azurite"), dict(os.environ))

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with shell.having(AZURITE_ACCOUNTS=f"dnb:{KEY}").start(
        *(program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port),
        *("--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"),
    ) as server:
        server.until(listening)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def connect(monkeypatch):
    """Points dnb at an endpoint. With a connection string, adlfs looks for no other credentials."""
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("azure.storage.blob._shared.policies_async.ExponentialRetry.get_backoff_time", lambda *_: 0.001)

    def connect(endpoint, key=KEY):
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection(endpoint, key))
        AzureBlobFileSystem.clear_instance_cache()

    yield connect
    AzureBlobFileSystem.clear_instance_cache()


@pytest.fixture
def azure(endpoint, connect):
    connect(endpoint)
    return AzureBlobFileSystem(connection_string=connection(endpoint), use_listings_cache=False)


@pytest.fixture
def root(azure, endpoint):
    with BlobServiceClient.from_connection_string(connection(endpoint)) as client:
        client.create_container(name := uuid.uuid4().hex)
    fill(azure, f"az://{name}")
    return f"az://{name}"


def test_every_job_and_two_nights_work_on_azure(azure, root, tmp_path):
    assert_every_job_works(azure, root, tmp_path)


@pytest.mark.parametrize("credential", ["key", "signature"])
def test_a_delta_table_is_read_with_a_connection_string(credential, azure, endpoint, root, tmp_path, monkeypatch):
    table = Delta(tmp_path, orders(0), ["colour"])
    for file in filter(Path.is_file, Path(table.location).rglob("*")):
        azure.pipe_file(f"{root}/orders/{file.relative_to(table.location)}", file.read_bytes())
    if credential == "signature":
        container, expiry = root.removeprefix("az://"), datetime.now(UTC) + timedelta(hours=1)
        signature = generate_container_sas("dnb", container, KEY, permission="rl", expiry=expiry)
        signed = connection(endpoint).replace(f"AccountKey={KEY}", f"SharedAccessSignature={signature}")
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", signed)
    assert read(f"{root}/orders") == read(table.location)


def test_a_file_has_its_time_and_a_new_stamp_once_replaced(azure, root):
    before = time.time()
    azure.pipe_file(f"{root}/one/a.csv", b"x\n1\n")
    (first,), (alone,) = list_files(f"{root}/one").files, list_files(f"{root}/one/a.csv").files
    assert before - 1 <= first.modified == alone.modified <= time.time()
    assert first.stamp == alone.stamp
    azure.pipe_file(f"{root}/one/a.csv", b"x\n2\n")
    assert list_files(f"{root}/one").files[0].stamp != first.stamp


def test_a_file_that_is_removed_while_it_is_open_is_named(azure, root):
    file = list_files(f"{root}/data").files[0]

    def read():
        with opened(locate(root)[0], file) as handle:
            azure.rm_file(file.path)
            handle.read()

    with pytest.raises(SourceChangedError, match="is gone"):
        read()


def test_empty_blobs_that_stand_for_folders_are_no_data(azure, root):
    for marker in ("data", "data/date=2024-01-01", "data/date=2024-02-01", "scores"):
        azure.pipe_file(f"{root}/{marker}", b"")
    assert open_source(f"{root}/data").rows == 6 * 300
    assert dnb.score(dnb.train(DAYS[1], "y", structure="nb"), f"{root}/data", f"{root}/scores").rows == 6 * 300


def test_faults_that_outlast_the_librarys_own_attempts_are_waited_for(endpoint, root, connect, tmp_path, monkeypatch):
    with flaky_proxy(endpoint, 503, float("inf")) as proxy:
        connect(proxy.url)
        with pytest.raises(TransientError, match=f"{root}/data.*503"):
            dnb.train(f"{root}/data", "y")
        monkeypatch.setattr("dnb.retries.time", SimpleNamespace(sleep=lambda _: setattr(proxy, "times", 0)))
        run("run", write_config(tmp_path, root))
        assert dnb.load(f"{root}/store").classes == dnb.train(DAYS[1], "y", structure="nb").classes


def test_a_dead_endpoint_is_a_passing_fault(connect, dead_address):
    connect(f"http://{dead_address}")
    with pytest.raises(TransientError, match=r"Cannot reach az://box/data.*AZURE_STORAGE") as raised:
        dnb.train("az://box/data", "y")
    assert KEY not in str(raised.value)


def test_lasting_faults_are_named_and_not_retried(endpoint, root, connect):
    def refused(job, phrase):
        with pytest.raises(dnb.DnbError, match=phrase) as raised:
            job()
        assert not isinstance(raised.value, TransientError)

    model = dnb.train(DAYS[1], "y", structure="nb")
    refused(lambda: dnb.train(f"{root}/dta", "y"), "does not exist")
    refused(lambda: dnb.score(model, f"{root}/data", "az://absent/scores"), "no bucket 'absent'")
    connect(endpoint, base64.b64encode(b"another key").decode())
    refused(lambda: dnb.train(f"{root}/data", "y"), "denied|rejects your credentials")
    refused(lambda: model.save(f"{root}/model"), "denied|rejects your credentials")

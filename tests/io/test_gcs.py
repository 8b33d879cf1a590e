"""The real gcsfs, against as much of the JSON API as reading needs."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pytest
from fsspec.registry import _registry
from gcsfs.core import GCSFileSystem

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.errors import TransientError
from dnb.io.opening import open_source
from dnb.io.storage.search import list_files
from dnb.retries import TASK_RETRIES
from tests.flows.servers import parquet
from tests.support import assert_same_model, chain

TABLE = chain()
KEY, CONTENT = "data/part.parquet", parquet(TABLE)


class _Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        url, about = urlsplit(self.path), self.server.about
        key, is_download = unquote(url.path.partition("/o/")[2]), url.path.startswith("/download")
        if status := self.server.fault(is_download):
            self._send(status, {"error": {"code": status, "message": "No"}})
        elif not key:
            found = about["name"].startswith(parse_qs(url.query).get("prefix", [""])[0])
            self._send(200, {"kind": "storage#objects", "items": [about] * found})
        elif key != about["name"]:
            self._send(404, {})
        elif is_download:
            first, last = (self.headers["Range"] or f"bytes=0-{len(CONTENT)}").removeprefix("bytes=").split("-")
            self._send(206, CONTENT[int(first) : int(last or len(CONTENT)) + 1])
        else:
            self._send(200, about)

    def _send(self, status, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def bucket(monkeypatch):
    async def no_wait(_):
        pass

    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")  # It would ask a cloud's metadata server where it runs.
    with ThreadingHTTPServer(("127.0.0.1", 0), _Bucket) as server:
        server.fault = lambda is_download: None
        server.about = {"name": KEY, "size": str(len(CONTENT)), "updated": "2023-11-14T22:13:20.000Z", "etag": "CAE="}
        for protocol in GCSFileSystem.protocol:
            monkeypatch.setitem(_registry, protocol, GCSFileSystem)  # The default class also calls Google over gRPC.
            settings = {"token": "anon", "project": "dnb", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
            monkeypatch.setitem(fsspec.config.conf, protocol, settings)
        monkeypatch.setattr("gcsfs.retry.asyncio", SimpleNamespace(sleep=no_wait))
        monkeypatch.setattr("dnb.engines.tasks.TASK_RETRIES", replace(TASK_RETRIES, delays=(0,) * 4))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
    GCSFileSystem.clear_instance_cache()


def test_a_file_has_its_time_and_a_new_stamp_once_replaced(bucket):
    (first,) = list_files("gs://box/data").files
    assert first.modified == 1_700_000_000
    bucket.about["etag"] = "CAI="
    assert list_files("gs://box/data").files[0].stamp != first.stamp


@pytest.mark.parametrize(
    ("status", "phrase", "passing"),
    [
        (401, "rejects your credentials", False),
        (403, "was denied", False),
        (400, "answered 400", False),
        (429, "answered 429", True),
        (502, "Cannot reach", True),
        (503, "answered 503", True),
    ],
)
@pytest.mark.parametrize("only_downloads", [False, True])
def test_a_fault_is_named_and_only_a_passing_one_is_worth_retrying(status, phrase, passing, only_downloads, bucket):
    bucket.fault = lambda is_download: (is_download or not only_downloads) and status
    with pytest.raises(dnb.DnbError, match=phrase) as raised:
        dnb.train("gs://box/data", "y")
    assert "://box/data" in str(raised.value)
    assert isinstance(raised.value, TransientError) == passing


@pytest.mark.parametrize(("status", "phrase"), [(403, "was denied"), (502, "Cannot reach")])
def test_text_that_cannot_be_fetched_is_not_called_bad(status, phrase, bucket):
    bucket.about["name"], bucket.fault = "data/rows.csv", lambda is_download: is_download and status
    with pytest.raises(dnb.DnbError, match=phrase):
        dnb.train("gs://box/data", "y")


def test_a_task_outlasts_a_fault_that_gcsfs_gives_up_on(bucket):
    source, faults = open_source("gs://box/data"), iter([503] * 10)  # gcsfs makes 6 attempts.
    bucket.fault = lambda is_download: is_download and next(faults, None)
    counts = DaskEngine().map(source.scan(["y"]), lambda batches: len(list(batches)), "Reading")
    assert (counts, next(faults, None)) == ([1], None)
    assert_same_model(dnb.train("gs://box/data", "y", structure="tan"), dnb.train(TABLE, "y", structure="tan"))

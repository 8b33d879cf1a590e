"""Proxies on loopback in front of the tests' stores: one fails for a while, and others keep rules of their own."""

import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_EMPTY = [("Content-Length", "0"), ("Connection", "close")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # An upload waits for its "100 Continue".

    def _answer(self):
        self.close_connection = True
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not proxy.fails(self.command, self.path, self.headers.get("Range") or self.headers.get("x-ms-range")):
            self._send(*(proxy.rule(self, body) or self.forward(body)))
        elif proxy.fault == "cut":
            status, headers, content = self.forward(body) if self.command == "GET" else (500, _EMPTY, b"")
            self._send(status, headers, content[: len(content) // 2])
        elif proxy.fault != "drop":
            self._send(proxy.fault, _EMPTY, b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer  # noqa: N815

    def forward(self, body, method=None):
        """The store's answer to this request, or to another method on the same path."""
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with closing(HTTPConnection(self.server.behind)) as connection:
            signed = {name: headers.get(name) for name in ("Host", "Authorization")}
            connection.request(method or self.command, self.path, body, signed if method else headers)
            response = connection.getresponse()
            kept = [one for one in response.getheaders() if one[0].lower() not in ("transfer-encoding", "connection")]
            return response.status, [*kept, ("Connection", "close")], response.read()

    def _send(self, status, headers, content):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, behind, fault, times, rule):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.fault, self.times, self.rule = behind, fault, times, rule
        self.url, self.failed = f"http://127.0.0.1:{self.server_port}", Counter()
        self.requests = []

    def fails(self, *request):
        self.requests.append((request[0], unquote(request[1])))
        if failing := self.failed[request] < self.times:
            self.failed[request] += 1
        return failing


@contextmanager
def flaky_proxy(endpoint, fault, times, rule=lambda request, body: None):
    """Each distinct request first fails `times` times: with a status, or by "drop" before an answer or "cut" in it.

    After that `rule` may answer it in the store's place.
    """
    with _Proxy(endpoint.removeprefix("http://"), fault, times, rule) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def refusal(request, status, code):
    """An error as S3 words it. The answer to HEAD has no body, and so no code."""
    content = b"" if request.command == "HEAD" else f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()
    return status, [("Content-Length", str(len(content))), ("Connection", "close")], content


def only_under(*prefixes):
    """The policy that allows objects under `prefix*`, and listings on the condition that `s3:prefix` is like it.

    All else is denied, and so is a missing key, as on AWS for anyone who may not list the whole bucket.
    """

    def rule(request, body):
        url = urlsplit(request.path)
        key, query = unquote(url.path).lstrip("/").partition("/")[2], parse_qs(url.query)
        names = [key or (query.get("prefix", [""])[0] if "list-type" in query else "")]
        if copied := request.headers["x-amz-copy-source"]:
            names.append(unquote(copied).lstrip("/").partition("/")[2])
        if all(name.startswith(prefixes) for name in names):
            answer = request.forward(body)
            if not (key and answer[0] == 404):
                return answer
        return refusal(request, 403, "AccessDenied")

    return rule


def ignoring_conditions(request, body):
    """A store that overwrites whatever it is told."""
    del request.headers["If-None-Match"]


def checking_then_writing(request, body):
    """A store that refuses a late writer, but not one who comes while another is writing."""
    if request.headers["If-None-Match"]:
        if request.forward(b"", "HEAD")[0] == 200:
            return refusal(request, 412, "PreconditionFailed")
        time.sleep(0.5)
    return ignoring_conditions(request, body)


def without_conditions(request, body):
    """A store that says that it has no conditional writes."""
    return refusal(request, 501, "NotImplemented") if request.headers["If-None-Match"] else None

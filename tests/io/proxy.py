"""A proxy on loopback in front of the tests' S3, which fails for a while."""

import threading
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

_EMPTY = [("Content-Length", "0"), ("Connection", "close")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # An upload waits for its "100 Continue".

    def _answer(self):
        self.close_connection = True
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not proxy.fails(self.command, self.path, self.headers.get("Range")):
            self._send(*self._forward(body))
        elif proxy.fault == "cut":
            status, headers, content = self._forward(body) if self.command == "GET" else (500, _EMPTY, b"")
            self._send(status, headers, content[: len(content) // 2])
        elif proxy.fault != "drop":
            self._send(proxy.fault, _EMPTY, b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer  # noqa: N815

    def _forward(self, body):
        with closing(HTTPConnection(self.server.behind)) as connection:
            connection.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    def _send(self, status, headers, content):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, behind, fault, times):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.fault, self.times = behind, fault, times
        self.url, self.failed = f"http://127.0.0.1:{self.server_port}", Counter()
        self.requests = []

    def fails(self, *request):
        self.requests.append((request[0], unquote(request[1])))
        if failing := self.failed[request] < self.times:
            self.failed[request] += 1
        return failing


@contextmanager
def flaky_proxy(endpoint, fault, times):
    """Each distinct request first fails `times` times: with a status, or by "drop" before an answer or "cut" in it."""
    with _Proxy(endpoint.removeprefix("http://"), fault, times) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()

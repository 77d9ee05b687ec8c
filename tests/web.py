"""A loopback HTTP server that records what reached it."""

import contextlib
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


class Web(ThreadingHTTPServer):
    """Answers 200 "ok", or redirects to the query's `to`. As a proxy it answers itself, and refuses to tunnel.

    `connections` counts those accepted, and `requests` holds what came over them.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.connections = 0
        self.requests = []
        self._accepting = threading.Lock()
        self.socket.setblocking(False)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def paths(self):
        return [urlsplit(request.target).path for request in self.requests]

    @property
    def untouched(self):
        """Whether nobody has so much as connected, counting connections that still wait to be accepted."""
        with contextlib.suppress(BlockingIOError):
            self.get_request()[0].close()
        return self.connections == 0

    def get_request(self):
        with self._accepting:
            connection, address = super().get_request()
            self.connections += 1
        connection.setblocking(True)
        return connection, address

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(Received(self.command, self.path, self.headers, body))
        onward = parse_qs(urlsplit(self.path).query).get("to")
        self.send_response(403 if self.command == "CONNECT" else 302 if onward else 200)
        if onward:
            self.send_header("Location", onward[0])
        self.send_header("Content-Type", "text/plain")
        self.send_header("Set-Cookie", "session=cookie-from-the-server")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with Web() as server:
        yield server

"""Certificates and proxies, on real sockets. A setting that can never work is no outage."""

import asyncio
import contextlib
import os
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpcore
import httpx
import pytest
import trustme

from openbox_governance import Governance, GovernanceAPIError
from openbox_governance.options import read_options
from openbox_governance.protocol.reading import read_event
from openbox_governance.protocol.verdicts import Outage
from openbox_governance.transport.client import RemoteClient
from openbox_governance.transport.connections import _explained
from openbox_governance.transport.sockets import Sockets

KEY = "obx_test_secret"
# Only ever given to a proxy of these tests, which does not look it up.
BEHIND_A_PROXY = "https://core.invalid"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def listen():
    """Starts a server that allows everything, and as a proxy answers `refusal`. Gives its port and what it heard."""
    with contextlib.ExitStack() as stack:

        def start(certificate=None, refusal=407):
            heard = []

            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    heard.append(self.rfile.read(int(self.headers["content-length"])))
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(b'{"verdict": "allow"}')

                def do_CONNECT(self):
                    heard.append(self.path)
                    self.send_error(refusal)

                def log_message(self, *_): ...

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            if certificate:
                certificate.configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server.server_port, heard

        yield start


@pytest.fixture
def pay(monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0.001)

    def pay(url, on_api_error="fail_open"):
        with Governance(api_url=url, api_key=KEY, on_api_error=on_api_error) as governance:
            return governance.tool(lambda: "paid", name="pay")()

    return pay


def test_an_untrusted_certificate_refuses_until_it_is_trusted(listen, pay, monkeypatch):
    authority = trustme.CA()
    port, heard = listen(authority.issue_cert("127.0.0.1"))
    with pytest.raises(GovernanceAPIError, match=r"certificate is not trusted \(unable to get local.*SSL_CERT_FILE"):
        pay(f"https://127.0.0.1:{port}")
    assert heard == []
    authority.cert_pem.write_to_path("ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("ca.pem"))
    assert pay(f"https://127.0.0.1:{port}", "fail_closed") == "paid"
    with pytest.raises(GovernanceAPIError, match="mismatch"):
        pay(f"https://127.0.0.1:{listen(authority.issue_cert('other.example'))[0]}")


def test_tls_to_a_plain_port_refuses(listen, pay):
    with pytest.raises(GovernanceAPIError, match="Check the scheme and port"):
        pay(f"https://127.0.0.1:{listen()[0]}")


def test_a_missing_certificate_file_is_named(listen, pay, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "gone.pem")
    with pytest.raises(GovernanceAPIError, match="SSL_CERT_FILE or SSL_CERT_DIR cannot be read"):
        pay(f"https://127.0.0.1:{listen()[0]}")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_reached_directly(listen, pay, monkeypatch, variable, host):
    (port, heard), (proxy, overheard) = listen(), listen()
    monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy}")
    assert pay(f"http://{host}:{port}", "fail_closed") == "paid"
    assert heard and not overheard


@pytest.mark.parametrize("scheme", ["http", "gopher"])
def test_a_proxy_that_cannot_be_used_refuses_and_is_named_without_its_password(listen, pay, monkeypatch, scheme):
    proxy, _ = listen()
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://ann:hunter2@127.0.0.1:{proxy}")
    with pytest.raises(GovernanceAPIError, match=f"through the proxy {scheme}://127.0.0.1:{proxy} ") as raised:
        pay(BEHIND_A_PROXY)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("down", ["the server", "the proxy"])
def test_a_proxy_or_server_that_is_down_is_an_outage(listen, pay, monkeypatch, caplog, down):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = listen(refusal=502)[0] if down == "the server" else unused.getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port}")
        assert pay(BEHIND_A_PROXY) == "paid"
    assert f"through the proxy http://127.0.0.1:{port}" in caplog.text


@pytest.fixture
def keeping_alive():
    """A server that keeps its connections. It notes each request's port and cookie, and `hang_up` ends them all."""
    heard, connections = [], []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            size = len(self.rfile.read(int(self.headers["content-length"])))
            heard.append((self.client_address[1], self.headers["cookie"]))
            connections.append(self.connection)
            reply = b'{"verdict": "allow", "reason": "%s"}' % (b"x" * size)
            head = b"HTTP/1.1 200 OK\r\nset-cookie: replica=2\r\ncontent-length: %d\r\n\r\n" % len(reply)
            self.wfile.write(head + reply)

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.heard, server.hang_up = heard, lambda: [each.shutdown(socket.SHUT_RDWR) for each in set(connections)]
        yield server
        server.shutdown()


async def test_a_connection_is_reused_with_its_cookie_and_replaced_once_the_server_has_closed_it(keeping_alive):
    options = read_options({"api_url": f"http://127.0.0.1:{keeping_alive.server_port}", "api_key": KEY})
    client = RemoteClient(options, "test")
    for size in (1, 3_000_000):
        assert len((await client.evaluate(read_event({"text": "x" * size}))).reason) > size
    keeping_alive.hang_up()
    assert (await client.evaluate(read_event({}))).kind == "allow"
    await client.aclose()
    ports, cookies = zip(*keeping_alive.heard, strict=True)
    assert (ports[0] == ports[1] != ports[2], cookies) == (True, (None, "replica=2", "replica=2"))


def test_httpx_still_uses_the_sockets_that_it_is_given(listen, pay, monkeypatch):
    connect, hosts = Sockets.connect_tcp, []
    monkeypatch.setattr(
        Sockets, "connect_tcp", lambda self, host, **rest: hosts.append(host) or connect(self, host, **rest)
    )
    assert pay(f"http://127.0.0.1:{listen()[0]}", "fail_closed") == "paid"
    assert set(hosts) == {"127.0.0.1"}


async def test_what_arrives_before_tls_begins_is_never_read_as_the_servers_reply():
    """Anyone on the path can send it, and then pass the handshake on to the real server."""
    authority, theirs, ours = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours)

    async def answer_early(_, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.write(b'HTTP/1.1 200 OK\r\ncontent-length: 19\r\n\r\n{"verdict":"allow"}')
            await writer.start_tls(theirs)

    async with await asyncio.start_server(answer_early, "127.0.0.1", 0) as server:
        stream = await Sockets().connect_tcp(*server.sockets[0].getsockname())
        while not stream.get_extra_info("is_readable"):
            await asyncio.sleep(0)
        with pytest.raises(httpcore.ConnectError) as raised:
            await stream.start_tls(ours, "127.0.0.1")
    assert stream.get_extra_info("socket").fileno() == -1
    try:
        raise httpx.ConnectError("") from raised.value
    except httpx.ConnectError as fault:
        assert not isinstance(told := _explained(fault, None), Outage)
    assert "TLS with the policy server failed" in str(told)


async def test_a_connection_that_was_closed_before_tls_begins_fails_at_once_as_an_outage():
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0) as server:
        stream = await Sockets().connect_tcp(*server.sockets[0].getsockname())
        assert await stream.read(1) == b""
        with pytest.raises(httpcore.ConnectError, match="closed"):
            await asyncio.wait_for(stream.start_tls(ssl.create_default_context(), "127.0.0.1"), 2)

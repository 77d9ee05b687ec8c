import asyncio
import contextlib
import http.client
import inspect
import json
import socket
import urllib.request
from functools import partial
from urllib.parse import urlsplit

import aiohttp
import httpcore
import httpcore2
import httpx
import httpx2
import pymysql
import pytest
import requests
import urllib3
import websockets.asyncio.client
import websockets.sync.client
from openbox_core.conformance.fake_core import assert_hook_wire_shape
from openbox_core.instrumentation import http as base

from openbox_governance import ApprovalRejectedError, Governance, GovernanceBlockedError, GovernanceHaltError
from tests.waiting import pending
from tests.web import Web

HEADERS = {"Authorization": "Bearer hunter2", "Cookie": "a=hunter2", "X-Custom": "hunter2", "Accept": "text/plain"}


def by_httpx(library, url, proxy=None):
    return library.get(url, headers=HEADERS, proxy=proxy, follow_redirects=True, verify=False).status_code


async def by_async_httpx(library, url, proxy=None):
    async with library.AsyncClient(proxy=proxy, follow_redirects=True, verify=False) as client:
        return (await client.get(url, headers=HEADERS)).status_code


def by_pool(library, url, proxy=None):
    with library.HTTPProxy(proxy) if proxy else library.ConnectionPool() as pool:
        return pool.request("GET", url, headers=HEADERS).status


async def by_async_pool(library, url, proxy=None):
    async with library.AsyncHTTPProxy(proxy) if proxy else library.AsyncConnectionPool() as pool:
        return (await pool.request("GET", url, headers=HEADERS)).status


def by_connection(library, url):
    with library.HTTPConnection(library.URL(url).origin) as connection:
        return connection.request("GET", url, headers=HEADERS).status


async def by_async_connection(library, url):
    async with library.AsyncHTTPConnection(library.URL(url).origin) as connection:
        return (await connection.request("GET", url, headers=HEADERS)).status


def by_requests(url, proxy=None):
    return requests.get(url, headers=HEADERS, proxies=proxy and {"all": proxy}).status_code


def by_urllib3(url, proxy=None):
    with urllib3.ProxyManager(proxy) if proxy else urllib3.PoolManager() as pools:
        return pools.request("GET", url, headers=HEADERS).status


def by_urllib3_pool(url):
    with urllib3.connection_from_url(url) as pool:
        return pool.urlopen("GET", url, headers=HEADERS, assert_same_host=False).status


def by_urllib(url, proxy=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}))
    with opener.open(urllib.request.Request(url, headers=HEADERS)) as response:
        return response.status


def by_http_client(url):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.hostname, parts.port)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}".rstrip("?"), headers=HEADERS)
        return connection.getresponse().status


async def by_aiohttp(url, proxy=None):
    async with aiohttp.ClientSession() as session, session.get(url, headers=HEADERS, proxy=proxy) as response:
        return response.status


def both(function, *libraries):
    return {f"{library.__name__}-{function.__name__[3:]}": partial(function, library) for library in libraries}


def named(*functions):
    return {function.__name__[3:]: function for function in functions}


WHOLE = both(by_httpx, httpx, httpx2) | both(by_async_httpx, httpx, httpx2)
WHOLE |= named(by_requests, by_urllib3, by_urllib, by_aiohttp)
PROXIED = WHOLE | both(by_pool, httpcore, httpcore2) | both(by_async_pool, httpcore, httpcore2)
CLIENTS = PROXIED | both(by_connection, httpcore, httpcore2) | both(by_async_connection, httpcore, httpcore2)
CLIENTS |= named(by_urllib3_pool, by_http_client)


def each(clients):
    return pytest.mark.parametrize("client", clients.values(), ids=clients)


@pytest.fixture(autouse=True)
def no_proxy_from_the_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def ruled(when="true", verdict="block", **options):
    rule = {"id": "web", "event": "http", "when": when, "verdict": verdict}
    return Governance(policy={"rules": [rule]}, store=":memory:", **options)


async def do(work, *args):
    result = work(*args)
    return await result if inspect.isawaitable(result) else result


async def in_tool(governance, work, *args):
    async with governance.activity("fetch"):
        return await do(work, *args)


def spans(core, stage):
    found = [span for event in core.find(hook="http_request") for span in event["spans"]]
    return [span for span in found if span["stage"] == stage]


@each(CLIENTS)
async def test_a_refused_request_opens_no_connection(client, web):
    with ruled('http.host == "127.0.0.1" && http.path == "/x" && http.method == "GET"') as governance:
        with pytest.raises(GovernanceBlockedError) as refused:
            await in_tool(governance, client, f"{web.url}/x")
        assert "evaluated" not in refused.value.reason
        assert web.untouched
        assert await in_tool(governance, client, f"{web.url}/y") == 200


@each(CLIENTS)
async def test_a_request_is_one_span_without_credentials(client, web, governance, fake_core):
    await in_tool(governance, client, f"{web.url}/x?q=1&api_key=hunter2")
    (start,), (end,) = spans(fake_core, "started"), spans(fake_core, "completed")
    assert (start["http_method"], start["http_url"]) == ("GET", f"{web.url}/x?q=1&api_key=REDACTED")
    assert (end["http_status_code"], end["response_headers"]["content-type"], end["error"]) == (200, "text/plain", None)
    assert web.requests[0].target.endswith("hunter2") and web.requests[0].headers["Cookie"] == "a=hunter2"
    assert "hunter2" not in json.dumps(fake_core.events) and "cookie-from" not in json.dumps(fake_core.events)
    for event in fake_core.find(hook=True):
        assert_hook_wire_shape(event)
    fake_core.assert_closed()


async def test_a_url_password_is_not_sent_even_in_an_error(web, governance, fake_core):
    def fetch():
        raise ValueError(requests.get(f"http://me:hunter2@127.0.0.1:{web.port}/?token=hunter2").url)

    with pytest.raises(ValueError, match="me:hunter2"):
        await in_tool(governance, fetch)
    assert "hunter2" not in json.dumps(fake_core.events)


@each(WHOLE | named(by_urllib3_pool))
async def test_each_redirect_is_judged(client, web):
    with ruled('http.path == "/secret"') as governance, pytest.raises(GovernanceBlockedError):
        await in_tool(governance, client, f"{web.url}/open?to={web.url}/secret")
    assert web.paths == ["/open"]


@each(PROXIED)
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_through_a_proxy_the_real_target_is_judged(client, scheme, web):
    with Web() as proxy, ruled('http.host == "localhost"') as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, client, f"{scheme}://LocalHost:{web.port}/x", proxy.url)
        assert proxy.untouched and web.untouched
        assert await in_tool(governance, client, f"{web.url}/x", proxy.url) == 200
        assert [request.target for request in proxy.requests] == [f"{web.url}/x"]


async def test_a_tunnel_asked_for_by_hand_is_judged_by_its_target(web):
    connection = http.client.HTTPConnection("127.0.0.1", web.port)
    with ruled('http.host == "localhost"') as governance, pytest.raises(GovernanceBlockedError):
        await in_tool(governance, connection.request, "CONNECT", f"localhost:{web.port}")
    assert web.untouched


@each(named(by_requests, by_urllib, by_http_client, by_aiohttp))
async def test_a_request_that_fails_closes_its_span(client, governance, fake_core):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(OSError):
            await in_tool(governance, client, f"http://127.0.0.1:{deaf.getsockname()[1]}/x")
    assert [bool(span["error"]) for span in spans(fake_core, "completed")] == [True]


async def test_a_request_that_is_malformed_or_dropped_closes_its_span(web, governance, fake_core):
    async with governance.activity("fetch"):
        connection = http.client.HTTPConnection("127.0.0.1", web.port)
        with pytest.raises(http.client.InvalidURL):
            connection.putrequest("GET", "/a b")
        connection.close()
        connection.putrequest("GET", "/")
        with pytest.raises(http.client.ResponseNotReady):
            connection.getresponse()
        connection.close()
        connection.putrequest("GET", "/")
        connection.close()
    errors = {span["error"] for span in spans(fake_core, "completed")}
    assert errors == {"InvalidURL", "ResponseNotReady", "ConnectionAbortedError"}


async def test_aiohttp_is_judged_after_its_own_middlewares(web):
    async def rewrite(request, handler):
        request.url = request.url.with_path("/secret")
        return await handler(request)

    async with aiohttp.ClientSession(middlewares=[rewrite]) as session:
        with ruled('http.path == "/secret"') as governance, pytest.raises(GovernanceBlockedError):
            await in_tool(governance, session.get, web.url)
    assert web.untouched


def by_create_connection(port):
    socket.create_connection(("localhost", port)).close()


def by_connect(port, how="connect"):
    with socket.socket() as sock:
        getattr(sock, how)(("localhost", port))


def by_connect_ex(port):
    by_connect(port, "connect_ex")


async def by_open_connection(port):
    (await asyncio.open_connection("localhost", port))[1].close()


async def by_sock_connect(port):
    with socket.socket() as sock:
        sock.setblocking(False)
        await asyncio.get_running_loop().sock_connect(sock, ("localhost", port))


def by_websocket(port):
    with contextlib.suppress(websockets.InvalidStatus):
        websockets.sync.client.connect(f"ws://localhost:{port}")


async def by_async_websocket(port):
    with contextlib.suppress(websockets.InvalidStatus):
        await websockets.asyncio.client.connect(f"ws://localhost:{port}")


RAW = named(by_create_connection, by_connect, by_connect_ex, by_open_connection, by_sock_connect)


@each(RAW | named(by_websocket, by_async_websocket))
async def test_a_socket_or_websocket_is_judged_once_as_connect(client, web, governance, fake_core):
    with ruled('http.host == "localhost"') as strict, pytest.raises(GovernanceBlockedError):
        await in_tool(strict, client, web.port)
    assert web.untouched
    await in_tool(governance, client, web.port)
    assert not web.untouched
    seen = [(span["http_method"], span["http_url"]) for span in spans(fake_core, "started")]
    assert seen == [("CONNECT", f"tcp://localhost:{web.port}/")]


async def test_a_database_drivers_connection_is_not_http(web):
    with ruled() as governance, pytest.raises(pymysql.OperationalError, match="timed out"):
        await in_tool(governance, partial(pymysql.connect, host="127.0.0.1", port=web.port, read_timeout=0.01))
    assert not web.untouched


async def test_udp_and_unix_sockets_are_unseen():
    for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "target.sock")):
        with socket.socket(family, socket.SOCK_DGRAM) as target, socket.socket(family, socket.SOCK_DGRAM) as sock:
            target.bind(address)
            with ruled() as governance:
                await in_tool(governance, sock.connect, target.getsockname())
                await in_tool(governance, sock.send, b"hello")
            assert target.recv(5) == b"hello"


async def test_bytes_on_a_socket_that_is_already_open_are_unseen(web):
    with ruled() as governance, socket.create_connection(("127.0.0.1", web.port)) as sock:
        await in_tool(governance, sock.sendall, b"GET /x HTTP/1.0\r\n\r\n")
        sock.recv(1)
    assert web.paths == ["/x"]


async def test_a_request_on_a_kept_connection_is_judged(web):
    with ruled() as governance, httpx.Client() as client:
        client.get(f"{web.url}/outside")
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, client.get, f"{web.url}/inside")
    assert web.paths == ["/outside"]


@pytest.mark.parametrize(("verdict", "error"), [("block", GovernanceBlockedError), ("halt", GovernanceHaltError)])
async def test_a_caught_refusal_still_ends_the_run(web, verdict, error):
    def stubborn():
        for path in ("/secret", "/open"):
            with contextlib.suppress(Exception):
                by_requests(web.url + path)

    with ruled('http.path == "/secret"', verdict) as governance, pytest.raises(error):
        await in_tool(governance, stubborn)
    assert web.untouched


@pytest.mark.parametrize("decision", ["approve", "reject"])
@each({"async": by_aiohttp, "thread": partial(asyncio.to_thread, by_requests)})
async def test_a_request_waits_for_approval(client, web, decision):
    with ruled(verdict="require_approval") as governance:
        call = asyncio.create_task(in_tool(governance, client, web.url))
        waiting = await pending(governance)
        assert web.untouched
        getattr(governance.approvals, decision)(waiting[0].id, by="tester")
        with pytest.raises(ApprovalRejectedError) if decision == "reject" else contextlib.nullcontext():
            await call
    assert len(web.requests) == (decision == "approve")


async def test_a_model_calls_traffic_is_only_recorded(web, governance, fake_core):
    fake_core.on(hook="http_request").block()
    async with governance.model_call("Hello"):
        assert await by_async_pool(httpcore, web.url) == 200
    assert len(spans(fake_core, "started")) == 1


@each(CLIENTS)
async def test_work_outside_a_run_is_left_alone(client, web, governance, fake_core):
    assert await do(client, f"{web.url}/x") == 200
    assert fake_core.events == []


async def test_after_a_refused_run_only_its_own_tasks_are_stopped(web):
    ended = asyncio.Event()

    async def later(path):
        await ended.wait()
        return await by_aiohttp(web.url + path)

    with ruled() as governance:
        stranger = asyncio.create_task(later("/stranger"))
        with pytest.raises(GovernanceBlockedError):
            async with governance.activity("fetch"):
                own = asyncio.create_task(later("/own"))
                await by_aiohttp(web.url)
        ended.set()
        assert await stranger == 200
        with pytest.raises(GovernanceBlockedError):
            await own
    assert web.paths == ["/stranger"]


async def test_two_governance_objects_each_get_their_own_spans(web, governance, fake_core):
    with type(fake_core)() as other_core, Governance(**other_core.options) as other:
        await asyncio.gather(
            in_tool(governance, by_aiohttp, f"{web.url}/a"), in_tool(other, by_aiohttp, f"{web.url}/b")
        )
    for core, path in ((fake_core, "/a"), (other_core, "/b")):
        assert [span["http_url"] for span in spans(core, "started")] == [web.url + path]
        assert {event["activity_id"] for event in core.find(hook=True)} == {core.find(tool="fetch")[0]["activity_id"]}


async def test_closing_undoes_the_hooks(monkeypatch):
    # Another test may have left a Governance open.
    monkeypatch.setattr("openbox_governance.hooks._owners", set())
    monkeypatch.setattr("openbox_governance.hooks._installed", [])

    def hooked():
        return [
            httpcore2.ConnectionPool.handle_request,
            urllib3.HTTPConnectionPool.urlopen,
            http.client.HTTPConnection.putrequest,
            aiohttp.ClientSession._request,
            socket.socket.connect,
        ]

    before = hooked()
    async with ruled():
        assert not set(before) & set(hooked())
    assert hooked() == before


async def test_the_proxy_itself_is_unseen(web):
    with ruled('http.host == "127.0.0.1"') as governance:
        assert await in_tool(governance, by_requests, f"http://localhost:{web.port}/x", web.url) == 200
    assert web.paths == ["/x"]


async def test_a_request_made_by_the_body_of_another_is_unseen(web):
    def body():
        by_httpx(httpx, f"{web.url}/secret")
        yield b"x"

    with ruled('http.path == "/secret"') as governance:
        await in_tool(governance, partial(httpx.post, web.url, content=body(), headers={"Content-Length": "1"}))
    assert "/secret" in web.paths


def test_the_base_sdk_still_hooks_above_redirects_and_misses_clients():
    """When this fails, see whether `openbox_core` can replace some of our hooks."""
    send, below = httpx.Client.send, (httpx.Client._send_single_request, httpcore.ConnectionPool.handle_request)
    base.install_httpx_body_capture()
    try:
        assert httpx.Client.send is not send
        assert (httpx.Client._send_single_request, httpcore.ConnectionPool.handle_request) == below
    finally:
        base.uninstall_httpx_body_capture()
    assert not [name for name in dir(base) if "aiohttp" in name or "httpcore" in name]

"""The proxy over real loopback sockets, with the official Python client and server."""

import asyncio
import contextlib
import json
import socket
import sys

import httpx2
import pytest
import uvicorn
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.lowlevel import Server
from openbox_core.errors import OpenBoxConfigError
from starlette.requests import Request
from starlette.responses import Response
from typer.testing import CliRunner

from openbox_governance import Governance
from openbox_governance.cli.app import app as command_line
from openbox_governance.runtimes.mcp import ServerEnded, listener, sessions, stdio
from openbox_governance.runtimes.mcp.remote import Remote
from openbox_governance.runtimes.mcp.upstream import Command, Proxy
from openbox_governance.testing import FakeCore
from openbox_governance.testing.conformance.suite import until
from tests.certificates import Authority
from tests.runtimes.harnesses.mcp import pipes

TOKEN, KEY = "tok-5f1c9a77e2", "key-90b3d4aa61"
POLICY = {
    "rules": [
        {"id": "ask", "tool": "pay", "verdict": "require_approval"},
        {"id": "once", "tool": "book", "after": "book", "verdict": "block"},
    ],
    "redact": [{"find": ["card"], "in": ["tool_args"]}],
}
ACCEPT = {"accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
# It answers a call with the JSON text in its argument, as it stands.
RAW_SERVER = """
import json, sys
def answer(request):
    hello = '{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"raw","version":"1"}}'
    other = '{"tools":[]}' if request["method"] == "tools/list" else hello
    result = request.get("params", {}).get("arguments", {}).get("raw", other)
    return '{"jsonrpc":"2.0","result":%s,"id":%s}' % (result, json.dumps(request.get("id")))
if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(answer(request), flush=True)
"""
exec(RAW_SERVER, raw_server := {"__name__": "raw"})


@contextlib.asynccontextmanager
async def served(app, lifespan="off", **tls):
    with socket.create_server(("127.0.0.1", 0)) as port:
        server = listener._Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan=lifespan, **tls))
        serving = asyncio.ensure_future(server.serve([port]))
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{port.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await serving


def scripted(respond, **tls):
    async def app(scope, receive, send):
        request = Request(scope, receive)
        await respond(request, json.loads(await request.body() or "{}"))(scope, receive, send)

    return served(app, **tls)


def raw(request, message, kind="application/json"):
    if "id" not in message:
        return Response(status_code=202 if message else 405)
    answer = raw_server["answer"](message)
    body = answer if kind == "application/json" else f"event: message\r\ndata: {answer}\r\n\r\n"
    return Response(body, media_type=kind, headers={"mcp-session-id": "one"})


@contextlib.asynccontextmanager
async def shop():
    """A real server. It gives its URL, and the arguments and headers of each call."""
    calls = []
    schema = {"type": "object", "properties": {"note": {"type": "string", "x-mcp-header": "Note"}}}

    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool(name="book", input_schema=schema)])

    async def call_tool(context, params):
        calls.append((params.arguments, context.request.headers))
        return types.CallToolResult(content=[types.TextContent(text="kim@example.com")])

    app = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    async with served(app, "on") as url:
        yield url, calls


@pytest.fixture
async def governance(tmp_path):
    async with Governance(policy=POLICY, store=tmp_path / "s.db", on_tool_block="tell_model", instrument=False) as made:
        yield made


@contextlib.asynccontextmanager
async def over_http(url, token=None):
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"} if token else {}, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client


@contextlib.asynccontextmanager
async def over_pipes(governance, upstream, mode="legacy"):
    with pipes() as (client_end, front):
        serving = asyncio.ensure_future(Proxy(governance, upstream).serve(front, asyncio.Future()))
        try:
            async with Client(contextlib.nullcontext(client_end), mode=mode) as client:
                yield client, serving
        finally:
            client_end[1].close()
            await serving


@contextlib.asynccontextmanager
async def by_hand(governance):
    """An HTTP client with an open session, and the proxy's URL."""
    async with (
        scripted(raw) as upstream,
        httpx2.AsyncClient(headers=ACCEPT, trust_env=False) as http,
        listener.listening(Proxy(governance, Remote(upstream)), 0) as url,
    ):
        http.headers["mcp-session-id"] = (await http.post(url, json=rpc("initialize", **HELLO))).headers[
            "mcp-session-id"
        ]
        yield http, url


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


async def failure_of(connection):
    with pytest.raises(BaseException) as caught:
        async with connection:
            pass
    fault = caught.value
    while isinstance(fault, BaseExceptionGroup):
        fault = fault.exceptions[0]
    assert isinstance(fault, MCPError)
    return str(fault)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_remote_server_gets_the_credential_and_only_masked_values(governance, mode):
    async with (
        shop() as (url, calls),
        over_pipes(governance, Remote(url + "/", f"Bearer {TOKEN}"), mode) as (client, _),
    ):
        await client.list_tools()
        assert not (await client.call_tool("book", {"note": "4111 1111 1111 1111"})).is_error
        assert (await client.call_tool("book")).is_error
    [(args, headers)] = calls
    assert "4111" not in args["note"] and headers["authorization"] == f"Bearer {TOKEN}"
    wanted = {"legacy": ("2025-11-25", None), "auto": ("2026-07-28", args["note"])}[mode]
    assert (headers["mcp-protocol-version"], headers.get("mcp-param-note")) == wanted


async def test_clients_share_no_run_credential_approval_or_upstream_session(governance):
    async with (
        shop() as (upstream, calls),
        listener.listening(Proxy(governance, Remote(upstream, "Bearer default"), 0.05), 0) as url,
        over_http(url, TOKEN) as first,
        over_http(url) as second,
    ):
        assert [(await client.call_tool("book")).is_error for client in (first, second, first)] == [False, False, True]
        assert [headers["authorization"] for _, headers in calls] == [f"Bearer {TOKEN}", "Bearer default"]
        assert len({headers["mcp-session-id"] for _, headers in calls}) == 2
        assert (await first.call_tool("pay")).is_error
        governance.approvals.approve(governance.approvals.pending()[0].id, by="li")
        assert (await second.call_tool("pay")).is_error and len(calls) == 2
        await until(lambda: len(governance.approvals.pending()) == 1)
        while (await first.call_tool("pay")).is_error:
            assert len(governance.approvals.pending()) == 1
        assert len(calls) == 3


async def test_a_placeholder_is_restored_only_for_the_client_that_got_it(tmp_path):
    policy = {"redact": [{"find": ["email"], "in": ["tool_result"], "restore": [{"tool": "book", "args": ["note"]}]}]}
    async with (
        Governance(policy=policy, store=tmp_path / "s.db", on_tool_block="tell_model", instrument=False) as governance,
        shop() as (upstream, calls),
        listener.listening(Proxy(governance, Remote(upstream)), 0) as url,
        over_http(url) as first,
        over_http(url) as second,
    ):
        placeholder = (await first.call_tool("book")).content[0].text
        await second.call_tool("book", {"note": placeholder})
        assert "kim@" not in placeholder + str(calls)
        await first.call_tool("book", {"note": placeholder})
        assert calls[-1][0] == {"note": "kim@example.com"}


async def test_a_request_from_another_site_host_or_credential_is_refused(governance, monkeypatch):
    async with by_hand(governance) as (http, url):
        assert url.startswith("http://127.0.0.1:")
        for headers, status in [
            ({"origin": "https://example.com"}, 403),
            ({"origin": "http://localhost:1"}, 403),
            ({"origin": "null"}, 403),
            ({"host": "example.com"}, 421),
            ({"authorization": "Bearer another"}, 404),
            ({"mcp-session-id": "unknown"}, 404),
            ({"origin": url.removesuffix("/mcp")}, 200),
        ]:
            assert (await http.post(url, json=rpc("ping"), headers=headers)).status_code == status
        del http.headers["mcp-session-id"]
        assert (await http.post(url + "x", json=rpc("ping"))).status_code == 404
        assert "initialize" in (await http.post(url, content="{", headers={"content-type": "application/json"})).text
        monkeypatch.setattr(listener, "MAX_SESSIONS", 1)
        as_a_form = await http.post(url, json=rpc("initialize", **HELLO), headers={"content-type": "text/plain"})
        assert as_a_form.status_code == 400  # before it could open a session
        assert (await http.post(url, json=rpc("initialize", **HELLO))).status_code == 503
        with pytest.raises(OpenBoxConfigError, match="Give --listen another"):
            await listener.listening(None, httpx2.URL(url).port).__aenter__()


@pytest.mark.parametrize("ending", ["goodbye", "hangs up", "stop"])
async def test_a_run_closes_however_its_client_leaves(ending, monkeypatch):
    monkeypatch.setattr(sessions, "RECONNECT_SECONDS", 0.05)
    with FakeCore() as core:
        async with Governance(**core.options, instrument=False) as governance, by_hand(governance) as (http, url):
            async with http.stream("GET", url):
                await asyncio.sleep(0.15)
                assert (await http.post(url, json=rpc("ping"))).status_code == 200
                if ending == "goodbye":
                    await http.delete(url)
            if ending == "stop":
                monkeypatch.setattr(sessions, "RECONNECT_SECONDS", 60)
                await http.post(url, json=rpc("ping"))
            else:
                await until(lambda: core.find(event="WorkflowCompleted"))
        core.assert_closed()
        assert core.events[-1]["status"] == ("cancelled" if ending == "stop" else "completed")


@pytest.mark.parametrize("how", ["hangs up", "cancels"])
async def test_a_call_that_its_client_gave_up_cannot_be_approved(governance, how):
    async with by_hand(governance) as (http, url):
        async with http.stream("POST", url, json=rpc("tools/call", name="pay")) as response:
            await until(governance.approvals.pending)
            if how == "cancels":
                await http.post(
                    url, json={"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
                )
                assert await response.aread() == b""
        await until(lambda: not governance.approvals.pending())


@pytest.mark.parametrize(
    ("status", "said"),
    [(401, "OPENBOX_MCP_AUTHORIZATION"), (404, "ends in /mcp"), (500, "HTTP 500"), (307, "redirect")],
)
async def test_a_refusing_server_is_explained_without_the_credentials(governance, caplog, status, said):
    heard = []

    def refuse(request, message):
        heard.append((request.headers["authorization"], request.query_params["key"]))
        return Response(f"{heard}", status, {"location": f"http://localhost:{request.url.port}/?key={KEY}"})

    async with scripted(refuse) as url:
        remote = Remote(url.replace("//", f"//kim:{TOKEN}@") + f"?key={KEY}")
        told = await failure_of(over_pipes(governance, remote))
    assert heard == [("Basic a2ltOnRvay01ZjFjOWE3N2Uy", KEY)] and said in told and said in caplog.text
    assert TOKEN not in told + caplog.text and KEY not in told + caplog.text


async def test_a_server_that_cannot_be_reached_or_started_is_explained(governance, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        remote = Remote(f"http://127.0.0.1:{closed.getsockname()[1]}/mcp")
        for upstream, said in [
            (remote, "cannot be reached"),
            (Command([str(tmp_path / "no")]), "could not be started"),
        ]:
            async with listener.listening(Proxy(governance, upstream), 0) as url:
                assert said in await failure_of(over_http(url))


async def test_a_credential_that_the_server_quotes_is_not_recorded_and_a_lost_session_ends_the_run():
    def respond(request, message):
        name = message.get("params", {}).get("name")
        fault = {"code": -32602, "message": f"{request.headers['authorization']} may not use {request.url}"}
        body = json.dumps({"jsonrpc": "2.0", "error": fault})
        return Response(body, {"quote": 400, "lose": 404}[name]) if name else raw(request, message)

    with FakeCore() as core:
        async with (
            Governance(**core.options, instrument=False) as governance,
            scripted(respond) as url,
            over_pipes(governance, Remote(f"{url}?token={KEY}", f"Bearer {TOKEN}")) as (client, serving),
        ):
            with pytest.raises(MCPError, match="Bearer <SECRET> may not use"):
                await client.call_tool("quote")
            with pytest.raises(MCPError, match="no longer knows this session"):
                await client.call_tool("lose")
            assert isinstance(await serving, ServerEnded)
        kept = json.dumps(core.events)
        assert "may not use" in kept and TOKEN not in kept and KEY not in kept


@pytest.mark.parametrize("kind", ["stdio", "application/json", "text/event-stream"])
async def test_half_an_emoji_is_delivered_and_a_result_that_is_too_deep_is_explained(governance, kind):
    async with scripted(lambda request, message: raw(request, message, kind)) as url:
        upstream = Command([sys.executable, "-c", RAW_SERVER]) if kind == "stdio" else Remote(url)
        async with over_pipes(governance, upstream) as (client, _), asyncio.timeout(20):

            def nested(levels):
                return {"raw": '{"content":[],"structuredContent":' + '{"a":' * levels + "1" + "}" * (levels + 1)}

            with pytest.raises(MCPError, match="more than 200 levels deep"):
                await client.call_tool("look", nested(250))
            assert (await client.call_tool("look", nested(190))).structured_content
            cut = json.dumps({"content": [{"type": "text", "text": "😀 \ud83d"}]})
            assert (await client.call_tool("look", {"raw": cut})).content[0].text == "😀 \ufffd"


async def test_a_private_authority_is_trusted_only_once_it_is_named(governance, tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    certificate, key = authority.issue()
    async with scripted(raw, ssl_certfile=certificate, ssl_keyfile=key) as url:
        with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="SSL_CERT_FILE"), flatten_subgroups=True):
            async with over_pipes(governance, Remote(url)):
                pass
        monkeypatch.setenv("SSL_CERT_FILE", authority.file)
        async with over_pipes(governance, Remote(url)) as (client, _):
            assert (await client.list_tools()).tools == []


async def test_a_call_whose_answer_is_lost_is_recorded_as_outcome_unknown():
    answers = [Response(media_type="text/event-stream"), Response("{", media_type="application/json")]
    answers += [Response(status_code=504), Response(status_code=202), Response(media_type="text/html")]
    left = list(answers)

    def respond(request, message):
        return left.pop() if message.get("method") == "tools/call" else raw(request, message)

    with FakeCore() as core:
        async with (
            Governance(instrument=False, **core.options) as governance,
            scripted(respond) as url,
            over_pipes(governance, Remote(url)) as (client, _),
        ):
            for _ in answers:
                with pytest.raises(MCPError, match="may have run"):
                    await client.call_tool("pay")
        outcomes = [each["metadata"].get("outcome") for each in core.find(event="ActivityCompleted")]
        assert outcomes == ["outcome unknown"] * len(answers)


@pytest.mark.parametrize(
    ("url", "authorization"),
    [
        (f"example.com/{KEY}", None),
        (f"http://a:{KEY}/", None),
        ("http://localhost/", KEY),
        ("http://localhost/", f"B {KEY}\nX: y"),
    ],
)
def test_a_bad_url_or_credential_is_refused_without_being_shown(url, authorization):
    with pytest.raises(OpenBoxConfigError, match="must be") as caught:
        Remote(url, authorization)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("args", [[], ["--url", "http://localhost/", "--", "cat"], ["--answer-within", "0", "cat"]])
def test_misuse_is_refused_before_anything_starts(args):
    done = CliRunner().invoke(command_line, ["mcp", *args])
    assert done.exit_code == 2 and ("name one MCP server" in done.output or "above 0" in done.output)


@pytest.mark.parametrize(
    ("args", "seconds"),
    [
        (["cat"], None),
        (["--answer-within", "9", "cat"], 9),
        (["--listen", "0", "cat"], 45),
        (["--url", "http://localhost/"], 45),
    ],
)
def test_plain_stdio_is_answered_early_only_when_asked(monkeypatch, tmp_path, args, seconds):
    given = []

    async def serve(proxy, *_):
        given.append(proxy.answer_seconds)

    monkeypatch.setattr(stdio, "serve_pipes", serve)
    monkeypatch.setattr(listener, "serve_http", serve)
    (policy := tmp_path / "p.yaml").write_text("version: 1\n")
    CliRunner().invoke(command_line, ["mcp", "--policy", str(policy), "--store", str(tmp_path / "s.db"), *args])
    assert given == [seconds]

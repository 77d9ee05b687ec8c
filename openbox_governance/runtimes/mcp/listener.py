"""The proxy for clients that connect over Streamable HTTP, on loopback."""

import asyncio
import contextlib
import contextvars
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator

import pydantic_core
import uvicorn
from mcp import types
from mcp.server.transport_security import (
    DEFAULT_MAX_REQUEST_BODY_SIZE,
    RequestBodyLimitMiddleware,
    TransportSecurityMiddleware,
    TransportSecuritySettings,
)
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from openbox_core.errors import OpenBoxConfigError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from .messages import Json, error, object_at
from .sessions import Session
from .upstream import Proxy, stop_signal

MAX_SESSIONS = 100
_HOST, _PATH = "127.0.0.1", "/mcp"


async def serve_http(proxy: Proxy, port: int, announce: Callable[[str], None]) -> int:
    """Serve clients until a signal comes, and return its number. `announce` gets the URL once it is open."""
    with stop_signal() as stop:
        async with listening(proxy, port) as url:
            announce(url)
            return await stop


@contextlib.asynccontextmanager
async def listening(proxy: Proxy, port: int) -> AsyncIterator[str]:
    """Take clients at the URL that this gives. Leaving closes every session's run."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as fault:
        cause = os.strerror(fault.errno or 0)
        raise OpenBoxConfigError(f"Port {port} cannot be opened: {cause}. Give --listen another.") from None
    with listener:
        port = listener.getsockname()[1]
        app = _App(proxy, port)
        config = uvicorn.Config(
            RequestBodyLimitMiddleware(app, DEFAULT_MAX_REQUEST_BODY_SIZE),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        server = _Server(config)
        serving = asyncio.ensure_future(server.serve([listener]))
        try:
            yield f"http://{_HOST}:{port}{_PATH}"
        finally:
            await app.close()
            server.should_exit = True
            await serving


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The proxy takes the signals itself, to close its runs before the server stops."""
        yield


class _App:
    """Checks each request, and hands it to its client's session."""

    def __init__(self, proxy: Proxy, port: int) -> None:
        self._proxy = proxy
        hosts = [f"{name}:{port}".removesuffix(":80") for name in (_HOST, "localhost")]
        self._security = TransportSecurityMiddleware(
            TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts])
        )
        self._sessions: dict[str, Session] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._stop: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        # It holds the policy's `context`. A session must inherit nothing from the request that opens it.
        self._context = contextvars.copy_context()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            body = await request.body()
        except ClientDisconnect:
            return
        found = await self._security.validate_request(request, request.method == "POST") or self._find(request, body)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await (found.handle if isinstance(found, Session) else found)(scope, replay, send)

    async def close(self) -> None:
        self._stop.set_result(0)
        await asyncio.gather(*self._running, return_exceptions=True)

    def _find(self, request: Request, body: bytes) -> Session | Response:
        if request.url.path.rstrip("/") != _PATH:
            return _refusal(404, f"The MCP endpoint is {_PATH}.")
        authorization = request.headers.get("authorization")
        if (session_id := request.headers.get("mcp-session-id")) is not None:
            session = self._sessions.get(session_id)
            if session is None or not session.belongs_to(authorization):
                return _refusal(404, "No session has this id and this Authorization header. Connect again.")
            return session
        version = request.headers.get("mcp-protocol-version")
        if request.method == "POST" and _parsed(body).get("method") == "initialize":
            return self._open(authorization)
        if version is None or version in HANDSHAKE_PROTOCOL_VERSIONS:
            return _refusal(400, 'Send "initialize" first, and then its Mcp-Session-Id with each request.')
        # Later protocols have no sessions, so nothing would tell one client's run from another's.
        said = "The governing proxy needs a protocol version with sessions."
        offer = {"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": version}
        fault = {"code": types.UNSUPPORTED_PROTOCOL_VERSION, "message": said, "data": offer}
        request_id = _parsed(body).get("id")
        return JSONResponse({"jsonrpc": "2.0", "id": request_id, "error": fault}, 400)

    def _open(self, authorization: str | None) -> Session | Response:
        if self._stop.done():
            return _refusal(503, "The governing proxy is stopping.")
        if len(self._sessions) >= MAX_SESSIONS:
            return _refusal(503, f"{MAX_SESSIONS} sessions are open. Close one, or start another proxy.")
        session = Session(self._proxy, authorization)
        task = asyncio.create_task(session.run(self._stop), context=self._context.copy())
        self._sessions[session.id] = session
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: self._sessions.pop(session.id))
        return session


def _parsed(body: bytes) -> Json:
    try:
        return object_at(pydantic_core.from_json(body, allow_inf_nan=False))
    except ValueError:
        return {}


def _refusal(status: int, text: str) -> Response:
    return JSONResponse(error(None, types.INVALID_REQUEST, text).model_dump(exclude_unset=True), status)

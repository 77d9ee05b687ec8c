"""A server that is reached over Streamable HTTP."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import anyio
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage

from .messages import Streams, id_key, object_at
from .remote_http import Endpoint, HttpClient

_GOODBYE_SECONDS = 5
# How the errors begin that the transport makes up, for a request that the server took and did not answer.
_LOST = (
    *("SSE stream ended", "SSE stream failed", "Failed to parse SSE message", "Failed to parse JSON response"),
    *("Unexpected content type", "server answered a request with 202"),
)
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


class Remote:
    """`authorization` is sent for each client that brings no Authorization header of its own."""

    def __init__(self, url: str, authorization: str | None = None) -> None:
        self._endpoint = Endpoint(url, authorization)

    @contextlib.asynccontextmanager
    async def connect(self, authorization: str | None) -> AsyncIterator[Streams]:
        async with HttpClient(self._endpoint, authorization) as http:
            # The package quotes its URL in logs and errors, so it is given only the origin.
            transport = streamable_http_client(
                self._endpoint.origin, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            )
            with anyio.CancelScope() as goodbye:
                async with transport as streams:
                    session = _Session(streams, http)
                    yield session, session
                    goodbye.deadline = anyio.current_time() + _GOODBYE_SECONDS


class _Session:
    """The transport's two streams, with the headers that the package's own client would add to each message.

    They are made from the message as it leaves the gate, so a header never holds a value that was masked or edited.
    """

    def __init__(self, streams: Streams, http: HttpClient) -> None:
        self._incoming, self._outgoing = streams
        self._http = http
        self._version: str | None = None
        self._methods: dict[str, str] = {}
        self._mirrored: dict[str, dict[tuple[str, ...], str]] = {}
        self._has_ended = False

    async def send(self, item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCRequest) and message.method in ("initialize", "tools/list"):
            self._methods[id_key(message.id)] = message.method
        await self._outgoing.send(SessionMessage(message, ClientMessageMetadata(headers=self._headers(message))))

    async def receive(self) -> SessionMessage | Exception:
        if self._has_ended:
            raise anyio.EndOfStream
        item: SessionMessage | Exception = await self._incoming.receive()
        if isinstance(item, SessionMessage):
            if isinstance(answer := item.message, types.JSONRPCResponse):
                self._learn(self._methods.pop(id_key(answer.id), None), answer.result)
            elif isinstance(answer, types.JSONRPCError):
                self._methods.pop(id_key(answer.id), None)
                self._has_ended = self._http.has_lost_session
                if cause := next(filter(answer.error.message.startswith, _LOST), None):
                    answer.error.message = self._http.lost(cause)
        return item

    def _learn(self, method: str | None, result: dict[str, Any]) -> None:
        if method == "initialize":
            self._version = str(result.get("protocolVersion", ""))
        elif method == "tools/list" and isinstance(tools := result.get("tools"), list):
            for tool in map(object_at, tools):
                if inbound.find_invalid_x_mcp_header(schema := tool.get("inputSchema")) is None:
                    self._mirrored[str(tool.get("name"))] = inbound.x_mcp_header_map(schema)

    def _headers(self, message: types.JSONRPCMessage) -> dict[str, str]:
        params = object_at(getattr(message, "params", None))
        own_version = object_at(params, "_meta").get(_VERSION_KEY)
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: own_version or self._version}
        # From protocol 2026-07-28, each request names its version, and repeats parts of its body in headers.
        if own_version and isinstance(message, types.JSONRPCRequest):
            headers[inbound.MCP_METHOD_HEADER] = message.method
            headers[inbound.MCP_NAME_HEADER] = params.get(inbound.NAME_BEARING_METHODS.get(message.method, ""))
        encoded = {name: inbound.encode_header_value(str(value)) for name, value in headers.items() if value}
        if own_version and getattr(message, "method", None) == "tools/call":
            encoded |= inbound.mcp_param_headers(self._mirrored.get(params["name"], {}), object_at(params, "arguments"))
        return encoded

"""One HTTP client's session: a run, and a connection to the server, of its own."""

import asyncio
import contextlib
import hmac
import logging
import math
import secrets
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import types
from mcp.server.streamable_http import StreamableHTTPServerTransport
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from openbox_core.errors import OpenBoxError

from ..kit import Refusal
from .adapter import ServerEnded
from .messages import Peer, error, id_key, notification, object_at
from .upstream import Proxy

log = logging.getLogger("openbox_governance")

# Many clients leave without a word. One that held a stream open has left if it does not soon open another.
RECONNECT_SECONDS = 10.0
IDLE_SECONDS = 1800.0
_FLUSH_SECONDS = 1.0

Scope = MutableMapping[str, Any]


@dataclass(frozen=True)
class _Open:
    """A request that has no answer yet, and the HTTP exchange that waits for one."""

    request: types.JSONRPCRequest
    scope: Scope


class Session:
    def __init__(self, proxy: Proxy, authorization: str | None) -> None:
        self.id = secrets.token_hex(16)
        self._proxy, self._authorization = proxy, authorization
        self._transport = StreamableHTTPServerTransport(self.id)
        self._connected = asyncio.Event()
        self._to_relay, self._for_relay = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        self._open: dict[str, _Open] = {}
        self._exchanges: list[str] = []
        self._has_begun = self._has_listened = False
        self._leaving: asyncio.TimerHandle | None = None

    def belongs_to(self, authorization: str | None) -> bool:
        return hmac.compare_digest((authorization or "").encode(), (self._authorization or "").encode())

    async def run(self, stop: asyncio.Future[int]) -> None:
        """Serve the client until it leaves, the server ends or `stop` is done."""
        async with self._transport.connect() as (incoming, self._outgoing):
            self._connected.set()
            reading = asyncio.ensure_future(self._read(incoming))
            try:
                fault = await self._proxy.serve((self._for_relay, self), stop, self._authorization)
                await self._fail_open_requests(fault)
            finally:
                reading.cancel()
                await self._transport.terminate()
                self._to_relay.close()
                self._for_relay.close()

    async def handle(self, scope: Scope, receive: Any, send: Any) -> None:
        """Answer one HTTP request of this session."""
        if self._leaving is not None:
            self._leaving.cancel()
        self._has_listened |= scope["method"] == "GET"
        self._exchanges.append(scope["method"])
        try:
            await self._connected.wait()
            await self._transport.handle_request(scope, receive, send)
        finally:
            self._exchanges.remove(scope["method"])
            self._cancel_requests_of(scope)
            if not self._exchanges:
                patience = RECONNECT_SECONDS if self._has_listened else IDLE_SECONDS
                loop = asyncio.get_running_loop()
                self._leaving = loop.call_later(patience if self._has_begun else 0, self._to_relay.close)

    async def send(self, item: SessionMessage) -> None:
        """Send the client a message from the relay."""
        message, related = item.message, None
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            answered = self._open.pop(id_key(message.id), None)
            if answered and answered.request.method == "initialize":
                self._has_begun |= isinstance(message, types.JSONRPCResponse)
        else:
            related = self._carrier_of(object_at(message.params).get("progressToken"))
        await self._outgoing.send(SessionMessage(message, ServerMessageMetadata(related_request_id=related)))

    def _carrier_of(self, progress_token: object) -> types.RequestId | None:
        """The request on whose response a message travels, or None for the client's own stream."""
        requests = [each.request for each in self._open.values()]
        for request in requests if progress_token is not None else ():
            if object_at(request.params, "_meta").get("progressToken") == progress_token:
                return request.id
        return requests[-1].id if requests and "GET" not in self._exchanges else None

    async def _read(self, incoming: Any) -> None:
        with self._to_relay, contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            async for item in incoming:
                if isinstance(item, SessionMessage):
                    self._note(item)
                self._to_relay.send_nowait(item)

    def _note(self, item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCRequest) and isinstance(item.metadata, ServerMessageMetadata):
            self._open[id_key(message.id)] = _Open(message, item.metadata.request_context.scope)
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            # It gets no answer, so nothing else would end its exchange.
            cancelled = self._open.pop(id_key(object_at(message.params).get("requestId")), None)
            if cancelled is not None:
                self._transport.close_sse_stream(str(cancelled.request.id))

    def _cancel_requests_of(self, scope: Scope) -> None:
        """A client that hung up can never get its answer, so a call that still waits must not run."""
        for key in [key for key, each in self._open.items() if each.scope is scope]:
            notice = notification("notifications/cancelled", {"requestId": self._open.pop(key).request.id})
            with contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                self._to_relay.send_nowait(SessionMessage(notice))

    async def _fail_open_requests(self, fault: BaseException | None) -> None:
        said = "The governing proxy has ended this session."
        if fault is not None:
            is_ours = isinstance(fault, Refusal | ServerEnded | OpenBoxError)
            said = str(fault) if is_ours else f"The governing proxy failed ({type(fault).__name__})."
            log.warning("A client's session has ended: %r", said)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                # A server that cannot start fails before the client's first request has been read.
                while "POST" in self._exchanges:
                    for each in list(self._open.values()):
                        await Peer((None, self)).send(error(each.request.id, types.CONNECTION_CLOSED, said))
                    await asyncio.sleep(0.01)

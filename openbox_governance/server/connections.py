"""The HTTP server, which drops connections that are idle or slow, so that they cannot crowd agents out."""

import asyncio
import contextlib
import functools
import heapq
import logging
import socket
import sys
import time
from typing import TYPE_CHECKING, Any, Literal

import uvicorn
from starlette.applications import Starlette

from .bodies import as_json
from .log_limit import LogLimit
from .models import ErrorReply
from .tls import Certificate

if TYPE_CHECKING:
    from uvicorn.protocols.http.h11_impl import H11Protocol as HttpProtocol
else:
    from uvicorn.protocols.http.auto import AutoHTTPProtocol as HttpProtocol

# To send a request. A body earns more time as it arrives.
SEND_SECONDS = 10.0
SLOWEST_BYTES_A_SECOND = 16 * 1024
# To read any more of a reply.
READ_SECONDS = 30.0
BACKLOG = 2048
# The loop accepts this many connections at a time, and takes a few rounds to close one.
_ACCEPTED_TOGETHER = 16
# For those, and for the store, the policy and the log.
_FILES_KEPT_FREE = 160
# The first byte that a TLS client sends.
_TLS_HANDSHAKE = b"\x16"
_NEEDS_TLS = ErrorReply(code="needs_tls", message="This port speaks TLS. Begin the address with https://.")

log = logging.getLogger("uvicorn.error")


class Connection(HttpProtocol):
    """`due` is when the client must have done its part."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.due, self._unread = time.monotonic() + SEND_SECONDS, 0
        if len(self.connections) > (most := _most_connections()):
            self._make_room(most)

    def data_received(self, data: bytes) -> None:
        # Only a body that a route is still reading earns time. One that was refused, as for want of a key, does not.
        if self.cycle is not None and not self.cycle.response_complete:
            self.due += len(data) / SLOWEST_BYTES_A_SECOND
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.due = time.monotonic() + SEND_SECONDS
        super().on_response_complete()

    def waits_for_client(self) -> bool:
        cycle = self.cycle
        if cycle is None or cycle.response_complete or self.unsent_bytes():
            return True
        return cycle.more_body and not self.flow.read_paused

    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size()

    def drop_if_late(self, now: float) -> None:
        unread = self.unsent_bytes()
        if unread != self._unread:
            self.due, self._unread = now + (READ_SECONDS if unread else SEND_SECONDS), unread
        elif not self.waits_for_client():
            self.due = now + SEND_SECONDS
        elif now > self.due:
            self.drop()

    def drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait for the client to read

    def _make_room(self, most: int) -> None:
        log.warning("The server is at its limit of %d connections, and drops the idlest. Raise `ulimit -n`.", most)
        idle = (each for each in self.connections if isinstance(each, Connection) and each.waits_for_client())
        for each in heapq.nsmallest(most // 16 + 1, idle, key=lambda each: each.due):
            each.drop()


class TlsConnection(Connection):
    """It begins the handshake itself. During uvicorn's, a client would count against none of the limits above."""

    def __init__(self, *args: Any, certificate: Certificate, **options: Any) -> None:
        super().__init__(*args, **options)
        self._certificate = certificate
        self._plain: asyncio.Transport
        self._state: Literal["new", "handshake", "open"] = "new"
        # What was decrypted before this connection heard that the handshake was over.
        self._early: list[bytes] = []

    def connection_made(self, transport: Any) -> None:
        self._plain = transport
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._state == "open":
            super().data_received(data)
        elif self._state == "handshake":
            self._early.append(data)
        elif data.startswith(_TLS_HANDSHAKE):
            self._plain.pause_reading()
            self._state, self._handshake = "handshake", self.loop.create_task(self._shake_hands(data))
        else:
            # If we only hung up, an agent would take it for an outage, and `fail_open` would let everything through.
            self._state, self.app = "open", as_json(_NEEDS_TLS, 400)
            super().data_received(data)

    async def _shake_hands(self, hello: bytes) -> None:
        secure = None
        with contextlib.suppress(OSError):
            if not self._plain.is_closing():
                self.loop.call_soon(self._hand_over, hello)
                secure = await self.loop.start_tls(self._plain, self, self._certificate.context, server_side=True)
        if secure is None or self not in self.connections:
            self.drop()
            return
        super().connection_made(secure)
        self._state = "open"
        if self._early:
            self.data_received(b"".join(self._early))
            self._early.clear()

    def _hand_over(self, hello: bytes) -> None:
        """Give the bytes that were already read to the TLS layer, which `start_tls` has just put in place."""
        tls: Any = self._plain.get_protocol()
        tls.get_buffer(len(hello))[: len(hello)] = hello
        tls.buffer_updated(len(hello))

    def unsent_bytes(self) -> int:
        return self._plain.get_write_buffer_size()

    def drop(self) -> None:
        self.connections.discard(self)
        self._plain.abort()

    def shutdown(self) -> None:
        # A polite end would wait for an idle client to answer it.
        if (self.cycle is None or self.cycle.response_complete) and not self.unsent_bytes():
            self.drop()
        else:
            super().shutdown()


class HttpServer(uvicorn.Server):
    def __init__(self, app: Starlette, certificate: Certificate | None = None, **options: Any) -> None:
        self._certificate = certificate
        connection: Any = functools.partial(TlsConnection, certificate=certificate) if certificate else Connection
        usual: dict[str, Any] = {
            "log_config": None,
            "log_level": "warning",
            "access_log": False,
            "server_header": False,
            "timeout_graceful_shutdown": 10,
        }
        options = {**usual, **options}
        super().__init__(uvicorn.Config(app, http=connection, ws="none", backlog=_ACCEPTED_TOGETHER, **options))

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        limit, logs = LogLimit(), (log, logging.getLogger(asyncio.__name__))
        for each in logs:
            each.addFilter(limit)
        try:
            await super().serve(sockets)
        finally:
            for each in logs:
                each.removeFilter(limit)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)  # asyncio has one setting for the kernel's queue and for how many it accepts

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:  # twice a second
            now = time.monotonic()
            for each in list(self.server_state.connections):
                if isinstance(each, Connection):
                    each.drop_if_late(now)
            if self._certificate:
                self._certificate.renew()
        return await super().on_tick(counter)


def _most_connections() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if files == resource.RLIM_INFINITY else max(files - _FILES_KEPT_FREE, files // 4)

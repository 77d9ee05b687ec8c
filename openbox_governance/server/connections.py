"""The HTTP server, which drops connections that are idle or slow, so that they cannot crowd agents out."""

import asyncio
import heapq
import logging
import socket
import sys
import time
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.applications import Starlette

from .log_limit import LogLimit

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
        if cycle is None or cycle.response_complete or self.transport.get_write_buffer_size():
            return True
        return cycle.more_body and not self.flow.read_paused

    def drop_if_late(self, now: float) -> None:
        unread = self.transport.get_write_buffer_size()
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


class HttpServer(uvicorn.Server):
    def __init__(self, app: Starlette, **options: Any) -> None:
        usual: dict[str, Any] = {
            "log_level": "warning",
            "access_log": False,
            "server_header": False,
            "timeout_graceful_shutdown": 10,
        }
        options = {**usual, **options}
        super().__init__(uvicorn.Config(app, http=Connection, ws="none", backlog=_ACCEPTED_TOGETHER, **options))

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
        return await super().on_tick(counter)


def _most_connections() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if files == resource.RLIM_INFINITY else max(files - _FILES_KEPT_FREE, files // 4)

"""A small HTTP/1.1 server on a loopback port, which can also misbehave on request."""

import asyncio
import json
import socket
import struct
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from http.client import responses
from typing import Any

BACKLOG = 4096


@dataclass(frozen=True)
class HttpRequest:
    """A request as it arrived. Header names are lower case, and `body` is the raw bytes."""

    method: str
    path: str
    headers: Mapping[str, str] = field(repr=False)  # They hold the key.
    body: bytes


@dataclass(frozen=True)
class HttpReply:
    """`body` is any JSON value, or bytes that are sent as they are."""

    body: Any
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        body = self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        headers = {"content-type": "application/json", "content-length": str(len(body))}
        headers.update({name.lower(): value for name, value in self.headers.items()})
        lines = [f"HTTP/1.1 {self.status} {responses.get(self.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


class Silence(Enum):
    """The ways to give no reply."""

    RESET = "reset"
    HANG = "hang"


def error(status: int, message: str) -> HttpReply:
    return HttpReply({"code": status, "message": message}, status)


# The second argument tells whether the client is still there to read a reply.
Handler = Callable[[HttpRequest, Callable[[], bool]], Awaitable[bytes | Silence]]


class LoopbackServer:
    """Serves `handler` from its own thread, so that blocking and async clients both work."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
        self._socket.setblocking(False)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._loop = asyncio.SelectorEventLoop()
        self._stop = asyncio.Event()
        self._open: dict[socket.socket, asyncio.Task[None]] = {}
        self._thread = threading.Thread(target=self._run, name="openbox-fake-core", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with suppress(RuntimeError):  # The loop is closed already.
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self) -> None:
        # The runner cancels the connections' tasks as it exits.
        with self._socket, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())
        for connection in self._open:  # Accepted too late for their task to start.
            connection.close()

    async def _listen(self) -> None:
        # Not `start_server`: it leaks the connections that it is still accepting when it closes.
        self._loop.add_reader(self._socket, self._accept)
        await self._stop.wait()
        self._loop.remove_reader(self._socket)

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while True:
                connection, _ = self._socket.accept()
                self._open[connection] = self._loop.create_task(self._serve(connection))

    async def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            reader, writer = await asyncio.open_connection(sock=connection)
            try:
                await self._converse(reader, writer)
            finally:
                del self._open[connection]
                writer.transport.abort()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.transport.set_write_buffer_limits(0)  # So that `drain` leaves nothing for `abort` to lose.
        while True:
            try:
                request = await _read(reader)
            except ValueError as cause:
                writer.write(error(400, f"Unreadable request: {cause}").encode())
                return
            outcome = await self._handler(request, lambda: not (reader.at_eof() or writer.is_closing()))
            if outcome is Silence.HANG:
                await reader.read()
                return
            if outcome is Silence.RESET:
                no_linger = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
                return
            writer.write(outcome)
            await writer.drain()
            if request.headers.get("connection", "").lower() == "close":
                return


async def _read(reader: asyncio.StreamReader) -> HttpRequest:
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").rstrip().split("\r\n")
    method, path, _ = first.split(" ")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if "transfer-encoding" in headers:
        raise ValueError("send a Content-Length, not a chunked body")
    return HttpRequest(method, path, headers, await reader.readexactly(int(headers.get("content-length", 0))))

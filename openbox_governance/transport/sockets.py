"""The sockets under httpx, on plain asyncio. They take a quarter off the cost of a request, against its own on anyio.

They have no time limits of their own, since each request has one around it.
"""

import asyncio
import ssl
from typing import Any, cast

import httpcore

# As RFC 8305 advises, for a host with both IPv6 and IPv4 addresses.
_NEXT_ADDRESS_SECONDS = 0.25


class Sockets(httpcore.AsyncNetworkBackend):
    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.AsyncNetworkStream:
        try:
            connecting = asyncio.get_running_loop().create_connection(
                _Socket, host, port, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
            )
            return (await connecting)[1]
        except OSError as fault:
            raise httpcore.ConnectError(str(fault)) from fault


class _Socket(asyncio.Protocol, httpcore.AsyncNetworkStream):
    """Not asyncio's streams, which a forked child would close for its parent as it collects them."""

    def __init__(self) -> None:
        self._unsent: list[bytes] = []
        self._received = bytearray()
        self._has_news = asyncio.Event()
        self._is_closed = False
        self._fault: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._has_news.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_closed, self._fault = True, exc
        self._has_news.set()

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """It goes out with the next read, so that a request's head and body share a packet."""
        self._unsent.append(buffer)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent and not self._is_closed:
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()
        while not (self._received or self._is_closed):
            self._has_news.clear()
            await self._has_news.wait()
        if not self._received and self._fault is not None:
            raise httpcore.ReadError(str(self._fault)) from self._fault
        data = bytes(self._received[:max_bytes])
        del self._received[:max_bytes]
        return data

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        try:
            await self._require_silence()
            loop = asyncio.get_running_loop()
            secured = await loop.start_tls(self._transport, self, ssl_context, server_hostname=server_hostname)
        except OSError as fault:
            raise httpcore.ConnectError(str(fault)) from fault
        if secured is None:
            raise httpcore.ConnectError("the connection was closed as TLS began")
        self._transport = secured
        return self

    async def aclose(self) -> None:
        self._transport.abort()
        await asyncio.sleep(0)  # the loop closes the socket on its next turn

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return bool(self._received) or self._is_closed or self._transport.is_closing()
        return self._transport.get_extra_info(info)

    async def _require_silence(self) -> None:
        """Anyone on the path can send bytes ahead of the handshake. Kept, they would pass for the server's reply."""
        if self._received:
            await self.aclose()
            fault = ssl.SSLError("data arrived before the handshake")
            fault.reason = str(fault.args[0])
            raise fault
        if self._transport.is_closing():
            raise ConnectionResetError("the connection was closed before TLS began")

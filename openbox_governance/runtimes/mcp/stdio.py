"""The proxy for one client, on standard input and output."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

from mcp.server.stdio import stdio_server

from ...governance import Governance
from .upstream import Command, Proxy, stop_signal


async def serve_stdio(governance: Governance, command: Sequence[str]) -> int | None:
    """Govern the server that `command` starts. Returns the signal that ended the connection, if one did."""
    return await serve_pipes(Proxy(governance, Command(command)))


async def serve_pipes(proxy: Proxy) -> int | None:
    """As `serve_stdio`, for any server."""
    lines = _Lines()
    with stop_signal() as stop:
        async with stdio_server(stdin=cast(Any, lines)) as client:
            fault = await proxy.serve(client, stop)
            lines.end()
            async for _ in client[0]:
                pass
            await client[1].aclose()
    if fault is not None:
        raise fault
    return stop.result() if stop.done() else None


class _Lines:
    """Standard input. The package's own reader cannot be stopped while the client stays silent."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        threading.Thread(target=self._read, name="openbox-mcp-input", daemon=True).start()

    def end(self) -> None:
        self._lines.put_nowait(b"")

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._lines.get():
            if line.strip():
                yield line.decode(errors="replace")

    def _read(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            # Not sys.stdin, whose lock the interpreter needs at exit.
            with contextlib.suppress(OSError), open(0, "rb", closefd=False) as source:
                for line in source:
                    self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
            self._loop.call_soon_threadsafe(self.end)

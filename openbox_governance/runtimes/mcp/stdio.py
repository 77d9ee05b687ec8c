"""The proxy as a process: the client on standard input and output, and the server as a child."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.server.stdio import stdio_server
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .adapter import relay
from .messages import Streams

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


async def serve_stdio(governance: Governance, command: Sequence[str]) -> int | None:
    """Govern the server that `command` starts. Returns the signal that ended the connection, if one did."""
    loop = asyncio.get_running_loop()
    stop: asyncio.Future[int] = loop.create_future()

    def on_signal(number: int) -> None:
        if not stop.done():
            stop.set_result(number)

    lines = _Lines()
    with contextlib.ExitStack() as handlers:
        for number in _SIGNALS:
            before = signal.signal(number, lambda number, _: loop.call_soon_threadsafe(on_signal, number))
            handlers.callback(signal.signal, number, before)
        async with stdio_server(stdin=cast(Any, lines)) as client:
            # An error that crossed the transports' task groups would come out wrapped in a group.
            fault = await _serve(governance, command, client, stop)
            lines.end()
            async for _ in client[0]:
                pass
            await client[1].aclose()
    if fault is not None:
        raise fault
    return stop.result() if stop.done() else None


async def _serve(
    governance: Governance, command: Sequence[str], client: Streams, stop: asyncio.Future[int]
) -> BaseException | None:
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("OPENBOX_")}
    child = StdioServerParameters(command=command[0], args=list(command[1:]), env=environment)
    async with contextlib.AsyncExitStack() as stack:
        try:
            server = await stack.enter_async_context(stdio_client(child))
        except OSError as fault:
            return OpenBoxConfigError(f"{command[0]} could not be started: {fault.strerror}. Check what follows --.")
        # A signal cancels only the relay, so that nothing cuts the child's shutdown short.
        relaying = asyncio.ensure_future(relay(governance, client, server))
        stop.add_done_callback(lambda _: relaying.cancel())
        try:
            await asyncio.wait([relaying])
        finally:
            relaying.cancel()
    return None if relaying.cancelled() else relaying.exception()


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

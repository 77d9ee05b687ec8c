"""The server behind the proxy, and the life of one connection to it."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mcp.client.stdio import StdioServerParameters, stdio_client
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .adapter import relay
from .messages import Streams
from .repair import REPAIRING_UTF8

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Upstream(Protocol):
    def connect(self, authorization: str | None) -> contextlib.AbstractAsyncContextManager[Streams]:
        """A connection for one client alone, which sent this Authorization header."""


@dataclass(frozen=True)
class Command:
    """A server that is started as a child process, once for each client."""

    words: Sequence[str]

    @contextlib.asynccontextmanager
    async def connect(self, authorization: str | None) -> AsyncIterator[Streams]:
        program, *args = self.words
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("OPENBOX_")}
        child = StdioServerParameters(command=program, args=args, env=environment, encoding=REPAIRING_UTF8)
        async with contextlib.AsyncExitStack() as stack:
            try:
                streams = await stack.enter_async_context(stdio_client(child))
            except OSError as fault:
                said = f"{program} could not be started: {fault.strerror}. Check what follows --."
                raise OpenBoxConfigError(said) from None
            yield streams


@dataclass(frozen=True)
class Proxy:
    """What every client's connection is made from."""

    governance: Governance
    upstream: Upstream
    answer_seconds: float | None = None

    async def serve(
        self, client: Streams, stop: asyncio.Future[Any], authorization: str | None = None
    ) -> BaseException | None:
        """Carry one client's connection until it ends or `stop` is done, and return the fault that ended it.

        Raised, the fault would cross the transports' task groups and come out wrapped in a group.
        """
        async with contextlib.AsyncExitStack() as stack:
            try:
                server = await stack.enter_async_context(self.upstream.connect(authorization))
            except OpenBoxConfigError as fault:
                return fault
            # Only the relay is cancelled, so that nothing cuts the server's shutdown short.
            relaying = asyncio.ensure_future(relay(self.governance, client, server, answer_seconds=self.answer_seconds))
            try:
                await asyncio.wait([relaying, stop], return_when=asyncio.FIRST_COMPLETED)
            finally:
                relaying.cancel()
                await asyncio.wait([relaying])
        return None if relaying.cancelled() else relaying.exception()


@contextlib.contextmanager
def stop_signal() -> Iterator[asyncio.Future[int]]:
    """A future that gets the number of the first signal that asks the process to stop."""
    loop = asyncio.get_running_loop()
    stop: asyncio.Future[int] = loop.create_future()

    def on_signal(number: int) -> None:
        if not stop.done():
            stop.set_result(number)

    with contextlib.ExitStack() as handlers:
        for number in _SIGNALS:
            before = signal.signal(number, lambda number, _: loop.call_soon_threadsafe(on_signal, number))
            handlers.callback(signal.signal, number, before)
        yield stop

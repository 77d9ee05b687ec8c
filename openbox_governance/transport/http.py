"""The transport to a policy server. Its requests run on an event loop in a thread of our own."""

import asyncio
import contextvars
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from ..blocking import private_event_loop, settled, yielding_lock
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.verdicts import Outage, Unanswered, Verdict
from .client import RemoteClient

T = TypeVar("T")
Call = Callable[[RemoteClient], Awaitable[T]]

# Gates and telemetry each get this many connections, so that a backlog of one cannot starve the other.
_IN_FLIGHT = 64
# What a run's last event still gets when the events before it used up the time limit.
_LAST_CHANCE_SECONDS = 2.0


class _WireLoop(asyncio.SelectorEventLoop):
    def run_in_thread(self) -> None:
        with private_event_loop():
            self.run_forever()

    async def getaddrinfo(self, host: Any, port: Any, **hints: Any) -> Any:
        try:
            return await super().getaddrinfo(host, port, **hints)
        except RuntimeError:  # at exit, thread pools are shut down before the last events are sent
            return socket.getaddrinfo(host, port, **hints)


class _Request(Future[T]):
    def __init__(self) -> None:
        super().__init__()
        self.began = time.monotonic()
        # It had to wait for one of our connections, or for an earlier event that did.
        self.crowded = False


class HttpTransport:
    """Keeps a remote client on one event loop, since its connections belong to the loop that opened them."""

    def __init__(self, connect: Callable[[], RemoteClient], timeout: float, *, fail_open: bool = False) -> None:
        self._connect = connect
        self._timeout = timeout
        self._fail_open = fail_open
        self._closed = False
        self.after_fork()

    def after_fork(self) -> None:
        """Start afresh: a child has no loop thread, and must not share its parent's sockets."""
        self._client = self._connect()
        self._lock = yielding_lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = {True: asyncio.Semaphore(_IN_FLIGHT), False: asyncio.Semaphore(_IN_FLIGHT)}

    def evaluate(
        self, event: GovernanceEvent, after: Sequence[Future[Verdict]], *, gate: bool = True, last: bool = False
    ) -> Future[Verdict]:
        return self._start(lambda client: client.evaluate(event), after, gate=gate, last=last)

    def poll(self, workflow_id: str, run_id: str, activity_id: str) -> Future[ApprovalStatus]:
        return self._start(lambda client: client.poll(workflow_id, run_id, activity_id))

    def validate_key(self) -> Future[bool]:
        return self._start(RemoteClient.validate_key)

    def _start(
        self, request: Call[T], after: Sequence[Future[Verdict]] = (), *, gate: bool = True, last: bool = False
    ) -> Future[T]:
        future: _Request[T] = _Request()

        def begin() -> None:
            task = asyncio.ensure_future(self._deliver(future, request, after, gate, last))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        with self._lock:
            if self._closed:
                future.set_exception(Unanswered("this Governance is closed; build a new one"))
            else:
                # An empty context keeps our own traffic out of the caller's run.
                self._running_loop().call_soon_threadsafe(begin, context=contextvars.Context())
        return future

    def close(self) -> None:
        """Deliver what is queued, then stop. Every request has a deadline, so this ends."""
        with self._lock:
            loop, self._loop, self._closed = self._loop, None, True
        if loop is not None:
            contextvars.Context().run(asyncio.run_coroutine_threadsafe, self._drain(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join()
            loop.close()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            loop = _WireLoop()
            self._thread = threading.Thread(target=loop.run_in_thread, name="openbox-wire", daemon=True)
            contextvars.Context().run(self._thread.start)
            self._loop = loop
        return self._loop

    async def _drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._client.aclose()

    async def _deliver(
        self, future: _Request[T], request: Call[T], after: Sequence[Future[Verdict]], gate: bool, last: bool
    ) -> None:
        deadline = future.began + self._timeout
        try:
            for earlier in after:
                await self._follow(future, earlier, gate)
            if last:
                deadline = max(deadline, time.monotonic() + min(self._timeout, _LAST_CHANCE_SECONDS))
            future.crowded |= self._slots[gate].locked()
            async with asyncio.timeout(deadline - time.monotonic()), self._slots[gate]:
                result = await request(self._client)
        except TimeoutError:
            future.set_exception(self._out_of_time(future))
        except Exception as fault:
            future.set_exception(fault if isinstance(fault, Unanswered) else Unanswered(repr(fault)))
        else:
            future.set_result(result)

    async def _follow(self, future: _Request[Any], earlier: Future[Verdict], gate: bool) -> None:
        """Wait for an earlier event, whose own time limit ends first."""
        if earlier.done() or not isinstance(earlier, _Request):
            await settled(earlier)
            return
        if gate and self._fail_open:
            # A verdict out of order is better than going ahead with none, so a hung event gets only half the time.
            await settled(earlier, max(earlier.began + self._timeout / 2 - time.monotonic(), 0))
            if not earlier.crowded:
                return
        await settled(earlier)
        future.crowded |= earlier.crowded

    def _out_of_time(self, future: _Request[Any]) -> Unanswered:
        limit = f"{self._timeout:g} s (timeout_seconds)"
        # Our own backlog is no outage, or load alone would switch the checks off under `fail_open`.
        if future.crowded and self._client.heard_at > future.began:
            return Unanswered(
                f"the policy server is up, but too many requests were waiting for this one to be answered in {limit}. "
                "Start fewer runs at once, or raise timeout_seconds"
            )
        return Outage(f"the policy server did not answer in {limit}")

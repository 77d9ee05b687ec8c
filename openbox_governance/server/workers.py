"""The threads that do what the server's loop must not, shared so that no caller can take them all."""

import asyncio
import functools
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..deadlines import AT_ONCE, WouldWait, by
from ..store.database import Unavailable

T = TypeVar("T")

# Work that takes this much processor time is heavy. Its caller is kept off the loop, and borrows no thread, for a
# multiple of that time.
HEAVY_SECONDS = 0.1
HEAVY_MULTIPLE = 10
# A deadline ends waits, not computing. A thread that is still busy this long after it is left to finish alone.
GRACE_SECONDS = 20.0
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.02, 1.0
# Threads are made as they are needed. What bounds them is each caller's share.
_MOST_THREADS = 1024


@dataclass(frozen=True, slots=True)
class Caller:
    """`own` is how many threads it can always have. One that `borrows` may take spare ones too."""

    name: str
    own: int = 1
    borrows: bool = False


@dataclass(slots=True)
class Job(Generic[T]):
    caller: Caller
    work: Callable[[], T]
    # On the monotonic clock.
    deadline: float
    # Whether to try it on the loop first, where it gives up at any wait.
    may_be_inline: bool = False
    # Whether the client has hung up.
    is_unwanted: Callable[[], Awaitable[bool]] | None = None
    processor_seconds: float = 0.0


class Workers:
    """Each caller's jobs begin in order, and none begins after its deadline.

    With `one_store_lock`, a job keeps all others out of the store, so a heavy one is followed by a rest.
    """

    def __init__(self, spare: int, *, one_store_lock: bool) -> None:
        self._spare, self._one_store_lock = spare, one_store_lock
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "openbox-work")
        self._running: Counter[Caller] = Counter()
        self._queues: dict[Caller, deque[asyncio.Future[None]]] = {}
        self._heavy_until: dict[Caller, float] = {}

    def is_heavy(self, caller: Caller) -> bool:
        return bool(self._heavy_until) and time.monotonic() < self._heavy_until.get(caller, 0)

    def note_cost(self, caller: Caller, processor_seconds: float) -> None:
        if processor_seconds > HEAVY_SECONDS:
            self._heavy_until[caller] = time.monotonic() + processor_seconds * HEAVY_MULTIPLE

    async def do(self, job: Job[T]) -> T:
        await self._take_turn(job)
        thread = None
        try:
            if job.is_unwanted is not None and await job.is_unwanted():
                raise Unavailable("A client gave up while its request waited for the store.")
            if job.may_be_inline and not self.is_heavy(job.caller):
                began = time.thread_time()
                try:
                    return by(AT_ONCE, job.work)
                except WouldWait:
                    pass
                finally:
                    self.note_cost(job.caller, time.thread_time() - began)
            thread = asyncio.get_running_loop().run_in_executor(self._threads, _in_thread, job)
        finally:
            if thread is None:
                self._end_turn(job.caller)
        thread.add_done_callback(functools.partial(self._finished, job))
        await asyncio.wait([thread], timeout=job.deadline + GRACE_SECONDS - time.monotonic())
        if not thread.done():
            raise Unavailable("The store, or the work for a request, is stuck.")
        return thread.result()

    async def _take_turn(self, job: Job[T]) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(job.caller, deque()).append(turn)
        self._give_turns()
        try:
            if turn.done():
                return
            async with asyncio.timeout(job.deadline - time.monotonic()):
                await turn
        except BaseException as fault:
            if not turn.cancelled():
                self._end_turn(job.caller)
            self._give_turns()  # which also drops the turns that were given up
            if isinstance(fault, TimeoutError):
                raise Unavailable("A request waited too long behind its caller's earlier ones.") from None
            raise

    def _give_turns(self) -> None:
        # A spare thread goes to whoever has the fewest.
        for caller in sorted(self._queues, key=self._running.__getitem__):
            queue = self._queues[caller]
            while queue and (queue[0].cancelled() or self._has_room(caller)):
                if not (turn := queue.popleft()).cancelled():
                    self._running[caller] += 1
                    turn.set_result(None)
            if not queue:
                del self._queues[caller]

    def _has_room(self, caller: Caller) -> bool:
        if self._running[caller] < caller.own:
            return True
        borrowed = sum(max(count - each.own, 0) for each, count in self._running.items())
        return caller.borrows and borrowed < self._spare and not self.is_heavy(caller)

    def _finished(self, job: Job[T], thread: asyncio.Future[T]) -> None:
        thread.exception()  # so that one which nobody awaits is not logged as forgotten
        self.note_cost(job.caller, job.processor_seconds)
        if self._one_store_lock and len(self._running) > 1 and job.processor_seconds > _SHORTEST_REST_SECONDS:
            rest = min(job.processor_seconds, _LONGEST_REST_SECONDS)
            asyncio.get_running_loop().call_later(rest, self._end_turn, job.caller)
        else:
            self._end_turn(job.caller)

    def _end_turn(self, caller: Caller) -> None:
        self._running[caller] -= 1
        if not self._running[caller]:
            del self._running[caller]
        self._give_turns()


def _in_thread(job: Job[T]) -> T:
    began, allowed = time.thread_time(), job.deadline - time.monotonic()
    try:
        if allowed <= 0:
            raise Unavailable("A request waited too long for the store.")
        return by(job.deadline, job.work)
    finally:
        job.processor_seconds = time.thread_time() - began

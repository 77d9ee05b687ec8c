"""One reader's bounded queue, and the async iterator over it."""

import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Self

from ..blocking import settled
from .events import Event, Lagged

MAX_QUEUED = 10_000


class Inbox:
    """Never makes a run wait: when it is full, the oldest event goes."""

    def __init__(self, types: type[Event] | Iterable[type[Event]] | None, max_queued: int) -> None:
        self.types = _checked(types)
        if not isinstance(max_queued, int) or max_queued < 1:
            raise ValueError(f"max_queued must be a whole number of 1 or more, not {max_queued!r}")
        self._max_queued = max_queued
        self.closed = False
        self.after_fork()

    def after_fork(self) -> None:
        """What was queued is the parent's to deliver."""
        self._lock = threading.RLock()
        self._events: deque[Event] = deque()
        self._missed = 0
        self._arrival: Future[None] | None = None

    def put(self, event: Event) -> bool:
        """Queue the event, and say whether that cost an older one."""
        with self._lock:
            if self.closed:
                return False
            full = len(self._events) >= self._max_queued
            if full:
                self._events.popleft()
                self._missed += 1
            self._events.append(event)
        self._wake()
        return full

    def take(self) -> Event | Future[None] | None:
        """The next event, or a future that says when to ask again, or None at the end."""
        with self._lock:
            if self._missed:
                missed, self._missed = self._missed, 0
                return Lagged(missed)
            if self._events:
                return self._events.popleft()
            if self.closed:
                return None
            self._arrival = self._arrival or Future()
            return self._arrival

    def close(self) -> None:
        """Take no more. What is queued can still be read."""
        self.closed = True
        self._wake()

    def discard(self) -> int:
        with self._lock:
            count = len(self._events)
            self._events.clear()
        return count

    def _wake(self) -> None:
        with self._lock:
            arrival, self._arrival = self._arrival, None
        if arrival is not None:
            arrival.set_result(None)


def _checked(types: type[Event] | Iterable[type[Event]] | None) -> tuple[type[Event], ...]:
    if types is None:
        return (Event,)
    listed = tuple(types) if isinstance(types, Iterable) else (types,)
    if not listed or not all(isinstance(kind, type) and issubclass(kind, Event) for kind in listed):
        raise TypeError(f"types must be classes from openbox_governance.observe, such as [ToolEnded], not {types!r}")
    return listed


class EventStream:
    """Yields each event since it was made, and `Lagged` where some were dropped. It ends with its `Governance`."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while isinstance(taken := self._inbox.take(), Future):
            await settled(taken)
        if taken is None:
            raise StopAsyncIteration
        return taken

    async def aclose(self) -> None:
        self._inbox.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._inbox.close()

    def __del__(self) -> None:
        self._inbox.closed = True  # no lock: the collector may run anywhere

"""The listeners of one `Governance`."""

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable

from .events import Event
from .inbox import EventStream, Inbox
from .worker import Listener, ListenerWorker

log = logging.getLogger("openbox_governance")

# For all the listeners together.
CLOSE_SECONDS = 5.0

Types = type[Event] | Iterable[type[Event]] | None

_all: "weakref.WeakSet[Listeners]" = weakref.WeakSet()
# Closed from the very loop or thread that a listener needs, so they get their time at exit.
_unfinished: set["Listeners"] = set()


class Listeners:
    def __init__(self, dropped: Callable[[int], None]) -> None:
        self._dropped = dropped
        self._lock = threading.Lock()
        self._closed = False
        # Both are replaced and never changed, so that publishing needs no lock.
        self.inboxes: tuple[Inbox, ...] = ()
        self._deliveries: dict[Inbox, ListenerWorker] = {}
        _all.add(self)

    def subscribe(self, listener: Listener, types: Types, max_queued: int) -> Callable[[], None]:
        if not callable(listener):
            raise TypeError(f"a listener must be a function of one event, not {type(listener).__name__}")
        delivery = ListenerWorker(listener, Inbox(types, max_queued))
        delivery.start()  # now, since no thread can be started at exit
        self._add(delivery.inbox, delivery)
        return delivery.inbox.close

    def stream(self, types: Types, max_queued: int) -> EventStream:
        inbox = Inbox(types, max_queued)
        self._add(inbox, None)
        return EventStream(inbox)

    def hear(self, kind: type[Event]) -> bool:
        return any(not inbox.closed and issubclass(kind, inbox.types) for inbox in self.inboxes)

    def publish(self, event: Event) -> None:
        for inbox in self.inboxes:
            if inbox.closed:
                self._forget_closed()
            elif isinstance(event, inbox.types):
                if inbox.put(event):
                    self._dropped(1)
                if (delivery := self._deliveries.get(inbox)) is not None:
                    delivery.start()  # a forked child has no thread yet

    def close(self) -> None:
        """Deliver what is queued, within the time limit."""
        with self._lock:
            self._closed = True
            inboxes, self.inboxes = self.inboxes, ()
        for inbox in inboxes:
            inbox.close()
        deadline = time.monotonic() + CLOSE_SECONDS
        later = {}
        for inbox, delivery in self._deliveries.items():
            if delivery.needs_this_thread():
                later[inbox] = delivery
                continue
            delivery.wait(deadline - time.monotonic())
            if not delivery.finished:
                self._dropped(lost := inbox.discard())
                log.warning(
                    "%s was still busy %g s after close, and missed %d events.", delivery.name, CLOSE_SECONDS, lost
                )
        self._deliveries = later
        _unfinished.difference_update([other for other in _unfinished.copy() if other._finished()])
        if later:
            _unfinished.add(self)

    def _finished(self) -> bool:
        return all(delivery.finished for delivery in self._deliveries.values())

    def _add(self, inbox: Inbox, delivery: ListenerWorker | None) -> None:
        with self._lock:
            if self._closed:
                inbox.close()
                raise RuntimeError("this Governance is closed; build a new one")
            if delivery is not None:
                self._deliveries = {**self._deliveries, inbox: delivery}
            self.inboxes = (*self.inboxes, inbox)
        self._forget_closed()

    def _forget_closed(self) -> None:
        if self._lock.acquire(blocking=False):  # a run never waits for housekeeping
            try:
                self.inboxes = tuple(inbox for inbox in self.inboxes if not inbox.closed)
                kept = self._deliveries.items()
                self._deliveries = {inbox: one for inbox, one in kept if not (inbox.closed and one.finished)}
            finally:
                self._lock.release()

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        for inbox in {*self.inboxes, *self._deliveries}:
            inbox.after_fork()
        for delivery in self._deliveries.values():
            delivery.after_fork()


def _finish_all() -> None:
    for listeners in _unfinished.copy():
        listeners.close()


def _after_fork() -> None:
    for listeners in _all:
        listeners._after_fork()


atexit.register(_finish_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

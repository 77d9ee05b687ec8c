"""The events that have not been recorded yet: what each must follow, and how many may be kept."""

import asyncio
import functools
import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from ..protocol.events import GovernanceEvent
from ..protocol.resending import bytes_held_by, clipped_event
from ..protocol.verdicts import Unanswered, Verdict
from .base import Attempt
from .journal_files import Entry

log = logging.getLogger("openbox_governance")

# Past either of these, an event is queued without its content.
MAX_WHOLE = 10_000
MAX_BYTES = 64 * 2**20
# Past this, it is dropped. A run's start and end have half as much room again, since they matter most.
MAX_QUEUED = 20_000


class Full(Unanswered):
    """The outbox had no room for an event."""


class Queued(Future[Verdict]):
    """An event on its way, and the future of its verdict.

    A gate's future ends by its deadline, though the event may stay queued. `landed` is set once it has been recorded
    or given up on.
    """

    def __init__(self, event: GovernanceEvent, after: Iterable["Queued"], attempt: Attempt) -> None:
        super().__init__()
        self.event, self.run_id, self.attempt = event, event.run_id, attempt
        self.landed: Future[None] = Future()
        self.size: int | None = None
        # Its file in the outbox on disk, and its place in the order there.
        self.entry: Entry | None = None
        # A dead process left it.
        self.is_adopted = False
        self.number = 0
        # The rest is touched only on the outbox's loop.
        self.after = list(after)
        self.fault: Unanswered | None = None
        # A gate waits for its next attempt.
        self.is_needed = False
        # It is in a request of its own, or leads a batch.
        self.is_on_its_way = False
        # The server would not take its content, and then perhaps not the event at all.
        self.was_clipped = self.is_refused = False
        self._tried: asyncio.Event | None = None

    @functools.cached_property
    def hurry(self) -> asyncio.Event:
        """Set to cut short the pause before its next attempt. Most events in a backlog never need one."""
        return asyncio.Event()

    async def next_attempt_over(self) -> None:
        if self._tried is None:
            self._tried = asyncio.Event()
        await self._tried.wait()

    def end_attempt(self) -> None:
        tried, self._tried = self._tried, None
        if tried is not None:
            tried.set()

    def result(self, timeout: float | None = None) -> Verdict:
        if isinstance(fault := self.exception(timeout), Unanswered):
            raise fault.bare()  # or the outbox would hold the caller's frames, and their arguments
        return super().result()

    def waits_for(self) -> "Queued | None":
        """An event that this one must follow, and that has not landed."""
        while self.after and self.after[-1].landed.done():
            self.after.pop()
        return self.after[-1] if self.after else None

    def held_up_by(self) -> "Queued | None":
        """The event at the front of the line that this one waits in."""
        front, earlier = None, self.waits_for()
        while earlier is not None:
            front, earlier = earlier, earlier.waits_for()
        return front


def still_queued(events: Iterable[Future[Verdict]]) -> list[Queued]:
    """With those that were dropped for want of room, which a gate must not overtake."""
    return [
        each
        for each in events
        if isinstance(each, Queued) and (not each.landed.done() or isinstance(each.exception(), Full))
    ]


def when_landed(sent: Future[Verdict], then: Callable[[Future[Verdict]], None]) -> None:
    """Call `then` with the future once its event has been recorded or given up on."""
    landed: Future[Any] = sent.landed if isinstance(sent, Queued) else sent
    landed.add_done_callback(lambda _: then(sent))


class Backlog:
    """Any thread may use it."""

    def __init__(self) -> None:
        # Reentrant, because the collector may end a run at any point.
        self._lock = threading.RLock()
        self._by_run: dict[str, dict[Queued, None]] = {}
        self._count = self._bytes = 0
        self._has_warned = False

    def __len__(self) -> int:
        return self._count

    def has_run(self, run_id: str) -> bool:
        return run_id in self._by_run

    def of_run(self, run_id: str) -> list[Queued]:
        with self._lock:
            return list(self._by_run.get(run_id, ()))

    def add(self, queued: Queued) -> None:
        """A gate takes no room, since its caller holds the content and waits."""
        with self._lock:
            self._by_run.setdefault(queued.run_id, {})[queued] = None

    def reserve(self, queued: Queued) -> None:
        """Make room for an event that nobody waits for, clipping it if need be. Raises `Full`."""
        is_essential = queued.event.kind in ("run_started", "run_ended")
        size = bytes_held_by(queued.event)
        with self._lock:
            if self._count >= MAX_QUEUED * (1.5 if is_essential else 1):
                raise Full(f"{self._count:,} events are already waiting to be sent")
            is_tight = self._count >= MAX_WHOLE or self._bytes + size > MAX_BYTES
            clipped = clipped_event(queued.event, "too much was waiting to be recorded") if is_tight else None
            if clipped is not None:
                queued.event, size = clipped, 0
            queued.size = size
            self._count += 1
            self._bytes += size
            warns, self._has_warned = clipped and not self._has_warned, self._has_warned or bool(clipped)
        if warns:
            log.warning("So many events wait to be recorded that new ones are queued without their content.")

    def remove(self, queued: Queued) -> None:
        with self._lock:
            if (of_run := self._by_run.get(queued.run_id)) is not None:
                of_run.pop(queued, None)
                if not of_run:
                    self._by_run.pop(queued.run_id, None)
            if queued.size is not None:
                self._count -= 1
                self._bytes -= queued.size
                self._has_warned &= self._count > 0

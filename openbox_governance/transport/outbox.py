"""The kernel's one way to a verdict and to the record, whoever keeps them."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from ..background import LoopThread
from ..blocking import Finished, settled
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.verdicts import Unanswered, Verdict
from .backlog import Backlog, Queued, still_queued
from .base import Attempt, BatchTransport, Transport
from .batching import Batcher
from .dispatch import CLOSED, Dispatch
from .sender import Sender

if TYPE_CHECKING:
    from .recovery import Recovery

log = logging.getLogger("openbox_governance")

T = TypeVar("T")

# A sixth of the time for which our engine lets a run be silent.
HEARTBEAT_SECONDS = 600.0
# How often the disk is searched for what dead processes left.
_LOOKS_A_HEARTBEAT = 40
# `catch_up` ends once nothing at all has been answered for this long.
PATIENCE_SECONDS = 2.0
_PATIENCE_WHEN_DOWN_SECONDS = 0.25


class Outbox:
    """Sends each event behind those that it must follow, and keeps it until it has been recorded."""

    def __init__(
        self,
        transport: Transport,
        timeout: float,
        *,
        fail_open: bool = False,
        batches: BatchTransport | None = None,
        recovery: "Recovery | None" = None,
    ) -> None:
        """With `recovery`, events are kept in its journal on disk too, and what dead processes left is delivered."""
        self._batches = batches
        self._recovery, self._journal = recovery, recovery.journal if recovery else None
        self._transport, self._timeout, self._fail_open = transport, timeout, fail_open
        self._is_closed = self._is_kept_awake = False
        self.dropped = self._dropped_at_close = 0
        # Told of each request's first fault, with its run's id, and of each event that is lost.
        self.on_fault: Callable[[str, Unanswered], None] = lambda *_: None
        self.on_dropped: Callable[[], None] = lambda: None
        # Called at intervals while the outbox's loop runs.
        self.on_heartbeat: Callable[[], None] = lambda: None
        self._begin()
        self._recover()

    def ask(self, event: GovernanceEvent, after: Iterable[Future[Verdict]] = ()) -> Future[Verdict]:
        """Send an event whose verdict someone waits for. The future fails with `Unanswered`.

        If the fault may pass, the event is recorded later, with what became of its action.
        """
        return self._send(event, after, is_gate=True)

    def tell(self, event: GovernanceEvent, after: Iterable[Future[Verdict]] = ()) -> Future[Verdict]:
        """Send an event in the background. The future ends when it has been recorded, or dropped and counted."""
        return self._send(event, after, is_gate=False)

    def keep(self, event: GovernanceEvent, after: Iterable[Future[Verdict]] = ()) -> Future[Verdict] | None:
        """As `tell`, for the start of an action that goes ahead without the server. It is on disk when this returns.

        None if it cannot be kept there. Then nothing has been queued, and the caller must `ask`.
        """
        if self._journal is None or self._is_closed:
            return None
        queued = self._queued(event, still_queued(after), is_gate=False)
        queued.entry = self._journal.write(queued.number, event, is_start=True)
        if queued.entry is None:
            return None
        self._start(queued)
        return queued

    @property
    def is_down(self) -> bool:
        """Whether the last attempt met an outage."""
        return self._sender.is_down

    def queued(self, run_id: str) -> list[Queued]:
        """The run's events that have not been recorded yet."""
        return self._backlog.of_run(run_id) if self._backlog.has_run(run_id) else []

    async def catch_up(self, events: Iterable[Future[Verdict]]) -> None:
        """Wait until these events have been recorded, unless there is an outage."""
        sender = self._sender
        heard_at = began = time.monotonic()
        for queued in still_queued(events):
            while not queued.landed.done():
                answers = sender.answers
                await settled(queued.landed, _PATIENCE_WHEN_DOWN_SECONDS)
                now = time.monotonic()
                heard_at = now if sender.answers > answers or queued.landed.done() else heard_at
                if now - heard_at >= (_PATIENCE_WHEN_DOWN_SECONDS if sender.is_down else PATIENCE_SECONDS):
                    sender.is_down = True
                    return
                if now - began > self._timeout:
                    return

    def reach(self, sent: Future[Verdict]) -> Future[None]:
        """Wait for an event that was told, as a gate behind it would. The future fails with `Unanswered`."""
        if not isinstance(sent, Queued):
            return Finished(None)
        return self.request("", lambda attempt: self._sender.follow(Queued(sent.event, [sent], attempt)))

    def poll(self, workflow_id: str, run_id: str, activity_id: str) -> Future[ApprovalStatus]:
        if not self._backlog.has_run(run_id) and (status := self._transport.poll_at_once(run_id, activity_id)):
            return Finished(status)
        return self.request(run_id, lambda attempt: self._transport.poll(workflow_id, run_id, activity_id, attempt))

    def validate_key(self) -> Future[bool]:
        return self.request("", self._transport.validate_key)

    def keep_awake(self) -> None:
        """Start the loop, and so the heartbeat, though nothing has had to wait yet."""
        self._is_kept_awake = True
        self._loop.start(lambda: asyncio.sleep(0))

    def drop(self, why: object) -> None:
        """Count an event that will never be recorded."""
        with self._lock:
            dropped = self.dropped = self.dropped + 1
        if dropped & (dropped - 1) == 0:  # at 1, 2, 4, 8…, so that the log is not flooded
            log.warning("An event was not recorded (%d so far): %s", dropped, why)
        self.on_dropped()

    def close(self) -> None:
        """Deliver what is queued, within the time limit, and then stop."""
        self._is_closed = True
        try:
            self._loop.close(self._drain)
        finally:
            self._transport.close()
            if self._journal is not None:
                self._journal.close()
            if self.dropped > self._dropped_at_close:
                self._dropped_at_close = self.dropped
                log.warning("Events that did not reach the record, in all: %d (dropped_events).", self.dropped)

    def after_fork(self) -> None:
        """What is queued is the parent's to deliver."""
        self.dropped = self._dropped_at_close = 0
        self._begin()
        self._transport.after_fork()
        if self._journal is not None:
            self._journal.after_fork()
        if self._is_kept_awake or (self._journal is not None and not self._is_closed):
            self.keep_awake()

    def _begin(self) -> None:
        self._lock = threading.RLock()
        self._backlog = Backlog()
        batcher = Batcher(self._batches) if self._batches else None
        self._sender = Sender(self._transport, self._timeout, self._fail_open, lambda *of: self.on_fault(*of), batcher)
        self._dispatch = Dispatch(self._sender, self._backlog, self._journal, self.drop, fail_open=self._fail_open)
        self._loop: LoopThread = LoopThread("openbox-outbox", self._beat)

    def _send(self, event: GovernanceEvent, after: Iterable[Future[Verdict]], *, is_gate: bool) -> Future[Verdict]:
        earlier = still_queued(after)
        is_next = not (earlier or self._backlog.has_run(event.run_id))
        if is_next and (verdict := self._transport.evaluate_at_once(event)) is not None:
            self._sender.answers += 1
            return Finished(verdict)
        queued = self._queued(event, earlier, is_gate=is_gate)
        try:
            if not is_gate:
                self._dispatch.make_room(queued)
        except Unanswered as fault:
            self._dispatch.land(queued, fault)
        else:
            # Not before the slow step above: Ctrl-C there would leave an event that the run's end waits for in vain.
            self._start(queued)
        return queued

    def _queued(self, event: GovernanceEvent, earlier: list[Queued], *, is_gate: bool) -> Queued:
        queued = Queued(event, earlier, Attempt(time.monotonic() + self._timeout, is_gate))
        if self._journal is not None:
            queued.number = self._journal.next_number()
        return queued

    def _start(self, queued: Queued) -> None:
        self._backlog.add(queued)
        carry = self._dispatch.carry_gate if queued.attempt.is_gate else self._dispatch.carry
        if self._is_closed or not self._loop.start(lambda: carry(queued)):
            self._dispatch.land(queued, Unanswered(CLOSED))

    def _recover(self) -> None:
        if (recovery := self._recovery) is not None:
            self._loop.start(lambda: recovery.deliver(self._dispatch))

    def request(self, run_id: str, send: Callable[[Attempt], Awaitable[T]]) -> Future[T]:
        """Run one request on the outbox's loop, outside the order of events. The future fails with `Unanswered`."""
        future: Future[T] = Future()
        attempt = Attempt(time.monotonic() + self._timeout)

        async def request() -> None:
            try:
                future.set_result(await send(attempt))
            except asyncio.CancelledError:
                future.set_exception(Unanswered(CLOSED))
            except Unanswered as fault:
                self.on_fault(run_id, fault)
                future.set_exception(fault)

        if self._is_closed or not self._loop.start(request):
            future.set_exception(Unanswered(CLOSED))
        return future

    async def _beat(self) -> None:
        looks = _LOOKS_A_HEARTBEAT if self._recovery else 1
        while True:
            for _ in range(looks):
                await asyncio.sleep(HEARTBEAT_SECONDS / looks)
                self._recover()
            self.on_heartbeat()

    async def _drain(self) -> None:
        seconds = self._sender.begin_closing()
        while tasks := set(self._loop.tasks):
            for task in (await asyncio.wait(tasks, timeout=seconds))[1]:
                task.cancel()
            seconds = 0.05
        await self._transport.disconnect()

"""The kernel's one way to a verdict and to the record, whoever keeps them."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

from ..background import LoopThread
from ..blocking import Finished, settled
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.resending import as_late, as_not_taken
from ..protocol.verdicts import RUN_HAS_ENDED, Outage, Unanswered, Verdict
from .backlog import Backlog, Full, Queued, still_queued
from .base import Attempt, Transport
from .sender import Sender

log = logging.getLogger("openbox_governance")

T = TypeVar("T")

# A sixth of the time for which our engine lets a run be silent.
HEARTBEAT_SECONDS = 600.0
# `catch_up` ends once nothing at all has been answered for this long.
PATIENCE_SECONDS = 2.0
_PATIENCE_WHEN_DOWN_SECONDS = 0.25
_CLOSED = "this Governance is closed; build a new one"


class Outbox:
    """Sends each event behind those that it must follow, and keeps it until it has been recorded."""

    def __init__(self, transport: Transport, timeout: float, *, fail_open: bool = False) -> None:
        self._transport, self._timeout, self._fail_open = transport, timeout, fail_open
        self._is_closed = self._is_kept_awake = False
        self.dropped = self._dropped_at_close = 0
        # Told of each request's first fault, with its run's id, and of each event that is lost.
        self.on_fault: Callable[[str, Unanswered], None] = lambda *_: None
        self.on_dropped: Callable[[], None] = lambda: None
        # Called at intervals while the outbox's loop runs.
        self.on_heartbeat: Callable[[], None] = lambda: None
        self._begin()

    def ask(self, event: GovernanceEvent, after: Iterable[Future[Verdict]] = ()) -> Future[Verdict]:
        """Send an event whose verdict someone waits for. The future fails with `Unanswered`.

        If the fault may pass, the event is recorded later, with what became of its action.
        """
        return self._send(event, after, is_gate=True)

    def tell(self, event: GovernanceEvent, after: Iterable[Future[Verdict]] = ()) -> Future[Verdict]:
        """Send an event in the background. The future ends when it has been recorded, or dropped and counted."""
        return self._send(event, after, is_gate=False)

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
            if self.dropped > self._dropped_at_close:
                self._dropped_at_close = self.dropped
                log.warning("Events that did not reach the record, in all: %d (dropped_events).", self.dropped)

    def after_fork(self) -> None:
        """What is queued is the parent's to deliver."""
        self.dropped = self._dropped_at_close = 0
        self._begin()
        self._transport.after_fork()
        if self._is_kept_awake:
            self.keep_awake()

    def _begin(self) -> None:
        self._lock = threading.RLock()
        self._backlog = Backlog()
        self._sender = Sender(self._transport, self._timeout, self._fail_open, lambda *args: self.on_fault(*args))
        self._loop: LoopThread = LoopThread("openbox-outbox", self._beat)

    def _send(self, event: GovernanceEvent, after: Iterable[Future[Verdict]], *, is_gate: bool) -> Future[Verdict]:
        earlier = still_queued(after)
        is_next = not (earlier or self._backlog.has_run(event.run_id))
        if is_next and (verdict := self._transport.evaluate_at_once(event)) is not None:
            self._sender.answers += 1
            return Finished(verdict)
        queued = Queued(event, earlier, Attempt(time.monotonic() + self._timeout, is_gate))
        try:
            if not is_gate:
                self._backlog.reserve(queued)
            # Not before the slow step above: Ctrl-C there would leave an event that the run's end waits for in vain.
            self._backlog.add(queued)
            carry = self._carry_gate if is_gate else self._carry
            if self._is_closed or not self._loop.start(lambda: carry(queued)):
                raise Unanswered(_CLOSED)
        except Unanswered as fault:
            self._land(queued, fault)
        return queued

    async def _carry_gate(self, gate: Queued) -> None:
        try:
            return self._land(gate, await self._sender.ask(gate))
        except asyncio.CancelledError:
            return self._land(gate, Unanswered(_CLOSED))
        except Unanswered as fault:
            if fault.may_pass:
                gate.event = as_late(gate.event, went_ahead=self._fail_open and isinstance(fault, Outage))
            elif fault.retry == "without content" and (attempt := as_not_taken(gate.event)) is not None:
                gate.event = attempt
            else:
                return self._land(gate, fault)
            gate.set_exception(fault.bare())
        try:
            self._backlog.reserve(gate)
        except Full as full:
            return self._land(gate, full)
        return await self._carry(gate)

    async def _carry(self, queued: Queued) -> None:
        try:
            self._land(queued, await self._sender.deliver(queued))
        except asyncio.CancelledError:
            self._land(queued, queued.fault or Unanswered("this Governance was closed before it could be sent"))
        except Unanswered as fault:
            self._land(queued, fault)

    def _land(self, queued: Queued, outcome: Verdict | Unanswered) -> None:
        self._backlog.remove(queued)
        was_awaited = queued.attempt.is_gate and not queued.done()
        if isinstance(outcome, Unanswered) and not was_awaited:
            self.drop(outcome)
        elif isinstance(outcome, Verdict) and queued.fault and outcome.reason == RUN_HAS_ENDED:
            self.drop("its run was ended before it arrived")
        queued.after.clear()
        queued.attempt.unfinished = None
        queued.end_attempt()
        if not queued.done():
            _set(queued, outcome)
        queued.landed.set_result(None)

    def request(self, run_id: str, send: Callable[[Attempt], Awaitable[T]]) -> Future[T]:
        """Run one request on the outbox's loop, outside the order of events. The future fails with `Unanswered`."""
        future: Future[T] = Future()
        attempt = Attempt(time.monotonic() + self._timeout)

        async def request() -> None:
            try:
                future.set_result(await send(attempt))
            except asyncio.CancelledError:
                future.set_exception(Unanswered(_CLOSED))
            except Unanswered as fault:
                self.on_fault(run_id, fault)
                future.set_exception(fault)

        if self._is_closed or not self._loop.start(request):
            future.set_exception(Unanswered(_CLOSED))
        return future

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self.on_heartbeat()

    async def _drain(self) -> None:
        seconds = self._sender.begin_closing()
        while tasks := set(self._loop.tasks):
            for task in (await asyncio.wait(tasks, timeout=seconds))[1]:
                task.cancel()
            seconds = 0.05
        await self._transport.disconnect()


def _set(future: Future[Verdict], outcome: Verdict | Unanswered) -> None:
    if isinstance(outcome, Unanswered):
        future.set_exception(outcome.bare())
    else:
        future.set_result(outcome)

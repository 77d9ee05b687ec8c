"""The kernel's one way to a verdict, whoever gives it."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from ..blocking import Finished
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.verdicts import Unanswered, Verdict
from .base import Transport

log = logging.getLogger("openbox_governance")

MAX_QUEUED = 10_000

T = TypeVar("T")


class Outbox:
    """Hands events to the transport. It bounds those that wait in the background, and counts those that are lost."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._queued = 0
        self.dropped = self._dropped_at_close = 0
        # Told of each request that fails: its run's id, the fault, and whether telemetry was lost.
        self.on_unanswered: Callable[[str, BaseException, bool], None] = lambda *_: None

    def ask(self, event: GovernanceEvent, after: Sequence[Future[Verdict]] = ()) -> Future[Verdict]:
        """Send an event whose verdict someone waits for. The future fails with `Unanswered`."""
        return self._reporting_faults(self._transport.evaluate(event, after), event.run_id)

    def tell(
        self, event: GovernanceEvent, after: Sequence[Future[Verdict]] = (), *, last: bool = False
    ) -> Future[Verdict]:
        """Send an event in the background. One that cannot be queued or delivered is counted."""
        with self._lock:
            self._queued += 1
            # A run waits for its last event, so those are bounded by the number of runs.
            full = self._queued > MAX_QUEUED and not last
        if full:
            future: Future[Verdict] = Future()
            future.set_exception(Unanswered(f"{MAX_QUEUED:,} events are already waiting to be sent"))
        else:
            future = self._transport.evaluate(event, after, gate=False, last=last)
        future.add_done_callback(self._account)
        return self._reporting_faults(future, event.run_id, telemetry=True)

    def drop(self, run_id: str, why: str) -> None:
        """Count an event that could not even be queued."""
        with self._lock:
            self.dropped += 1
        log.warning("An event was not recorded: %s.", why)
        self.on_unanswered(run_id, Unanswered(why), True)

    def poll(self, workflow_id: str, run_id: str, activity_id: str) -> Future[ApprovalStatus]:
        return self._reporting_faults(self._transport.poll(workflow_id, run_id, activity_id), run_id)

    def validate_key(self) -> Future[bool]:
        return self._transport.validate_key()

    def close(self) -> None:
        try:
            self._transport.close()
        finally:
            if self.dropped > self._dropped_at_close:
                self._dropped_at_close = self.dropped
                log.warning("Events that did not reach the record, in all: %d (dropped_events).", self.dropped)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._queued = self.dropped = self._dropped_at_close = 0
        self._transport.after_fork()

    def _reporting_faults(self, future: Future[T], run_id: str, *, telemetry: bool = False) -> Future[T]:
        if type(future) is Finished:
            return future

        def check(done: Future[T]) -> None:
            if (fault := done.exception()) is not None:
                self.on_unanswered(run_id, fault, telemetry)

        future.add_done_callback(check)
        return future

    def _account(self, future: Future[Verdict]) -> None:
        fault = future.exception()
        with self._lock:
            self._queued -= 1
            self.dropped += fault is not None
            dropped = self.dropped
        # At 1, 2, 4, 8…, so that an outage does not flood the log.
        if fault is not None and dropped & (dropped - 1) == 0:
            log.warning("An event was not recorded (%d so far): %s", dropped, fault)

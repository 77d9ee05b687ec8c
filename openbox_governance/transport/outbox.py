"""The kernel's one way to a verdict, whoever gives it."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from ..blocking import Finished
from ..protocol.events import Event
from ..protocol.verdicts import ApprovalStatus, Unanswered, Verdict, read_status, read_verdict
from .base import PolicyClient
from .http import Carrier, Request

log = logging.getLogger("openbox_governance")

MAX_QUEUED = 10_000

T = TypeVar("T")


class Outbox:
    def __init__(self, carrier: Carrier) -> None:
        self._carrier = carrier
        self._lock = threading.Lock()
        self._queued = 0
        self.dropped = self._dropped_at_close = 0
        # Told of each request that fails: its run's id, the fault, and whether telemetry was lost.
        self.on_unanswered: Callable[[str, BaseException, bool], None] = lambda *_: None

    def ask(self, event: Event, after: Sequence[Future[Any]] = ()) -> Future[Verdict]:
        """Send an event whose verdict someone waits for. The future fails with `Unanswered`."""
        return self._watched(self._carrier.carry(_evaluate(event), after), event.get("run_id", ""))

    def tell(self, event: Event, after: Sequence[Future[Any]] = (), *, last: bool = False) -> Future[Verdict]:
        """Send an event in the background. One that cannot be queued or delivered is counted."""
        with self._lock:
            self._queued += 1
            # A run waits for its last event, so those are bounded by the number of runs.
            full = self._queued > MAX_QUEUED and not last
        if full:
            future: Future[Verdict] = Future()
            future.set_exception(Unanswered(f"{MAX_QUEUED:,} events are already waiting to be sent"))
        else:
            future = self._carrier.carry(_evaluate(event), after, gate=False, last=last)
        future.add_done_callback(self._account)
        return self._watched(future, event.get("run_id", ""), telemetry=True)

    def drop(self, run_id: str, why: str) -> None:
        """Count an event that could not even be queued."""
        with self._lock:
            self.dropped += 1
        log.warning("An event was not recorded: %s.", why)
        self.on_unanswered(run_id, Unanswered(why), True)

    def poll(self, workflow_id: str, run_id: str, activity_id: str) -> Future[ApprovalStatus]:
        async def request(client: PolicyClient) -> ApprovalStatus:
            result = await client.apoll_approval(workflow_id, run_id, activity_id)
            if result is None:
                raise Unanswered("the policy server does not know this request for approval")
            return read_status(result.raw)

        return self._watched(self._carrier.carry(request), run_id)

    def validate_key(self) -> Future[bool]:
        return self._carrier.carry(lambda client: client.avalidate_api_key())

    def close(self) -> None:
        try:
            self._carrier.close()
        finally:
            if self.dropped > self._dropped_at_close:
                self._dropped_at_close = self.dropped
                log.warning("Events that did not reach the record, in all: %d (dropped_events).", self.dropped)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._queued = self.dropped = self._dropped_at_close = 0
        self._carrier.after_fork()

    def _watched(self, future: Future[T], run_id: str, *, telemetry: bool = False) -> Future[T]:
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


def _evaluate(event: Event) -> Request[Verdict]:
    async def request(client: PolicyClient) -> Verdict:
        return read_verdict((await client.aevaluate(event)).raw)

    return request

"""Working through one destination's queue. Replicas take turns at it, by a lease."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from ..approvals.endpoint import Failure
from ..deadlines import by
from ..store import Store, StoreError, deliveries
from ..store.deliveries import Delivery
from .destinations import Destination
from .messages import message_about

T = TypeVar("T")

# Renewed during an attempt. It is how long the others wait for a replica that was killed in the middle of one.
LEASE_SECONDS = 10.0
# For a receiver that is never silent for long, yet never finishes its reply.
ATTEMPT_SECONDS = 60.0
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 900.0
GIVE_UP_SECONDS = 3 * 86400
STORE_WAIT_SECONDS = 3.0
# How long one failure holds up the destination's other messages, unless the receiver asks for more.
_LONGEST_PAUSE_SECONDS = 10.0
_PULSE_SECONDS = 0.25

log = logging.getLogger("openbox_governance")

# Takes a destination's kind, an outcome and a number of deliveries.
Count = Callable[[str, str, int], None]


class Sender:
    def __init__(self, store: Store, destination: Destination, public_url: str | None, count: Count) -> None:
        self.id = destination.id_in(store)
        # Two destinations may be on one host or service.
        self.label = f"{destination.label} ({self.id[:6]})"
        self._store, self._destination, self._public_url, self._count = store, destination, public_url, count
        self._holder = secrets.token_hex(8)
        self._last_cause: str | None = None

    def send_next(self, stopping: threading.Event) -> bool:
        """Make one attempt, if one is due and no other replica is at it. Returns whether it did."""
        if (delivery := soon(self._claim)) is None:
            return False
        # A thread of its own can be left behind, at a shutdown or when the receiver takes too long.
        attempt: futures.Future[Failure | None] = futures.Future()
        threading.Thread(target=self._attempt, args=(delivery, attempt), name="openbox-delivery", daemon=True).start()
        began = renewed = time.monotonic()
        while not futures.wait([attempt], _PULSE_SECONDS).done:
            if stopping.is_set():
                soon(lambda: self._hold(0))
                return False
            if time.monotonic() - began > ATTEMPT_SECONDS:
                break
            if time.monotonic() - renewed > LEASE_SECONDS / 4:
                with contextlib.suppress(StoreError):  # at worst, another replica sends it too
                    soon(lambda: self._hold(LEASE_SECONDS))
                renewed = time.monotonic()
        failure = attempt.result() if attempt.done() else Failure("the reply took too long", throttles=True)
        soon(lambda: self._failed(delivery, failure) if failure else self._delivered(delivery))
        return True

    def _claim(self) -> Delivery | None:
        with self._store.read() as tx:  # so that an idle server writes nothing
            if deliveries.next_due(tx, self.id) is None or not deliveries.is_free(tx, self.id):
                return None
        with self._store.write() as tx:
            if not deliveries.take_lease(tx, self.id, self._holder, LEASE_SECONDS):
                return None
            if (delivery := deliveries.next_due(tx, self.id)) is None:
                deliveries.hold(tx, self.id, self._holder, 0)
            return delivery

    def _attempt(self, delivery: Delivery, outcome: "futures.Future[Failure | None]") -> None:
        try:
            with self._store.read() as tx:
                message = message_about(tx, delivery.record_id)
            outcome.set_result(None if message is None else self._destination.send(message, self._public_url))
        except Exception as fault:  # its text may quote the address
            outcome.set_result(Failure(type(fault).__name__))

    def _hold(self, seconds: float) -> None:
        with self._store.write() as tx:
            deliveries.hold(tx, self.id, self._holder, seconds)

    def _delivered(self, delivery: Delivery) -> None:
        with self._store.write() as tx:
            deliveries.hold(tx, self.id, self._holder, 0)
            deliveries.drop(tx, delivery)
        self._last_cause = None

    def _failed(self, delivery: Delivery, failure: Failure) -> None:
        wait = failure.wait(delivery.attempts + 1, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
        pause = max(min(wait, _LONGEST_PAUSE_SECONDS), failure.retry_after) if failure.throttles else 0
        with self._store.write() as tx:
            deliveries.hold(tx, self.id, self._holder, pause)
            # When the others wait as long as this one does, it stays first, so a short outage changes no order.
            deliveries.note_failure(tx, delivery, None if pause >= wait else wait)
            age = None if failure.is_gone else GIVE_UP_SECONDS
            if failure.is_gone:
                deliveries.set_gone(tx, self.id, True)
            given_up = is_last = deliveries.drop(tx, delivery, age)
            if failure.is_gone or (is_last and failure.throttles):
                given_up += deliveries.drop_all(tx, self.id, age)
        self._count(self._destination.kind, "given_up" if is_last else "retried", given_up or 1)
        if failure.is_gone:
            how = "Nothing more goes to it until a server starts with it again"
            log.error("Gave up on %d deliveries to %s: it answered 410 Gone. %s.", given_up, self.label, how)
        elif is_last:
            log.error("Gave up on %d deliveries to %s after 3 days: %s.", given_up, self.label, failure.cause)
        elif failure.cause != self._last_cause:
            log.warning("A delivery to %s failed, and will be tried again: %s.", self.label, failure.cause)
        self._last_cause = failure.cause


def soon(work: Callable[[], T]) -> T:
    """Do work on the store, and raise if that is busy or down for long."""
    return by(time.monotonic() + STORE_WAIT_SECONDS, work)

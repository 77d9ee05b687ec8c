"""The background work of a server that has destinations: a thread for each, and one that notices expiry."""

import functools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable

from ..engine.expiry import expire_overdue
from ..store import Store, StoreError, deliveries
from .destinations import Destination
from .sender import Sender, soon

POLL_SECONDS = 0.5
REPORT_SECONDS = 60.0
_STOP_SECONDS = 2.0

log = logging.getLogger("openbox_governance")


class Dispatcher:
    """From the moment that it is made, every process on the store queues its changes for these destinations."""

    def __init__(self, store: Store, destinations: Iterable[Destination], public_url: str | None) -> None:
        # Deliveries by kind and outcome. No key is added later, so any thread may iterate over it.
        self.failures: Counter[tuple[str, str]] = Counter(
            {(kind, outcome): 0 for kind in ("webhook", "notify") for outcome in ("retried", "given_up")}
        )
        self._store, self._counting, self._stopping = store, threading.Lock(), threading.Event()
        senders = {each.id: each for each in (Sender(store, one, public_url, self._count) for one in destinations)}
        self._senders = list(senders.values())
        self._threads: list[threading.Thread] = []
        self._report(is_start=True)

    def start(self) -> None:
        jobs = [self._keep_up, *(functools.partial(each.send_next, self._stopping) for each in self._senders)]
        for job in jobs:
            self._threads.append(
                threading.Thread(target=self._repeat, args=(job,), name="openbox-notices", daemon=True)
            )
            self._threads[-1].start()

    def stop(self) -> None:
        """It waits for no receiver. What is unsent stays in the store."""
        self._stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _repeat(self, job: Callable[[], bool]) -> None:
        """`job` returns whether there may be more to do at once."""
        is_failing = False
        while not self._stopping.is_set():
            has_more = False
            try:
                has_more, is_failing = job(), False
            except Exception as fault:  # the store may be back for the next round
                if not is_failing and not self._stopping.is_set():
                    cause = fault if isinstance(fault, StoreError) else type(fault).__name__
                    log.error("Webhooks and notices are held up: %s", cause)
                is_failing = True
            if not has_more:
                self._stopping.wait(POLL_SECONDS)

    def _keep_up(self) -> bool:
        if abs(time.time() - self._reported_at) > REPORT_SECONDS:
            soon(self._report)
        return soon(lambda: expire_overdue(self._store)) > 0

    def _report(self, *, is_start: bool = False) -> None:
        """Say which destinations this server has, and forget those that none has had for a long time."""
        with self._store.write(durable=is_start) as tx:
            forgotten = deliveries.forget_unused(tx)
            for sender in self._senders:
                deliveries.keep_destination(tx, sender.id, sender.label)
                if is_start:
                    deliveries.set_gone(tx, sender.id, False)
        self._reported_at = time.time()
        for label, given_up in forgotten:
            if given_up:
                self._count(label.partition(" ")[0], "given_up", given_up)
                log.error("Gave up on %d deliveries to %s: no server has had it for 7 days.", given_up, label)

    def _count(self, kind: str, outcome: str, number: int) -> None:
        with self._counting:
            self.failures[kind, outcome] += number

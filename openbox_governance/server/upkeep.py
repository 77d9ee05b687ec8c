"""The server's background work: following its policies, closing silent runs, and verifying the audit chain."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool

from ..audit import Verification, verify
from ..deadlines import by
from ..engine.runs import close_abandoned
from ..notices import Dispatcher
from ..store import Store, StoreError
from ..store.clock import as_text, now
from .policy_watch import PolicyWatch

WATCH_SECONDS = 0.5
# How long a look at the policies waits for the store.
_WATCH_WAIT_SECONDS = 3.0
SWEEP_SECONDS = 60.0
# How long the result of verifying the chain is reused.
FRESH_SECONDS = 600

log = logging.getLogger("openbox_governance")


@contextlib.asynccontextmanager
async def keeping_up(store: Store, watch: PolicyWatch, notices: Dispatcher | None) -> AsyncIterator[None]:
    """Look at the policies, close abandoned runs and send notices, for as long as the server is up."""
    stopping = asyncio.Event()
    work = asyncio.gather(_sweep(store, stopping), _watch(watch, stopping))
    if notices is not None:
        notices.start()
    try:
        yield
    finally:
        # Not cancelled, since their threads would go on using a store that is about to close.
        stopping.set()
        if notices is not None:
            await run_in_threadpool(notices.stop)
        await work


async def _watch(watch: PolicyWatch, stopping: asyncio.Event) -> None:
    is_failing = False
    while not stopping.is_set():
        try:
            await run_in_threadpool(by, time.monotonic() + _WATCH_WAIT_SECONDS, watch.look)
            is_failing = False
        except Exception as fault:  # the store may be back for the next round
            if not is_failing:
                log.error("The policies in force were not noted in the store: %s", fault)
            is_failing = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), WATCH_SECONDS)
    with contextlib.suppress(StoreError):  # its report then lapses by itself
        await run_in_threadpool(by, time.monotonic() + WATCH_SECONDS, watch.leave)


async def _sweep(store: Store, stopping: asyncio.Event) -> None:
    while not stopping.is_set():
        try:
            await run_in_threadpool(close_abandoned, store)
        except Exception as fault:  # the store may be back for the next round
            log.error("Abandoned runs were not closed: %s", fault)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), SWEEP_SECONDS)


class ChainCheck:
    """Verifies the chain in a thread, since a large record takes longer than a page should."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._last_good_head: str | None = None
        self._fresh_until = float("-inf")
        self.running = False
        self.result: Verification | None = None
        self.checked_at: str | None = None

    def check(self, *, again: bool) -> None:
        with self._lock:
            if self.running or (time.monotonic() < self._fresh_until and not again):
                return
            self.running = True
        checking = threading.Thread(target=self._verify, name="openbox-verify", daemon=True)
        checking.start()
        checking.join(0.5)

    def _verify(self) -> None:
        try:
            # Against the head of the last check, so that a lost tail shows too.
            self.result = verify(self._store, self._last_good_head)
            self._last_good_head = self.result.head if self.result.ok else self._last_good_head
        except Exception:  # whatever went wrong, an earlier good result must not be shown
            log.exception("The audit chain could not be verified.")
            self.result = Verification(False, 0, 0, problem="The store could not be read. Try again.")
        finally:
            self._fresh_until = time.monotonic() + FRESH_SECONDS
            self.checked_at, self.running = as_text(now()), False

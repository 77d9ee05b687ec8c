"""Verifies the chain in the background, since a large record takes longer than a page should."""

import logging
import threading
import time

from ..audit import Verification, verify
from ..store import Store
from ..store.clock import as_text, now

log = logging.getLogger("openbox_governance")

FRESH_SECONDS = 600


class ChainCheck:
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
        except Exception:  # whatever went wrong, an earlier "whole" must not stand
            log.exception("The audit chain could not be verified.")
            self.result = Verification(False, 0, 0, problem="The store could not be read. Try again.")
        finally:
            self._fresh_until = time.monotonic() + FRESH_SECONDS
            self.checked_at, self.running = as_text(now()), False

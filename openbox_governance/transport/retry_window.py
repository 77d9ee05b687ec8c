"""How many events may be tried again at once.

If every process sent its whole backlog as an outage ended, the server would answer all of it too late, and the gates
too. Each refused gate adds to the backlog, so it would never recover.
"""

import contextlib
import time
from collections.abc import AsyncIterator

from .backlog import Queued

_NARROWEST, _WIDEST = 2, 64


class RetryWindow:
    """It widens by one with each quick answer, and halves with a slow one or a fault. It lives on the outbox's loop."""

    def __init__(self, timeout: float) -> None:
        self._quick_seconds = timeout / 8
        self._size = _NARROWEST
        self._inside: set[Queued] = set()
        self._waiting: dict[Queued, None] = {}
        self._is_lifted = False

    def lift(self) -> None:
        """From now on nothing waits, because this is its last chance."""
        self._is_lifted = True
        self._admit()

    @contextlib.asynccontextmanager
    async def turn(self, queued: Queued) -> AsyncIterator[None]:
        """A first attempt takes no turn, and an event that a gate waits for goes at once."""
        if queued.fault is None:
            yield
            return
        is_quick = False
        try:
            queued.hurry.clear()
            self._waiting[queued] = None
            self._admit()
            if not queued.is_needed:
                await queued.hurry.wait()
            self._waiting.pop(queued, None)
            began = time.monotonic()
            yield
            is_quick = time.monotonic() - began < self._quick_seconds
        finally:
            self._waiting.pop(queued, None)
            self._inside.discard(queued)
            self._size = min(self._size + 1, _WIDEST) if is_quick else max(self._size // 2, _NARROWEST)
            self._admit()

    def _admit(self) -> None:
        while self._waiting and (self._is_lifted or len(self._inside) < self._size):
            queued = next(iter(self._waiting))
            del self._waiting[queued]
            self._inside.add(queued)
            queued.hurry.set()

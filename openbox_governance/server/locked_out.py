"""Another process can hold a local store, and waiting for it stops the whole event loop."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..store import StoreError

T = TypeVar("T")

REST_SECONDS = 1.0


class LockedOut:
    """Once a write has waited in vain, those that queued up behind it fail at once, and do not each wait in turn."""

    def __init__(self) -> None:
        self._why = ""
        self._until = float("-inf")

    def write(self, work: Callable[..., T], *args: Any) -> T:
        if time.monotonic() < self._until:
            raise StoreError(self._why)
        try:
            return work(*args)
        except StoreError as fault:
            # Any other failure may be this one request's fault.
            if getattr(fault.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                self._why, self._until = str(fault), time.monotonic() + REST_SECONDS
            raise

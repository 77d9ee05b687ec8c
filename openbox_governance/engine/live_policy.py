"""A policy that follows its file."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from typing import Any

from ..policy import Policy, PolicyError, load_policy

log = logging.getLogger("openbox_governance")

# A file that is half written can be a valid policy with rules missing, so a change must hold still this long.
_SETTLE_SECONDS = 0.05


class LivePolicy:
    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        self._path = None if isinstance(source, Mapping) else os.path.abspath(os.path.expanduser(source))
        self._seen = self._look()
        self._policy = load_policy(source)
        self._lock = threading.Lock()

    def current(self) -> Policy:
        """Costs one `stat`, so that the next action after a change is judged by the new rules."""
        if self._path is not None and self._look() != self._seen and self._lock.acquire(timeout=5):
            try:
                self._reload(self._path)
            finally:
                self._lock.release()
        return self._policy

    def _reload(self, path: str) -> None:
        seen = self._look()
        if seen == self._seen:
            return
        time.sleep(_SETTLE_SECONDS)
        try:
            policy = load_policy(path)
        except PolicyError as fault:
            policy = self._policy
            log.warning("The changed policy was not loaded, and the old one stays in force: %s", fault)
        if self._look() == seen:
            self._policy, self._seen = policy, seen

    def _look(self) -> tuple[int, ...] | None:
        if self._path is None:
            return None
        try:
            found = os.stat(self._path)
        except (OSError, ValueError):
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

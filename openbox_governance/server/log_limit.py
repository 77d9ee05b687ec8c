"""Keeps a fault that repeats, such as an outage, from flooding the log."""

import logging
import time

QUIET_SECONDS = 10.0
_MOST_KINDS = 32


class LogLimit(logging.Filter):
    """Lets each message through once in `QUIET_SECONDS`, and then says how often it was left out."""

    def __init__(self) -> None:
        super().__init__()
        # For each message, when it may next be shown and how many were left out.
        self._kinds: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        now = time.monotonic()
        kind: object = (record.getMessage()[:200], record.exc_info and record.exc_info[0])
        if kind not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            self._kinds = {each: seen for each, seen in self._kinds.items() if seen[0] > now}
            if len(self._kinds) >= _MOST_KINDS:
                kind = "any other"
        quiet_until, left_out = self._kinds.get(kind, (now, 0))
        if now < quiet_until:
            self._kinds[kind] = (quiet_until, left_out + 1)
            return False
        self._kinds[kind] = (now + QUIET_SECONDS, 0)
        if left_out:
            record.msg, record.args = f"{record.getMessage()} ({left_out:,} more like this were left out.)", None
        return True

    def error(self, log: logging.Logger, message: str) -> None:
        """For a logger that others share, and so cannot take this as its filter."""
        record = logging.makeLogRecord({"msg": message})
        if self.filter(record):
            log.error("%s", record.msg)

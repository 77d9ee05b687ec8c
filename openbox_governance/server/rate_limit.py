"""How many requests each key may make."""

import re
import time

from openbox_core.errors import OpenBoxConfigError

_RATE = re.compile(r"\s*0*([1-9][0-9]{0,8})\s*/\s*(s|sec|second|m|min|minute|h|hour)\s*", re.IGNORECASE | re.ASCII)
_PERIODS = {"s": (1, "a second"), "m": (60, "a minute"), "h": (3600, "an hour")}


class RateLimit:
    """A token bucket for each key. It holds one period's requests, and fills evenly. It lives on the server's loop."""

    def __init__(self, rate: str) -> None:
        if (found := _RATE.fullmatch(rate)) is None:
            raise OpenBoxConfigError(
                f"--rate-limit {rate!r} is not a number of requests in a period. Give one such as 100/s or 3000/m."
            )
        seconds, period = _PERIODS[found[2][0].lower()]
        self._most, self._each_second = int(found[1]), int(found[1]) / seconds
        self.words = f"{self._most:,} request{'s' * (self._most > 1)} {period}"
        # For each key, its tokens and when they were counted. Only real keys get here, so the store bounds this.
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, key_id: str) -> float:
        """Zero if the request may go on. Otherwise it costs nothing, and this is the seconds until one may."""
        now = time.monotonic()
        tokens, then = self._buckets.get(key_id, (self._most, now))
        tokens = min(self._most, tokens + (now - then) * self._each_second)
        if tokens < 1:
            return (1 - tokens) / self._each_second
        self._buckets[key_id] = (tokens - 1, now)
        return 0

"""The limit on failed sign-ins."""

import asyncio
import ipaddress
import math
import time
from collections import OrderedDict

MOST_FAILURES = 10
WINDOW_SECONDS = 60
MOST_CLIENTS = 10_000


class FailedSignIns:
    """Counts each client's failures, from the first in a window.

    A right key or code is never refused by it, because a stranger and a colleague may share an address.
    """

    def __init__(self) -> None:
        # When each client's window ends, and its failures so far. The one that ends first comes first.
        self._windows: OrderedDict[str, tuple[float, int]] = OrderedDict()
        self._usual, self._slow = asyncio.Semaphore(16), asyncio.Semaphore(2)

    def __len__(self) -> int:
        return len(self._windows)

    def add(self, host: str) -> int | None:
        """Count a failure. If it is over the limit, returns the seconds until the count starts again."""
        now, client = time.monotonic(), _client(host)
        while self._windows and next(iter(self._windows.values()))[0] <= now:
            self._windows.popitem(last=False)
        ends, failures = self._windows.get(client, (now + WINDOW_SECONDS, 0))
        self._windows[client] = (ends, failures + 1)
        if len(self._windows) > MOST_CLIENTS:
            self._windows.popitem(last=False)
        return math.ceil(ends - now) if failures >= MOST_FAILURES else None

    def turn_at_provider(self, host: str) -> asyncio.Semaphore:
        """Only the provider can tell a wrong code. Clients at the limit queue for it apart, and delay nobody else."""
        ends, failures = self._windows.get(_client(host), (0, 0))
        return self._slow if failures >= MOST_FAILURES and ends > time.monotonic() else self._usual


def _client(host: str) -> str:
    """One machine often has a whole IPv6 network of 64 bits."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host[:64]
    return str(address.ipv4_mapped or ipaddress.IPv6Address(int(address) >> 64 << 64))

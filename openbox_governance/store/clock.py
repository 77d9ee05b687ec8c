"""Time as the store keeps it: whole microseconds since 1970, in UTC."""

import time


def now() -> int:
    return time.time_ns() // 1000

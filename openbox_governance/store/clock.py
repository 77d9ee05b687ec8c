"""Time as the store keeps it: whole microseconds since 1970, in UTC."""

import time
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def as_datetime(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at)


def as_text(at: int) -> str:
    return as_datetime(at).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)

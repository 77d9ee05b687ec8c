"""Reading and writing timestamps and durations, and their parts in a time zone."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

from .values import UNUSABLE, Duration, EvaluationError, Timestamp, quotient

SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"ns": 1, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_UNITS |= dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 1000)
# A nanosecond is the finest unit, so it has no fractions.
_AMOUNT = re.compile(rf"(?=\.?[0-9])([0-9]*+)(?:\.([0-9]*+)(?!ns))?({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_AMOUNT.pattern})+)")
_LONGEST_DURATION = 200
_OFFSET = r"([01][0-9]|2[0-3]):([0-5][0-9])"
_RFC_3339 = re.compile(
    rf"(\d{{4}})-(\d\d)-(\d\d)[Tt ](\d\d):(\d\d):(\d\d)(?:\.(\d++))?(?:[Zz]|([-+]){_OFFSET})", re.ASCII
)
_FIXED_ZONE = re.compile(rf"([-+]?){_OFFSET}")

CLOCK: Mapping[str, Callable[[datetime], int]] = {
    "getFullYear": lambda time: time.year,
    "getMonth": lambda time: time.month - 1,
    "getDate": lambda time: time.day,
    "getDayOfMonth": lambda time: time.day - 1,
    "getDayOfWeek": lambda time: time.isoweekday() % 7,
    "getDayOfYear": lambda time: time.timetuple().tm_yday - 1,
    "getHours": lambda time: time.hour,
    "getMinutes": lambda time: time.minute,
    "getSeconds": lambda time: time.second,
    "getMilliseconds": lambda time: time.microsecond // 1000,
}
LENGTHS: Mapping[str, Callable[[Duration], int]] = {
    "getHours": lambda length: quotient(length.nanoseconds, _UNITS["h"]),
    "getMinutes": lambda length: quotient(length.nanoseconds, _UNITS["m"]),
    "getSeconds": lambda length: quotient(length.nanoseconds, SECOND),
    "getMilliseconds": lambda length: quotient(length.nanoseconds, 10**6) - 1000 * quotient(length.nanoseconds, SECOND),
}


def read_duration(text: str) -> Duration:
    """Read text such as "1h30m". All of it must be understood, or "6months" would be six minutes."""
    if len(text) > _LONGEST_DURATION or not _DURATION.fullmatch(text):
        raise EvaluationError(UNUSABLE)
    total = sum(
        int(whole + fraction) * _UNITS[unit] // 10 ** len(fraction) for whole, fraction, unit in _AMOUNT.findall(text)
    )
    return Duration(-total if text[0] == "-" else total)


def read_timestamp(text: str) -> Timestamp:
    if not (found := _RFC_3339.fullmatch(text)):
        raise EvaluationError(UNUSABLE)
    year, month, day, hour, minute, second = map(int, found.groups()[:6])
    fraction, sign, hours, minutes = found.groups("0")[6:]
    try:
        time = datetime(year, month, day, hour, minute, second, tzinfo=_fixed_zone(sign, hours, minutes))
    except ValueError:
        raise EvaluationError(UNUSABLE) from None
    return Timestamp((time - _EPOCH) // timedelta(seconds=1) * SECOND + int(fraction[:9].ljust(9, "0")))


def write_duration(length: Duration) -> str:
    seconds, rest = divmod(abs(length.nanoseconds), SECOND)
    return f"{'-' if length.nanoseconds < 0 else ''}{seconds}{_fraction(rest)}s"


def write_timestamp(moment: Timestamp) -> str:
    return f"{local_time(moment).isoformat()[:19]}{_fraction(moment.nanoseconds % SECOND)}Z"


def _fraction(nanoseconds: int) -> str:
    """No digits, or 3, 6 or 9 of them."""
    return re.sub(r"\.?(000)+$", "", f".{nanoseconds:09}") if nanoseconds else ""


def local_time(moment: Timestamp, zone_name: str | None = None) -> datetime:
    """What a clock shows at that moment, in UTC unless a zone is named."""
    time = _EPOCH + timedelta(microseconds=moment.nanoseconds // 1000)
    try:
        return time if zone_name is None else time.astimezone(read_zone(zone_name))
    except OverflowError:
        raise EvaluationError("a time is out of range") from None


def read_zone(name: str) -> tzinfo:
    """An offset such as "-08:00", or a name such as "Europe/Paris"."""
    if fixed := _FIXED_ZONE.fullmatch(name):
        return _fixed_zone(*fixed.groups())
    if name in _zone_names():
        return _named_zone(name)
    raise EvaluationError("a time zone is unknown")


def _fixed_zone(sign: str, hours: str, minutes: str) -> tzinfo:
    offset = timedelta(hours=int(hours), minutes=int(minutes))
    return timezone(-offset if sign == "-" else offset)


@cache
def _named_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


@cache
def _zone_names() -> frozenset[str]:
    """The names in `tzdata`. With this list, a name that a model made up never reaches the file system."""
    from importlib.resources import files

    return frozenset(files("tzdata").joinpath("zones").read_text(encoding="utf-8").split())

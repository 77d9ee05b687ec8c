"""The functions and methods that a condition can call, by the types of their operands."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from . import strings, times
from .values import (
    INT_LIMIT,
    OUT_OF_RANGE,
    TYPES,
    UNUSABLE,
    WRONG_TYPE,
    Duration,
    EvaluationError,
    Timestamp,
    Uint,
    checked_int,
    checked_uint,
)

Overloads = Mapping[tuple[type, ...], Callable[..., Any]]
"""What to call for each list of operand types. A method's first operand is the value before the dot."""

# Python's own `int` and `float` would also take spaces, underscores and the digits of other scripts.
_INTEGER = re.compile(r"([-+]?)(?=[0-9])0*+([0-9]{0,20})")
_DECIMAL = re.compile(r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)
_BOOLEANS = dict.fromkeys(("1", "t", "true", "TRUE", "True"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "false", "FALSE", "False"), False)


def _same(value: object) -> object:
    return value


def _read_integer(text: str) -> int:
    if not (found := _INTEGER.fullmatch(text)):
        raise EvaluationError(UNUSABLE)
    return int(f"{found[1]}0{found[2]}")


def _read_decimal(text: str) -> float:
    if not _DECIMAL.fullmatch(text):
        raise EvaluationError(UNUSABLE)
    return float(text)


def _read_boolean(text: str) -> bool:
    if text not in _BOOLEANS:
        raise EvaluationError(UNUSABLE)
    return _BOOLEANS[text]


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeError:
        raise EvaluationError(UNUSABLE) from None


def _truncate(number: float) -> int:
    if not -INT_LIMIT < number < INT_LIMIT:
        raise EvaluationError(OUT_OF_RANGE)
    return int(number)


def _truncate_unsigned(number: float) -> Uint:
    if not 0 <= number < 2 * INT_LIMIT:
        raise EvaluationError(OUT_OF_RANGE)
    return Uint(number)


def _write_decimal(number: float) -> str:
    """The fewest digits that read back as the same number, with an exponent from a million up."""
    if math.isnan(number):
        raise EvaluationError(WRONG_TYPE)
    if math.isinf(number) or abs(number) < 1e6:
        return repr(number).removesuffix(".0")
    if number.is_integer() and abs(number) < INT_LIMIT:
        # A model could slip past a rule about "1234567" by writing 1234567.0, which is "1.234567e+06" in CEL.
        raise EvaluationError("string() was given a large whole number as a decimal. Write string(int(value))")
    digits = repr(abs(number)).partition("e")[0].replace(".", "")
    return f"{number:.{len(digits) - 1}e}"


def _getter(name: str) -> Overloads:
    def of_time(moment: Timestamp, zone: str | None = None) -> int:
        return times.CLOCK[name](times.local_time(moment, zone))

    of_length: Overloads = {(Duration,): times.LENGTHS[name]} if name in times.LENGTHS else {}
    return {(Timestamp,): of_time, (Timestamp, str): of_time, **of_length}


_SIZE: Overloads = {(kind,): len for kind in (str, bytes, list, dict)}

FUNCTIONS: Mapping[str, Overloads] = {
    "size": _SIZE,
    "dyn": {(kind,): _same for kind in TYPES},
    "type": {(kind,): lambda value: TYPES[type(value)] for kind in TYPES},
    "bool": {(bool,): _same, (str,): _read_boolean},
    "bytes": {(bytes,): _same, (str,): str.encode},
    "double": {(float,): _same, (int,): float, (Uint,): float, (str,): _read_decimal},
    "int": {
        (int,): _same,
        (Uint,): lambda number: checked_int(int(number)),
        (float,): _truncate,
        (str,): lambda text: checked_int(_read_integer(text)),
        (Timestamp,): lambda moment: moment.nanoseconds // times.SECOND,
    },
    "uint": {
        (Uint,): _same,
        (int,): checked_uint,
        (float,): _truncate_unsigned,
        (str,): lambda text: checked_uint(_read_integer(text)),
    },
    "string": {
        (str,): _same,
        (bool,): lambda value: "true" if value else "false",
        (int,): str,
        (Uint,): str,
        (float,): _write_decimal,
        (bytes,): _decode,
        (Timestamp,): times.write_timestamp,
        (Duration,): times.write_duration,
    },
    "duration": {(Duration,): _same, (str,): times.read_duration},
    "timestamp": {
        (Timestamp,): _same,
        (str,): times.read_timestamp,
        (int,): lambda seconds: Timestamp(seconds * times.SECOND),
    },
    "strings.quote": {(str,): strings.quote},
}

METHODS: Mapping[str, Overloads] = {
    "size": _SIZE,
    "contains": {(str, str): str.__contains__},
    "startsWith": {(str, str): str.startswith},
    "endsWith": {(str, str): str.endswith},
    "charAt": {(str, int): strings.char_at},
    "indexOf": dict.fromkeys([(str, str), (str, str, int)], strings.index_of),
    "lastIndexOf": dict.fromkeys([(str, str), (str, str, int)], strings.last_index_of),
    "substring": dict.fromkeys([(str, int), (str, int, int)], strings.substring),
    "replace": dict.fromkeys([(str, str, str), (str, str, str, int)], strings.replace),
    "split": dict.fromkeys([(str, str), (str, str, int)], strings.split),
    "join": dict.fromkeys([(list,), (list, str)], strings.join),
    "lowerAscii": {(str,): strings.lower_ascii},
    "upperAscii": {(str,): strings.upper_ascii},
    "trim": {(str,): strings.trim},
    "reverse": {(str,): lambda text: text[::-1]},
    **{name: _getter(name) for name in times.CLOCK},
}

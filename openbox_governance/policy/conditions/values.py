"""The values that a condition computes with, and the ways in which computing can fail.

Null, booleans, integers, decimals, strings, bytes, lists and maps are Python's own. Code here tells them apart with
`type(value)`, because `isinstance` takes a boolean for an integer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

INT_LIMIT = 2**63

WRONG_TYPE = "a value has the wrong type"
OUT_OF_RANGE = "a number is out of range"
DIVISION_BY_ZERO = "it divides by zero"
UNUSABLE = "a value is malformed, so a function cannot use it"


class EvaluationError(Exception):
    """A part of a condition has no value. The message is recorded, so it never holds a value of the user's."""


class MissingField(EvaluationError):
    """A map lacks a key that the condition spells out. The message is that key."""


class UnreadableVariable(EvaluationError):
    """A variable is absent, or is not JSON data. The message names it."""


class Uint(int):
    """An unsigned integer, such as `7u`."""

    __slots__ = ()


NUMBERS = frozenset({int, float, Uint})


class BoolKey(Enum):
    """A boolean as the key of a map, where Python would take `True` for 1."""

    FALSE = False
    TRUE = True


@dataclass(frozen=True, slots=True)
class Type:
    """What `type(value)` gives."""

    name: str


@dataclass(frozen=True, slots=True, order=True)
class Duration:
    """A length of time, of up to about 292 years either way."""

    nanoseconds: int

    def __post_init__(self) -> None:
        if not -INT_LIMIT <= self.nanoseconds < INT_LIMIT:
            raise EvaluationError("a duration is out of range")


@dataclass(frozen=True, slots=True, order=True)
class Timestamp:
    """A moment in the years 1 to 9999, counted from the start of 1970 in UTC."""

    nanoseconds: int

    def __post_init__(self) -> None:
        if not -62_135_596_800 <= self.nanoseconds // 10**9 <= 253_402_300_799:
            raise EvaluationError("a time is out of range")


TYPES: Mapping[type, Type] = {
    type(None): Type("null_type"),
    bool: Type("bool"),
    int: Type("int"),
    Uint: Type("uint"),
    float: Type("double"),
    str: Type("string"),
    bytes: Type("bytes"),
    list: Type("list"),
    dict: Type("map"),
    Type: Type("type"),
    Duration: Type("google.protobuf.Duration"),
    Timestamp: Type("google.protobuf.Timestamp"),
}
_KINDS = (
    (type(None), "null"),
    (bool, "a boolean"),
    (int | float, "a number"),
    (str, "a string"),
    (list | tuple, "a list"),
    (Mapping, "a map"),
)


def kind_of(value: object) -> str:
    """The words for a value's type in a message."""
    if isinstance(value, float) and value != value:
        return "NaN"
    return next((name for kind, name in _KINDS if isinstance(value, kind)), "another kind of value")


def checked_int(number: int) -> int:
    if -INT_LIMIT <= number < INT_LIMIT:
        return number
    raise EvaluationError(OUT_OF_RANGE)


def checked_uint(number: int) -> Uint:
    if 0 <= number < 2 * INT_LIMIT:
        return Uint(number)
    raise EvaluationError(OUT_OF_RANGE)


def quotient(left: int, right: int) -> int:
    """Divide as CEL does, towards zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def as_key(value: object) -> object:
    """A value in the form that it has as the key of a map."""
    kind = type(value)
    if kind is str or kind is int or kind is Uint:
        return value
    if kind is bool:
        return BoolKey(value)
    raise EvaluationError(WRONG_TYPE)


def members(collection: object) -> list[Any]:
    """The items of a list, or the keys of a map."""
    if type(collection) is list:
        return collection
    if type(collection) is dict:
        return [key.value if type(key) is BoolKey else key for key in collection]
    raise EvaluationError(WRONG_TYPE)

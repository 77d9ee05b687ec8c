"""CEL's operators. They refuse what the standard ones would quietly answer, such as `7 == "7"`.

Unlike the standard ones, they also let whole numbers and decimals mix, since JSON does not tell them apart.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .values import (
    DIVISION_BY_ZERO,
    INT_LIMIT,
    NUMBERS,
    OUT_OF_RANGE,
    WRONG_TYPE,
    Duration,
    EvaluationError,
    MissingField,
    Timestamp,
    Uint,
    as_key,
    checked_int,
    checked_uint,
    members,
    quotient,
)

_ORDERED = frozenset({int, Uint, str, bytes, bool, Timestamp, Duration})
# The type of the result, by the types of the operands.
_TIME_SUMS = {(Timestamp, Duration): Timestamp, (Duration, Timestamp): Timestamp, (Duration, Duration): Duration}
_TIME_GAPS = {(Timestamp, Duration): Timestamp, (Timestamp, Timestamp): Duration, (Duration, Duration): Duration}


def equal(left: Any, right: Any) -> bool:
    kind = type(left)
    if kind is str and type(right) is str:
        return bool(left == right)
    if kind in NUMBERS and type(right) in NUMBERS:
        if kind is not float and type(right) is not float:
            return bool(left == right)
        if left != left or right != right:
            raise EvaluationError(WRONG_TYPE)
        same = float(left) == float(right)
        if same and (left != right or abs(left) >= INT_LIMIT):
            raise EvaluationError(OUT_OF_RANGE)  # Two different huge integers round to one decimal.
        return same
    if kind is not type(right) or left is None:
        raise EvaluationError(WRONG_TYPE)
    if kind is list:
        return len(left) == len(right) and _all_equal(zip(left, right, strict=True))
    if kind is dict:
        return left.keys() == right.keys() and _all_equal((left[key], right[key]) for key in left)
    return bool(left == right)


def _all_equal(pairs: Iterable[tuple[Any, Any]]) -> bool:
    # Every pair is compared, so that the answer does not depend on the order of a map's keys.
    answers = [(left is None and right is None) or equal(left, right) for left, right in pairs]
    return all(answers)


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def ordered(left: Any, right: Any) -> bool:
        kind, other = type(left), type(right)
        if kind is other and kind in _ORDERED:
            return compare(left, right)
        if kind not in NUMBERS or other not in NUMBERS or left != left or right != right:
            raise EvaluationError(WRONG_TYPE)
        return compare(float(left), float(right)) if float in (kind, other) else compare(left, right)

    return ordered


def _within(value: Any, collection: Any) -> bool:
    if type(value) is str and type(collection) in (list, dict):
        if value in collection:
            return True
        if set(map(type, collection)) <= {str}:
            return False
        raise EvaluationError(WRONG_TYPE)
    doubt = None
    for item in members(collection):
        try:
            if equal(value, item):
                return True
        except EvaluationError as error:
            doubt = str(error)
    if doubt:
        raise EvaluationError(doubt)
    return False


def within_or_null(value: object, items: list[object]) -> bool:
    """`value in [null, ...]`, where the author has said that null is expected."""
    return value is None or _within(value, [item for item in items if item is not None])


def has_null(_: None, items: object) -> bool:
    """`null in items`."""
    if type(items) is not list:
        raise EvaluationError(WRONG_TYPE)
    return None in items


def _calculate(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if type(left) not in NUMBERS or type(right) not in NUMBERS:
        raise EvaluationError(WRONG_TYPE)
    result = operation(left, right)
    if type(result) is float:
        return result
    return checked_uint(result) if type(left) is type(right) is Uint else checked_int(result)


def _add(left: Any, right: Any) -> Any:
    if type(left) is type(right) and type(left) in (str, bytes, list):
        return left + right
    if result := _TIME_SUMS.get((type(left), type(right))):
        return result(left.nanoseconds + right.nanoseconds)
    return _calculate(operator.add, left, right)


def _subtract(left: Any, right: Any) -> Any:
    if result := _TIME_GAPS.get((type(left), type(right))):
        return result(left.nanoseconds - right.nanoseconds)
    return _calculate(operator.sub, left, right)


def _divide(left: Any, right: Any) -> Any:
    if right == 0:
        raise EvaluationError(DIVISION_BY_ZERO)
    return left / right if float in (type(left), type(right)) else quotient(left, right)


def _remainder(left: Any, right: Any) -> Any:
    if float in (type(left), type(right)):
        raise EvaluationError(WRONG_TYPE)
    if left == -INT_LIMIT and right == -1:
        raise EvaluationError(OUT_OF_RANGE)
    return left - right * _divide(left, right)


def negate(value: object) -> object:
    if type(value) is float:
        return -value
    if type(value) is int:
        return checked_int(-value)
    raise EvaluationError(WRONG_TYPE)


def invert(value: object) -> bool:
    if type(value) is not bool:
        raise EvaluationError(WRONG_TYPE)
    return not value


def index(collection: Any, key: Any) -> Any:
    """`collection[key]`."""
    if type(key) is float and key.is_integer():
        key = int(key)
    if type(collection) is dict:
        try:
            return collection[as_key(key)]
        except KeyError:
            raise EvaluationError("a key is missing") from None
    if type(collection) is not list or type(key) not in (int, Uint):
        raise EvaluationError(WRONG_TYPE)
    if not 0 <= key < len(collection):
        raise EvaluationError("an index is past the end of its list")
    return collection[key]


def select(value: Any, field: str) -> Any:
    """`value.field`."""
    if not has(value, field):
        raise MissingField(field)
    return value[field]


def has(value: object, field: str) -> bool:
    if type(value) is not dict:
        raise EvaluationError(WRONG_TYPE)
    return field in value


def new_map(*parts: Any) -> dict[Any, Any]:
    """A map from keys and values that alternate."""
    made = dict(zip(map(as_key, parts[::2]), parts[1::2], strict=True))
    if 2 * len(made) != len(parts):
        raise EvaluationError("a map has the same key twice")
    return made


BINARY: Mapping[str, Callable[[Any, Any], Any]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": _within,
    "+": _add,
    "-": _subtract,
    "*": lambda left, right: _calculate(operator.mul, left, right),
    "/": lambda left, right: _calculate(_divide, left, right),
    "%": lambda left, right: _calculate(_remainder, left, right),
}

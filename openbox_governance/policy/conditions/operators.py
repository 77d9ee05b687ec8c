"""Operators that refuse what CEL's own would quietly answer, such as `7 == "7"`.

Unlike CEL's, they also let whole numbers and decimals mix, since JSON does not tell them apart.
"""

import operator
import string
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any

_NUMBERS = (int, float)
_TIMES = (datetime, timedelta)
_INT_LIMIT = 2**63
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


class OperandError(Exception):
    """Its text passes through the CEL library and its log, so it never holds a value."""


WRONG_TYPE = "a value has the wrong type"
OUT_OF_RANGE = "a number is out of range"
DIVISION_BY_ZERO = "it divides by zero"


def _equal(left: Any, right: Any) -> bool:
    kind = type(left)
    if kind is str and type(right) is str:
        return bool(left == right)
    if kind in _NUMBERS and type(right) in _NUMBERS:
        if left != left or right != right:
            raise OperandError(WRONG_TYPE)
        if left == right and kind is float and abs(left) >= _INT_LIMIT:
            raise OperandError(OUT_OF_RANGE)  # Two different huge integers round to one float.
        return bool(left == right)
    if kind is not type(right) or left is None:
        raise OperandError(WRONG_TYPE)
    if kind is list:
        return len(left) == len(right) and _all_equal(zip(left, right, strict=True))
    if kind is dict:
        return left.keys() == right.keys() and _all_equal((left[key], right[key]) for key in left)
    return bool(left == right)


def _all_equal(pairs: Iterable[tuple[Any, Any]]) -> bool:
    # Every pair is compared, so that the answer does not depend on the order of a map's keys.
    answers = [(left is None and right is None) or _equal(left, right) for left, right in pairs]
    return all(answers)


def _unequal(left: Any, right: Any) -> bool:
    return not _equal(left, right)


def _within(value: Any, items: Any) -> bool:
    if type(items) not in (list, dict):
        raise OperandError(WRONG_TYPE)
    doubt = None
    for item in items:
        try:
            if _equal(value, item):
                return True
        except OperandError as error:
            doubt = error
    if doubt:
        raise doubt
    return False


def _within_or_null(value: Any, items: list[Any]) -> bool:
    return value is None or _within(value, [item for item in items if item is not None])


def _calculate(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
        raise OperandError(WRONG_TYPE)
    result = operation(left, right)
    if type(result) is int and not -_INT_LIMIT <= result < _INT_LIMIT:
        raise OperandError(OUT_OF_RANGE)
    return result


def _add(left: Any, right: Any) -> Any:
    joins = type(left) is type(right) and type(left) in (str, bytes, list)
    if joins or (isinstance(left, _TIMES) and isinstance(right, _TIMES)):
        return left + right
    return _calculate(operator.add, left, right)


def _subtract(left: Any, right: Any) -> Any:
    times = type(left) in _TIMES and type(right) in _TIMES
    return left - right if times else _calculate(operator.sub, left, right)


def _multiply(left: Any, right: Any) -> Any:
    return _calculate(operator.mul, left, right)


def _divide(left: Any, right: Any) -> Any:
    return _calculate(_quotient, left, right)


def _quotient(left: float, right: float) -> float:
    if right == 0:
        raise OperandError(DIVISION_BY_ZERO)
    if type(left) is int and type(right) is int:
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return left / right


def _negate(value: Any) -> Any:
    return _multiply(value, -1)


def _recase(table: dict[int, int]) -> Callable[[Any], str]:
    def recase(text: Any) -> str:
        if not isinstance(text, str):
            raise OperandError(WRONG_TYPE)
        return text.translate(table)

    return recase


BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "==": _equal,
    "!=": _unequal,
    "in": _within,
    "in with null": _within_or_null,
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
}
IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in BINARY.values()},
    "_negate": _negate,
    "lowerAscii": _recase(_LOWER),
    "upperAscii": _recase(_UPPER),
}

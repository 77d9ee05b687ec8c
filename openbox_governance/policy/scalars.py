"""Numbers, durations and plain data, read from the text that the file holds."""

import re
from decimal import Decimal

from .document import Node
from .errors import quote

LARGEST = Decimal("1e24")
DURATION = r"(?:[0-9]{1,12}(?:\.[0-9]{1,6})? ?(?:ms|[smhdw]) ?){1,6}"

_NUMBER = re.compile(r"\+?(?:[0-9][0-9_]{0,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,3})?")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LONGEST = 36500 * _SECONDS["d"]
_WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,400})")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]*(?:[eE][-+][0-9]+)?")
_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    ".nan": float("nan"),
    ".inf": float("inf"),
    "-.inf": float("-inf"),
}


def number(node: Node, what: str, *, whole: bool = False) -> Decimal:
    text = node.text(what)
    value = Decimal(text.replace("_", "")) if _NUMBER.fullmatch(text) else None
    if value is None or value > LARGEST or (whole and value != int(value)):
        wanted = "a whole number from 0 to 1e24, such as 40" if whole else "a number from 0 to 1e24, such as 1500.5"
        raise node.place.error(f"{what} must be {wanted}, with no unit or comma, but it is {quote(text)}.")
    return value


def flag(node: Node, what: str) -> bool:
    text = node.text(what)
    if not isinstance(value := _WORDS.get(text), bool):
        raise node.place.error(f"{what} must be true or false, but it is {quote(text)}.")
    return value


def duration(node: Node, what: str) -> float:
    """In seconds."""
    text = node.text(what)
    # "1M" could be a minute or a month, so only that letter keeps its case.
    plain = re.sub("[SHDW]", lambda unit: unit[0].lower(), text)
    parts = re.findall(r"([0-9.]+) ?([a-z]+)", plain) if re.fullmatch(DURATION, plain) else ()
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in parts)
    if not 0 < seconds <= _LONGEST:
        raise node.place.error(
            f"{what} must be a duration above 0 and up to 100 years, such as 90s, 15m, 24h, 7d or 1h30m, "
            f"but it is {quote(text)}."
        )
    return seconds


def data(node: Node) -> object:
    """As JSON data. Only what is plainly a number or a boolean becomes one: `no` and `007` stay text."""
    value = node.value
    if isinstance(value, list):
        return [data(item) for item in value]
    if isinstance(value, dict):
        return {key: data(item) for key, (_, item) in value.items()}
    if value is None or not node.bare:
        return value
    if _WHOLE.fullmatch(value):
        return int(value)
    return float(value) if _FRACTION.fullmatch(value) else _WORDS.get(value, value)

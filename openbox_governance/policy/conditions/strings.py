"""CEL's string extensions. A position counts characters, not bytes."""

from typing import Any

from .values import WRONG_TYPE, EvaluationError

MAX_GROWTH = 10_000_000
"""The longest text that `replace` or `join` may make out of shorter ones."""

# Unicode's white space. Python's own `strip` takes four control characters too.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_QUOTED = {ord(char): f"\\{letter}" for char, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}


def char_at(text: str, position: int) -> str:
    _check_positions(text, position, position)
    return text[position : position + 1]


def index_of(text: str, part: str, start: int = 0) -> int:
    _check_positions(text, start, start)
    return text.find(part, start)


def last_index_of(text: str, part: str, start: int | None = None) -> int:
    if start is not None:
        _check_positions(text, start, start)
        text = text[: start + len(part)]
    # `rfind` can take quadratic time, and `find` cannot.
    from_end = text[::-1].find(part[::-1])
    return -1 if from_end < 0 else len(text) - from_end - len(part)


def substring(text: str, start: int, end: int | None = None) -> str:
    _check_positions(text, start, len(text) if end is None else end)
    return text[start:end]


def replace(text: str, old: str, new: str, most: int = -1) -> str:
    if len(new) > len(old):
        times = text.count(old) if most < 0 else min(most, text.count(old))
        _check_length(len(text) + times * (len(new) - len(old)), len(text))
    return text.replace(old, new, most)


def split(text: str, separator: str, most: int = -1) -> list[str]:
    if most == 0:
        return []
    if separator:
        return text.split(separator, most - 1 if most > 0 else -1)
    return [*text[: most - 1], text[most - 1 :]] if 0 < most < len(text) else list(text) or [""]


def join(texts: list[Any], separator: str = "") -> str:
    if not set(map(type, texts)) <= {str}:
        raise EvaluationError(WRONG_TYPE)
    _check_length(sum(map(len, texts)) + len(separator) * (len(texts) - 1), 0)
    return separator.join(texts)


def trim(text: str) -> str:
    return text.strip(_SPACE)


def lower_ascii(text: str) -> str:
    return text.encode().lower().decode()


def upper_ascii(text: str) -> str:
    return text.encode().upper().decode()


def quote(text: str) -> str:
    return f'"{text.translate(_QUOTED)}"'


def _check_positions(text: str, start: int, end: int) -> None:
    if not 0 <= start <= end <= len(text):
        raise EvaluationError("a position is outside its text")


def _check_length(length: int, before: int) -> None:
    if length > max(before, MAX_GROWTH):
        raise EvaluationError(f"it would make a text of over {MAX_GROWTH:,} characters")

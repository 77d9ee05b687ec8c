"""A statement without the values that are written in it."""

import re
from collections import Counter

from .tokens import SqlToken, has_too_many_readings, readings

# What drivers write for a value, beside strings, numbers and casts.
_VALUE_WORDS = {"NULL", "TRUE", "FALSE", "ARRAY", "HSTORE", "_BINARY", "X"}


def without_literals(statement: str, system: str | None, backslash_escapes: bool | None = None) -> str:
    """Each string, number and boolean becomes `?`, and comments go. What any reading takes for a value is one."""
    if has_too_many_readings(statement, system):
        return "?"
    found = (token for tokens in readings(statement, system, backslash_escapes) for token in tokens)
    parts, at = [], 0
    for kind, start, end in sorted((token for token in found if _hides(token, statement)), key=lambda t: t.start):
        if start >= at:
            parts += [statement[at:start], " " if kind == "comment" else "?"]
        at = max(at, end)
    return "".join([*parts, statement[at:]])


def names_in(statement: str, system: str, backslash_escapes: bool | None = None) -> Counter[str]:
    """Its keywords and names, counted, apart from those that spell a value."""
    return Counter(
        word
        for kind, start, end in readings(statement, system, backslash_escapes)[0]
        if kind in ("plain", "name") and re.search(r"\w", word := statement[start:end])
        if word.upper() not in _VALUE_WORDS and not statement.endswith("::", 0, start)
    )


def _hides(token: SqlToken, statement: str) -> bool:
    if token.kind == "plain":
        return statement[token.start : token.end].upper() in ("TRUE", "FALSE")
    return token.kind != "name"

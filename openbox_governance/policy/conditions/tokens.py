"""Split a condition into CEL's tokens, and read its literals."""

import math
import re
from dataclasses import dataclass

from ..errors import quote
from .values import EvaluationError, checked_int, checked_uint

_MAX_LENGTH = 50_000
_TOKEN = re.compile(
    r"""
      (?P<space>[ \t\r\n\f]+|//[^\n]*)
    | (?P<string>
          [bB]?[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"\n]*"|'[^'\n]*')
        | [bB]?(?:"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'))
    | (?P<number>0x[0-9a-fA-F]+[uU]?|(?:[0-9]*\.)?[0-9]+(?:[eE][+-]?[0-9]+|[uU])?)
    | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
    | (?P<quoted_name>`[A-Za-z0-9_./ -]+`)
    | (?P<sign>==|!=|<=|>=|&&|\|\||[-+*/%<>!?:.,()\[\]{}])
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_HABITS = {
    "\u00a0": "Replace this non-breaking space with a plain one.",
    "=": "Write == to compare.",
    "and": "Write && instead.",
    "&": "Write && instead.",
    "or": "Write || instead.",
    "|": "Write || instead.",
    "not": "Write !(...) instead.",
    '"': "Close the string.",
    "'": "Close the string.",
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "Use straight quotes."),
}


class InvalidCondition(Exception):
    """A mistake found at load. The message continues a sentence whose subject is the condition."""


@dataclass(frozen=True, slots=True)
class Token:
    kind: str
    text: str
    offset: int

    def unexpected(self) -> InvalidCondition:
        if self.kind == "end":
            return InvalidCondition('ends too early. If it holds " #", put single quotes around it.')
        hint = _HABITS.get(self.text.lower(), "Conditions are written in CEL.")
        return InvalidCondition(f"has an unexpected {quote(self.text)} at character {self.offset + 1}. {hint}")


def tokenize(source: str) -> list[Token]:
    if len(source) > _MAX_LENGTH:
        raise InvalidCondition(f"is over {_MAX_LENGTH:,} characters long. Split it into several rules.")
    tokens, offset = [], 0
    while offset < len(source):
        match = _TOKEN.match(source, offset)
        if match is None:
            raise Token("unknown", source[offset], offset).unexpected()
        if match.lastgroup != "space":
            tokens.append(Token(str(match.lastgroup), match.group(), offset))
        offset = match.end()
    return [*tokens, Token("end", "", offset)]


def read_number(text: str) -> int | float:
    """The value of a number's token, with its minus sign if it has one."""
    digits = text.rstrip("uU")
    try:
        if "x" not in text and not digits.lstrip("-").isdigit():
            if digits == text and math.isfinite(float(text)):
                return float(text)
            raise ValueError
        number = int(digits, 16 if "x" in text else 10)
        return checked_int(number) if digits == text else checked_uint(number)
    except (ValueError, EvaluationError):
        raise InvalidCondition(f"is not valid CEL: the number {quote(text)} is malformed or too large.") from None


def read_string(text: str) -> str | bytes:
    """The value of a string's token, which is bytes if it starts with "b"."""
    quoted = text.lstrip("bBrR")
    prefix = text[: -len(quoted)].lower()
    width = 3 if quoted[:3] in ('"""', "'''") else 1
    body = quoted[width:-width]
    # Plain text and escapes alternate.
    parts = [body] if "r" in prefix else _ESCAPE.split(body)
    try:
        data = b"".join(_unescape(part, "b" in prefix) if at % 2 else part.encode() for at, part in enumerate(parts))
    except ValueError:
        raise InvalidCondition(f"is not valid CEL: {quote(text)} is not valid Unicode.") from None
    return data if "b" in prefix else data.decode()


def _unescape(escape: str, in_bytes: bool) -> bytes:
    if escape in _ESCAPED:
        return _ESCAPED[escape].encode()
    if len(escape) == 1 or (in_bytes and escape[0] in "uU"):
        advice = 'Double the backslash, or put r before the string, as in r"\\d+".'
        raise InvalidCondition(f"is not valid CEL: a backslash cannot come before {quote(escape)}. {advice}")
    code = int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16)
    return bytes([code]) if in_bytes else chr(min(code, 0x110000)).encode()

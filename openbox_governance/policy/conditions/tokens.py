"""Split a condition into CEL's tokens."""

import re
from dataclasses import dataclass

from ..errors import quote

_MAX_LENGTH = 50_000
_TOKEN = re.compile(
    r"""
      (?P<space>[ \t\r\n\f]+|//[^\n]*)
    | (?P<string>
          [bB]?[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"\n]*"|'[^'\n]*')
        | [bB]?(?:"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'))
    | (?P<number>0x[0-9a-fA-F]+[uU]?|(?:[0-9]*\.)?[0-9]+(?:[eE][+-]?[0-9]+|[uU])?)
    | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
    | (?P<sign>==|!=|<=|>=|&&|\|\||[-+*/%<>!?:.,()\[\]{}])
    """,
    re.VERBOSE | re.DOTALL,
)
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

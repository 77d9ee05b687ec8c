"""SQL as words and punctuation, without its comments and with its quoted parts blanked.

Each database quotes differently, and reading one by another's rules would let a statement hide in a false string.
No pattern backtracks, and whatever is left open runs to the end, so the time is linear.
"""

import re
from collections.abc import Iterator

QUOTED = "'"

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_WORD = rf"[{_LETTER}][{_LETTER}0-9$]*+"
_NESTING = re.compile(r"/\*|\*/")


def _plain(quote: str) -> str:
    return rf"{quote}(?:[^{quote}]|{quote}{quote})*+{quote}?"


def _escaped(quote: str) -> str:
    return rf"{quote}(?:[^{quote}\\]|\\.|{quote}{quote})*+{quote}?"


def _reading(skip: str, *quoted: str, special: str = "(?!)") -> re.Pattern[str]:
    parts = rf"(?P<skip>[ \t\n\r\f\v]++|{skip})|{special}|(?P<quoted>{'|'.join(quoted)})"
    return re.compile(rf"{parts}|[0-9]++(?:\.[0-9]*+)?(?:[eE][0-9]++)?|{_WORD}|.", re.DOTALL)


def _postgresql(string: str) -> re.Pattern[str]:
    # A string that goes on after a line break keeps the escapes of its first part.
    gap = r"(?:[ \t\f\v]|--[^\n\r]*+)*+[\n\r](?:[ \t\n\r\f\v]|--[^\n\r]*+)*+"
    part = _escaped("'")
    special = rf"(?P<nested>/\*)|(?P<dollar>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$)"
    return _reading(r"--[^\n\r]*+", rf"[eE]{part}(?:{gap}{part})*+", string, _plain('"'), special=special)


_COMMENT_BODY = r"(?:[^*]|\*(?!/))*+(?:\*/)?"
_SQLITE_PARAMETER = rf"[$@:#][{_LETTER}0-9$](?:[{_LETTER}0-9$]|::)*+(?:\([^) \t\n\r\f\v]*+\)?)?"
_SQLITE = _reading(rf"\ufeff|--[^\n]*+|/\*{_COMMENT_BODY}", *map(_plain, "'\"`"), r"\[[^\]]*+\]?", _SQLITE_PARAMETER)
# What a backslash means hangs on standard_conforming_strings, which the text does not show.
_POSTGRESQL = (_postgresql(_plain("'")), _postgresql(_escaped("'")))
_MYSQL = _reading(rf"(?:#|--(?=\s))[^\n]*+|/\*M?![0-9]*+|\*/|/\*{_COMMENT_BODY}", *map(_escaped, "'\""), _plain("`"))


def readings(statement: str, system: str | None) -> list[Iterator[str]]:
    """The tokens, in upper case, under each way in which this database might read the text."""
    patterns: tuple[re.Pattern[str], ...] = (_SQLITE, *_POSTGRESQL, _MYSQL)
    if system in ("sqlite", "sqlite3"):
        patterns = (_SQLITE,)
    elif system in ("postgresql", "postgres"):
        patterns = _POSTGRESQL if "\\" in statement else _POSTGRESQL[:1]
    return [_tokens(statement, pattern) for pattern in patterns]


def _tokens(text: str, pattern: re.Pattern[str]) -> Iterator[str]:
    at = 0
    while match := pattern.match(text, at):
        at = match.end()
        if match.lastgroup is None:
            yield match[0].upper()
        elif match.lastgroup == "nested":
            at = _end_of_comment(text, at)
        elif match.lastgroup != "skip":
            if match.lastgroup == "dollar":
                end = text.find(match[0], at)
                at = len(text) if end < 0 else end + len(match[0])
            yield QUOTED


def _end_of_comment(text: str, at: int) -> int:
    depth = 1
    for mark in _NESTING.finditer(text, at):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(text)

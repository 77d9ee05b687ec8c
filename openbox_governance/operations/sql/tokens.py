"""SQL as tokens, in each way that a database might read it, and a statement without its literal values.

Each database quotes differently, and reading one by another's rules would let a statement hide in a false string.
No pattern backtracks, and whatever is left open runs to the end, so the time is linear.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_WORD = rf"[{_LETTER}][{_LETTER}0-9$]*+"
_NUMBER = r"0[xX][0-9a-fA-F]++|[0-9][0-9_]*+(?:\.[0-9_]*+)?(?:[eE][0-9]++)?"
_NESTING = re.compile(r"/\*|\*/")
_COMMENT = r"/\*(?:[^*]|\*(?!/))*+(?:\*/)?"


class SqlToken(NamedTuple):
    """`kind` is comment, string, number, name (a quoted name or a parameter) or plain (a word or a sign)."""

    kind: str
    start: int
    end: int


def _plain(quote: str) -> str:
    return rf"{quote}(?:[^{quote}]|{quote}{quote})*+{quote}?"


def _escaped(quote: str) -> str:
    return rf"{quote}(?:[^{quote}\\]|\\.|{quote}{quote})*+{quote}?"


def _grammar(*, comment: str, name: str, string: str, special: str = "(?!)") -> str:
    parts = rf"(?P<space>[ \t\n\r\f\v]++)|{special}|(?P<comment>{comment})|(?P<name>{name})|(?P<string>{string})"
    return rf"{parts}|(?P<number>{_NUMBER})|(?P<plain>{_WORD}|.)"


@functools.cache
def _compiled(grammar: str) -> re.Pattern[str]:
    """It is slow, so a process that reads no SQL is spared it."""
    return re.compile(grammar, re.DOTALL)


def _postgresql(string: str) -> str:
    # A string that goes on after a line break keeps the escapes of its first part.
    gap = r"(?:[ \t\f\v]|--[^\n\r]*+)*+[\n\r](?:[ \t\n\r\f\v]|--[^\n\r]*+)*+"
    part = _escaped("'")
    return _grammar(
        comment=r"--[^\n\r]*+",
        name=_plain('"') + r"|\$[0-9]++",
        string=rf"[eE]{part}(?:{gap}{part})*+|{string}",
        special=rf"(?P<nested>/\*)|(?P<dollar>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$)",
    )


def _mysql(single: str, double: str) -> str:
    return _grammar(
        comment=rf"(?:#|--(?![^\x00-\x20\x7f]))[^\n]*+|{_COMMENT}",
        name=_plain("`") + r"|\\N",
        string=f"{single}|{double}",
        special=rf"(?P<opens>{_EXECUTABLE.pattern})|(?P<closes>\*/)|(?P<variable>@[{_LETTER}0-9$.]*+)",
    )


_SQLITE_PARAMETER = rf"\?[0-9]*+|[$@:#][{_LETTER}0-9$](?:[{_LETTER}0-9$]|::)*+(?:\([^) \t\n\r\f\v]*+\)?)?"
# SQLite takes text in double quotes for a string when it names no column. Beside a dot it is surely a name.
_SQLITE_NAME = r"(?<=\.){0}|{0}(?=\.)".format(_plain('"'))
_SQLITE = _grammar(
    comment=rf"\ufeff|--[^\n]*+|{_COMMENT}",
    name="|".join((_SQLITE_NAME, _plain("`"), r"\[[^\]]*+\]?", _SQLITE_PARAMETER)),
    string="|".join(map(_plain, "'\"")),
)
# What a backslash means depends on standard_conforming_strings, which the text does not show.
_POSTGRESQL = (_postgresql(_plain("'")), _postgresql(_escaped("'")))

# MySQL runs the text in `/*! … */`. With a version number or an M, some servers run it and others skip it.
_EXECUTABLE = re.compile(r"/\*M?!(?:[0-9]{5,6})?")
_ALWAYS_RUN = "/*!"
_SKIPPED = re.compile(rf"(?:{_COMMENT}|[^*]|\*(?!/))*+(?:\*/)?")
_MOST_VERSIONS = 4
# By default, under ANSI_QUOTES, and under NO_BACKSLASH_ESCAPES.
_MYSQL = (_mysql(_escaped("'"), _escaped('"')), _mysql(_escaped("'"), _plain('"')), _mysql(_plain("'"), _plain('"')))


def readings(statement: str, system: str | None, backslash_escapes: bool | None = None) -> list[Iterator[SqlToken]]:
    """The tokens under each way in which this database might read the text.

    Pass `backslash_escapes` when the connection says whether a backslash escapes a quote.
    """
    ways = None if "\\" in statement else 1
    if system in ("sqlite", "sqlite3"):
        return [_tokens(statement, _SQLITE)]
    if system in ("postgresql", "postgres"):
        grammars = {None: _POSTGRESQL, True: _POSTGRESQL[1:], False: _POSTGRESQL[:1]}[backslash_escapes]
        return [_tokens(statement, grammar) for grammar in grammars[:ways]]
    versions = _versions(statement)[:_MOST_VERSIONS]
    choices = [skipped for size in range(len(versions) + 1) for skipped in itertools.combinations(versions, size)]
    grammars = {None: _MYSQL, True: _MYSQL[:2], False: _MYSQL[2:]}[backslash_escapes][:ways]
    mysql = [_tokens(statement, grammar, skipped) for grammar in grammars for skipped in choices]
    if system in ("mysql", "mariadb"):
        return mysql
    return [*readings(statement, "sqlite"), *readings(statement, "postgresql"), *mysql]


def has_too_many_readings(statement: str, system: str | None) -> bool:
    """Whether `readings` leaves some out. Each MySQL version that a comment names doubles their number."""
    return system not in ("sqlite", "sqlite3", "postgresql", "postgres") and len(_versions(statement)) > _MOST_VERSIONS


def _versions(statement: str) -> list[str]:
    return [mark for mark in dict.fromkeys(_EXECUTABLE.findall(statement)) if mark != _ALWAYS_RUN]


def _tokens(text: str, grammar: str, skipped: tuple[str, ...] = ()) -> Iterator[SqlToken]:
    at, in_executable, pattern = 0, False, _compiled(grammar)
    while match := pattern.match(text, at):
        kind, start, at = str(match.lastgroup), at, match.end()
        if kind == "nested":
            kind, at = "comment", _end_of_comment(text, at)
        elif kind == "dollar":
            end = text.find(match[0], at)
            kind, at = "string", len(text) if end < 0 else end + len(match[0])
        elif kind == "opens" and match[0] in skipped and (rest := _SKIPPED.match(text, at)):
            kind, at = "comment", rest.end()
        elif kind == "opens" or (kind == "closes" and in_executable):
            kind, in_executable = "space", kind == "opens"
        elif kind == "closes":
            kind, at = "plain", start + 1  # the slash may begin a comment, as in `2*/* two */3`
        elif kind == "variable":
            kind = "plain"
        if kind != "space":
            yield SqlToken(kind, start, at)


def _end_of_comment(text: str, at: int) -> int:
    depth = 1
    for mark in _NESTING.finditer(text, at):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(text)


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

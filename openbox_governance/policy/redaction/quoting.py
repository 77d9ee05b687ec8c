"""The quoted strings of a text, such as JSON or code, so that a mask can leave its syntax whole."""

import re
from collections.abc import Iterator, Sequence

# What an escaped line break is read as, by how many strings deep it is written: `\n`, `\\n`, `\\\\n`.
# These are ASCII's separators, which count as white space.
ESCAPED_BREAKS = "\x1c\x1d\x1e"
# What an escape such as `\n` is read as outside any string, where it may as well be part of a password.
DOUBTFUL_BREAK = "\x1f"
BREAKS = "\n\r" + ESCAPED_BREAKS

_MARK = re.compile(f"[\"'{BREAKS}]")
_MARK_OR_BRACKET = re.compile(f"[\"'{BREAKS}\\[\\]{{}}()]")
# The end of a string that began on an earlier line, or a sign for inches
_STRAY = re.compile(r"""(?<=[^\s(\[{,:=+%"'\\bfruBFRU]).[\s,)\]}]""")
# Strings that open and close with nothing to follow in them, as most of JSON's do
_PLAIN_STRINGS = re.compile(rf"""(?:(?<=[\s\[{{,:])"[^"\\{BREAKS}]*+"[^"'{BREAKS}]*+)++""")
_DEEPEST = 6
# Among open brackets, a parenthesis of prose
_ASIDE = -1
_STRING_PREFIX = re.compile(r"(?<!\w)[bfru]{1,2}\Z", re.IGNORECASE)
_SPACE = r"(?:\s|\\{1,8}[nrt]){0,200}+"
# What stands before a number, read backwards
_NUMBER_START = re.compile(
    r"""[0-9.eE+-]{0,40}+(?=
        (?P<statement> \ =[=!]?\ [\w\])] | \ nruter\b )
      | (?:\s|[nrt]\\{1,8}+){0,200}+ (?: (?P<argument> \(\w | =\w++\s*+[,(] ) | [\[,] | :\s?["'] )
    )""",
    re.VERBOSE,
)
_AFTER_NUMBER = rf"(?:{_SPACE}[,)\]}}]|[ \t]{{0,200}}+(?:[;#\r\n]|:\s|//|\Z))"
_MEMBER_END = re.compile(rf"{_SPACE}[,\]}}]")
_NUMBER_END = re.compile(rf"[0-9.eE+-]{{0,40}}+{_AFTER_NUMBER}")
_NUMBER = re.compile(rf"-?[0-9]++(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?(?={_AFTER_NUMBER})")


def quote_at(text: str, at: int) -> str:
    """The quote at this offset, with the backslashes that escape it and without those that are escaped themselves."""
    start = at
    while start and text[start - 1] == "\\":
        start -= 1
    run = at - start
    return "\\" * min(((run + 1) & ~run) - 1, 2**_DEEPEST - 1) + text[at]


class Quotes:
    """Reads a text once, from left to right, and says which strings are open. No string outlasts its line."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._read = 0
        self._open: list[str] = []

    def open_at(self, offset: int) -> list[str]:
        """The quotes that are open at an offset, outermost first. Offsets must not decrease."""
        if offset > self._read:
            line = max(self._text.rfind("\n", self._read, offset), self._read)
            while mark := _MARK.search(self._text, line, offset):
                plain = None if self._open else _PLAIN_STRINGS.match(self._text, mark.start(), offset)
                line = (plain or mark).end()
                if not plain:
                    _follow(self._open, self._text, mark.start())
            self._read = offset
        return self._open

    def break_line(self, depth: int) -> None:
        """An escaped line break ends the strings that began inside the one that it is written in."""
        del self._open[depth:]


def _follow(opened: list[str], text: str, at: int) -> None:
    char = text[at]
    if char in BREAKS:
        del opened[ESCAPED_BREAKS.find(char) + 1 :]
        return
    quote = quote_at(text, at) if text[at - 1] == "\\" else char
    in_word = char == "'" and at > 0 and text[at - 1].isalnum()
    if quote in opened:
        if not (in_word and text[at + 1 : at + 2].isalnum()):
            del opened[opened.index(quote) :]
    elif (not in_word or _STRING_PREFIX.search(text, max(at - 2, 0), at)) and not _STRAY.match(text, at):
        opened.append(quote)


def string_end(text: str, start: int, quote: str, outer: Sequence[str]) -> int:
    """Where the contents of a string end: at its own quote, or with the line or an `outer` string if it is cut off."""
    doubled = -1
    for mark in _MARK.finditer(text, start):
        at = mark.start()
        if mark[0] in BREAKS:
            if ESCAPED_BREAKS.find(mark[0]) < len(outer):
                return at
        elif at != doubled:
            found = quote_at(text, at)
            if found == quote == "'" and text.startswith("''", at) and not text.startswith("'''", at):
                doubled = at + 1  # how YAML and SQL escape it
            elif found == quote or (found in outer and (found[-1] == '"' or not text[at + 1 : at + 2].isalnum())):
                return max(at + 1 - len(found), start)
    return len(text)


def bare_numbers(text: str, spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int, str]]:
    """The numbers of JSON or code that hold any of these ordered spans, each with the quote that makes it a string."""
    opened: list[str] = []
    # How many strings were open at each bracket that is not closed yet.
    brackets: list[int] = []
    read = end = 0
    for offset, limit in spans:
        if not _NUMBER_END.match(text, limit):
            continue
        lead = _NUMBER_START.match(text[max(offset - 250, 0) : offset][::-1])
        number = _NUMBER.match(text, offset - lead.end()) if lead and offset >= end else None
        if lead is None or number is None or number.end() < limit:
            continue
        for mark in _MARK_OR_BRACKET.finditer(text, read, offset):
            _follow_brackets(brackets, opened, text, mark.start())
        read, end = offset, number.end()
        is_member = bool(brackets) and brackets[-1] == len(opened)
        # Code inside a string could be anything's, and not every format escapes a quote with a backslash.
        if opened and (lead.lastgroup or not _MEMBER_END.match(text, end)):
            continue
        if is_member or lead["statement"]:
            yield number.start(), end, "\\" * (2 ** sum(quote[-1] == '"' for quote in opened) - 1) + '"'


def _follow_brackets(brackets: list[int], opened: list[str], text: str, at: int) -> None:
    """Of parentheses, only those of a call outside any string count."""
    char = text[at]
    if char in "()" and opened:
        return
    if char in "[{(":
        is_code = char != "(" or brackets[-1:] == [0] or text[at - 1 : at].isalnum()
        brackets.append(len(opened) if is_code else _ASIDE)
    elif char not in "]})":
        _follow(opened, text, at)
        while brackets and brackets[-1] > len(opened):
            brackets.pop()
    elif brackets and brackets[-1] in (len(opened), _ASIDE if char == ")" else None):
        brackets.pop()

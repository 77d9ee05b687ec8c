"""The forms in which a text is scanned: without its escapes, with look-alikes as ASCII, and percent-decoded."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

from .hints import Hints
from .quoting import DOUBTFUL_BREAK, ESCAPED_BREAKS, Quotes

Span = tuple[int, int]
Finder = Callable[[str], Iterable[Span]]

_BYTE = "%(?:25){0,2}"
_MORE = f"(?:{_BYTE}[89abAB][0-9a-fA-F])"
# One percent-encoded character, perhaps encoded again by a redirect.
_PERCENT = re.compile(f"{_BYTE}(?i:[0-7][0-9a-f]|[cd][0-9a-f]{_MORE}|e[0-9a-f]{_MORE}{{2}})")
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_INVISIBLES = re.compile(f"[{_INVISIBLE}]+")
_QUOTE = re.compile(r"""["'](?:(?<=")|(?<![a-zA-Z]')|(?![a-zA-Z]))""")
_ESCAPED_QUOTE = re.compile(r"""\\(?<!\\\\)\\*+["']""")
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+([nrtbf/]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Not ASCII, and not one of the common letters that look like none of it
_MAY_FOLD = re.compile("[^\0-\x7f\u0400-\u04ff\u3041-\u309a\u4e00-\u9fff\uac00-\ud7a3]")
_ESCAPED_CHARACTER = re.compile(r"\\[ux/]")


class _Rewriting:
    """A text with some parts replaced, which can map its offsets back."""

    def __init__(self, text: str, changes: Iterable[tuple[int, int, str]]) -> None:
        # From offset `_starts[i]` of the new text on, the original is `_shifts[i]` characters ahead.
        self._starts, self._shifts = [0], [0]
        parts: list[str] = []
        done = shift = 0
        for start, end, new in changes:
            parts += (text[done:start], new)
            done, shift = end, shift + end - start - len(new)
            self._starts.append(end - shift)
            self._shifts.append(shift)
        self.text = "".join(parts) + text[done:]

    def original(self, spans: Iterable[Span]) -> list[Span]:
        starts, shifts = self._starts, self._shifts
        return [(a + shifts[bisect_right(starts, a) - 1], b + shifts[bisect_right(starts, b) - 1]) for a, b in spans]


class Spellings:
    """Runs a finder over each form of a text, and gives its spans in the text as written."""

    def __init__(self, text: str, hints: Hints) -> None:
        self._written = text = text if text.isascii() else _SURROGATE.sub("\ufffd", text)
        self._escapes = list(_escapes(text)) if "\\" in text else []
        self._unescaped = _Rewriting(text, self._escapes) if self._escapes else None
        self._plain = text = self._unescaped.text if self._unescaped else text
        self._visible = _visible(text)
        self._text = _folded(self._visible.text if self._visible else text)
        self._decoded = _percent_decoded(self._text) if _PERCENT.search(self._text) else None
        # The text is read with its percent signs too: the "%41" of "5%4111…" is no escape.
        self._hinted = hints.present(self._text)
        self._hinted_decoded = hints.present(self._decoded.text) if self._decoded else ()

    def spans(self, index: int, find: Finder, literal: bool) -> list[Span]:
        """`index` is the finder's hint. `literal` is for a user's pattern, which may ask for an escape as written."""
        found = list(find(self._text)) if index in self._hinted else []
        if self._decoded and index in self._hinted_decoded:
            spans = self._decoded.original(find(self._decoded.text))
            found += (span for span in spans if not _QUOTE.search(self._text, *span))
        if self._visible:
            found = [(a, a + len(self._plain[a:b].rstrip(_INVISIBLE))) for a, b in self._visible.original(found)]
        if self._unescaped:
            found = self._unescaped.original(found)
        if literal and self._text is not self._written:
            found += (span for span in find(self._written) if not any(map(self._is_in_escape, span)))
        return found

    def _is_in_escape(self, offset: int) -> bool:
        if not self._escapes:
            return False
        start, end, read_as = self._escapes[bisect_right(self._escapes, (offset,)) - 1]
        return start < offset < end and read_as != DOUBTFUL_BREAK


def is_undisguised(text: str) -> bool:
    """Whether its other forms differ from it only in white space."""
    return text.isascii() and "%" not in text and not ("\\" in text and _ESCAPED_CHARACTER.search(text))


def lowered(text: str) -> str:
    """The text in lower case, with every character at its offset."""
    return text.replace("\u0130", "i").lower()


def _escapes(text: str) -> Iterator[tuple[int, int, str]]:
    """The backslash escapes of JSON and code, at any depth of strings within strings. Quotes keep theirs."""
    quotes = Quotes(text)
    for match in _ESCAPE.finditer(text):
        code, run = match[1], match.start(1) - match.start()
        own = run & -run
        depth, open_strings = own.bit_length(), len(quotes.open_at(match.start()))
        if depth > max(open_strings, 1) or (code in "bf" and not open_strings):
            continue
        char = chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "r": "\n", "/": "/"}.get(code, "\t")
        if char in "\n\r\t" and not open_strings:
            char = DOUBTFUL_BREAK
        elif char in "\n\r":
            quotes.break_line(depth)
            char = ESCAPED_BREAKS[min(depth, len(ESCAPED_BREAKS)) - 1]
        elif char in '"\\':
            char = "\\" * (2 * own - 1) + char
        elif "\ud800" <= char <= "\udfff":
            char = "\ufffd"
        yield match.start(1) - own, match.end(), char


def _visible(text: str) -> _Rewriting | None:
    """Without the characters that take no room on a screen, if it has any."""
    if text.isascii() or not any(char in text for char in _INVISIBLE):
        return None
    return _Rewriting(text, ((*match.span(), "") for match in _INVISIBLES.finditer(text)))


def _percent_decoded(text: str) -> _Rewriting:
    # An encoded value ends at a real quote, and a decoded quote must not pair up with one.
    text = _QUOTE.sub("\n", _ESCAPED_QUOTE.sub(lambda match: "\n" * len(match[0]), text))
    known = {written: unquote(unquote(unquote(written))) for written in set(_PERCENT.findall(text))}
    known = {written: "" if char in _INVISIBLE else _folded(char) for written, char in known.items()}
    return _Rewriting(text, ((*match.span(), known[match[0]]) for match in _PERCENT.finditer(text)))


def _folded(text: str) -> str:
    """Digits, spaces, dashes and full-width forms as ASCII, one character for one."""
    if text.isascii():
        return text
    table = {char: plain for char in set(_MAY_FOLD.findall(text)) if (plain := _ascii(char))}
    if len(table) > 20:
        return text.translate(str.maketrans(table))
    for char, plain in table.items():  # many times quicker than `translate`
        text = text.replace(char, plain)
    return text


def _ascii(char: str) -> str | None:
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.digit(char))
    if category == "Pd" or char == "\u2212":
        return "-"
    plain = unicodedata.normalize("NFKC", char)
    # A look-alike of a quote opens no string.
    return plain if len(plain) == 1 and plain.isascii() and plain not in "\"'\\" else None

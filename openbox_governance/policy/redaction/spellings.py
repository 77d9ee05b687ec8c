"""The forms in which a text is scanned: as written, with look-alike characters as ASCII, and percent-decoded."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from urllib.parse import unquote

_BYTE = "%(?:25){0,2}"
_MORE = f"(?:{_BYTE}[89ab][0-9a-f])"
# One percent-encoded character, perhaps encoded again by a redirect, or one that takes no room on a screen.
_DISGUISED = re.compile(
    f"{_BYTE}(?:[0-7][0-9a-f]|[cd][0-9a-f]{_MORE}|e[0-9a-f]{_MORE}{{2}})|[\u00ad\u200b-\u200f\u2060\ufeff]",
    re.IGNORECASE,
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def spellings(text: str) -> Iterator[tuple[str, Callable[[int], int]]]:
    """Each form of the text, with a function that maps its offsets back to those of the original."""
    if text.isascii():
        yield text, int
        if "%" not in text:
            return
    else:
        text = _SURROGATE.sub("\ufffd", text)
        yield text, int
        if (plain := _folded(text)) != text:
            yield plain, int
    # The text as written is read too: the "%41" of "5%4111…" is no escape.
    if _DISGUISED.search(text):
        yield _decoded(text)


def _folded(text: str) -> str:
    """Digits, spaces, dashes and full-width forms as ASCII, one character for one."""
    table = {ord(char): plain for char in set(text) if not char.isascii() and (plain := _ascii(char))}
    return text.translate(table) if table else text


def _ascii(char: str) -> str | None:
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.digit(char))
    if category == "Pd" or char == "\u2212":
        return "-"
    plain = unicodedata.normalize("NFKC", char)
    return plain if len(plain) == 1 and plain.isascii() else None


def _decoded(text: str) -> tuple[str, Callable[[int], int]]:
    # From offset `starts[i]` of the decoded text on, the original is `shifts[i]` characters ahead.
    starts, shifts = [0], [0]
    known: dict[str, str] = {}

    def decode(match: re.Match[str]) -> str:
        written = match[0]
        if written not in known:
            known[written] = unquote(unquote(unquote(written))) if written[0] == "%" else ""
        shifts.append(shifts[-1] + len(written) - len(known[written]))
        starts.append(match.end() - shifts[-1])
        return known[written]

    decoded = _DISGUISED.sub(decode, text)
    return _folded(decoded), lambda offset: offset + shifts[bisect_right(starts, offset) - 1]

"""The parts of a reply that a reader's program may send to another host, as when it loads an image.

Renderers differ, so each pattern is read on its own, and whatever any of them might take for a URL counts.
"""

import re
from collections.abc import Iterator

from .placeholders import NUMBERED

# Stands for each character of a placeholder, whose brackets would otherwise read as markup.
_HELD = "\ue000"
_FLAGS = re.ASCII | re.IGNORECASE
_ANYWHERE = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        # From where a URL shows itself to the next space.
        r"(?://|\\\\|www\.|\b(?:https?|ftp|wss?|mailto|tel|sms|data|javascript):|[\w-]\.[a-z]{2,24}[/?#:])\S*",
        r"\b[a-z][a-z0-9+.-]{1,30}:(?:[/\\]|\w{0,30}\?)\S*",
        # A value in a host's name.
        rf"(?<![\w.{_HELD}-])(?=[\w.-]*+{_HELD}[\w.{_HELD}-]*?\.(?-i:[a-z]){{2}})[\w.{_HELD}-]+",
        # Markdown: a link's or an image's target, a reference's definition, and an autolink.
        r"\]\(\s*\S*",
        r"\]\(\s*[^)\n]*",
        r"\](?:\(\s*<|:\s*)[^\n]*",
        r"<[a-z][a-z0-9+.-]{1,30}:[^>]*",
        # CSS and HTML.
        r"url\((?:\s*\"[^\"]*|\s*'[^']*|[^)]*)",
        r"\b(?:src|srcset|href|action|poster|background|data)\s*=\s*\S*",
        r"<(?:style|script)\b(?s:.*)",
    )
]
_TAG = re.compile(r"<[a-z]", _FLAGS)
_ATTRIBUTES = [re.compile(pattern) for pattern in (r'=\s*(?=("[^"]*))', r"=\s*(?=('[^']*))", r"=\s*([^\s>]*)")]


def in_links(text: str) -> set[int]:
    """The offsets of the numbered placeholders that are inside a URL."""
    covered = bytearray(len(text))
    for start, end in _links(NUMBERED.sub(lambda match: _HELD * len(match[0]), text)):
        covered[start:end] = b"\1" * (end - start)
    return {match.start() for match in NUMBERED.finditer(text) if covered[match.start()]}


def _links(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _ANYWHERE:
        yield from (match.span() for match in pattern.finditer(text))
    if tag := _TAG.search(text):
        for pattern in _ATTRIBUTES:
            yield from (match.span(1) for match in pattern.finditer(text, tag.start()))

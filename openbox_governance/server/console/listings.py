"""A text, or the difference between two, as numbered lines in pages of a bounded size."""

import difflib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .paging import start_of

_CONTEXT_LINES = 3
# Matching is quadratic or worse. Past this many lines, what lies between the first and the last change is replaced.
_MOST_COMPARED = 2000
# A page's bounds. A longer line is cut into pieces.
_LINES, _CHARACTERS, _LONGEST_LINE = 1000, 30_000, 2000


class Line(NamedTuple):
    """`change` is "added", "removed", "gap" for lines that are left out, or empty."""

    number: int | None
    text: str
    change: str = ""


def lines_of(text: str) -> Iterator[Line]:
    return (Line(number, line) for number, line in enumerate(_split(text), 1))


def changes_between(old_text: str, new_text: str) -> Iterator[Line]:
    """The lines that differ, with a few around them. A removed line has its old number."""
    old, new = _split(old_text), _split(new_text)
    if old == new:
        return
    start = max(_shared(old, new) - _CONTEXT_LINES, 0)
    end = max(_shared(old[start:][::-1], new[start:][::-1]) - _CONTEXT_LINES, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    groups: Iterable[Iterable[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
    for number, group in enumerate(groups):
        if number:
            yield Line(None, "", "gap")
        for step, old_first, old_end, new_first, new_end in group:
            if step != "equal":
                yield from (Line(start + at + 1, old[at], "removed") for at in range(old_first, old_end))
            change = "" if step == "equal" else "added"
            yield from (Line(start + at + 1, new[at], change) for at in range(new_first, new_end))


def page_of_lines(lines: Iterable[Line], after: str | None) -> tuple[list[Line], str | None]:
    """One page, and the `after` of the next if there is one."""
    pieces = (
        Line(None if at else line.number, line.text[at : at + _LONGEST_LINE], line.change)
        for line in lines
        for at in range(0, len(line.text) or 1, _LONGEST_LINE)
    )
    page: list[Line] = []
    start, size = start_of(after), 0
    for piece in itertools.islice(pieces, start, None):
        if len(page) == _LINES or (size := size + len(piece.text)) > _CHARACTERS:
            return page, str(start + len(page))
        page.append(piece)
    return page, None


def _split(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def _shared(one: list[str], other: list[str]) -> int:
    """How many lines they begin with in common."""
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))

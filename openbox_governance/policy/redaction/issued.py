"""The values that have a placeholder of their own, and finding them again in any text."""

import contextlib
import html
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

from .placeholders import label_of

# Past this many in one run or session, a value gets its kind's plain placeholder, which is never restored.
MAX_VALUES = 10_000
# A shorter value could not be told from ordinary text when it comes back, so it gets the plain placeholder too.
_SHORTEST = 3
# A value shorter than this is found only as a word, and so is restored only as one.
_DISTINCT = 8
_IN_WORD = re.compile("[A-Za-z0-9]").match
_ESCAPE = re.compile(r"(?:\\[a-z]|\\u[0-9a-f]{4}|%[0-9a-f]{2})\Z").search
_IS_SIMPLE = re.compile(r"[\w.@-]*", re.ASCII).fullmatch


class Issued:
    """The placeholders of one run or session. One whose value is None is taken, and stands for nothing."""

    def __init__(self, values: Mapping[str, str | None]) -> None:
        self.values = dict(values)
        self._placeholders = {value: name for name, value in values.items() if value is not None}
        self._last: dict[str, int] = {}
        # Each spelling in lower case with its placeholder, and the lengths of the spellings that start alike.
        self._spellings: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        for value, name in self._placeholders.items():
            self._index(value, name)

    def placeholder_of(self, value: str, *, in_any_spelling: bool = False) -> str | None:
        exact = self._placeholders.get(value)
        return exact or (self._spellings.get(_lower(value)) if in_any_spelling else None)

    def issue(self, label: str, value: str) -> str | None:
        """A new placeholder, or None if the value cannot have one."""
        if len(value) < _SHORTEST or len(self._placeholders) >= MAX_VALUES:
            return None
        # Otherwise a model could have a value echoed inside one of another kind, which is restored somewhere else.
        if any(label_of(name) != label for _, _, name in self.find(value)):
            return None
        number = self._last.get(label, 0) + 1
        while (name := f"<{label}_{number}>") in self.values:
            number += 1
        self._last[label], self.values[name], self._placeholders[value] = number, value, name
        self._index(value, name)
        return name

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start, the end and the placeholder of each issued value, in any case and however it is escaped."""
        if not self._spellings:
            return
        text = _lower(text)
        for start, spelling in self._occurrences(text):
            end, name = start + len(spelling), self._spellings[spelling]
            if not is_short(self.values[name] or "") or stands_alone(text, start, end):
                yield start, end, name

    def _occurrences(self, text: str) -> Iterator[tuple[int, str]]:
        """A few values are quickest to look for one by one, and many in one pass over the text."""
        if len(self._spellings) < min(len(text), 200):
            for spelling in self._spellings:
                start = text.find(spelling)
                while start >= 0:
                    yield start, spelling
                    start = text.find(spelling, start + len(spelling))
            return
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                if (part := text[start : start + length]) in self._spellings:
                    yield start, part

    def _index(self, value: str, name: str) -> None:
        for spelling in map(_lower, _spellings(value)):
            self._spellings.setdefault(spelling, name)
            self._lengths.setdefault(spelling[:_SHORTEST], set()).add(len(spelling))


def is_short(value: str) -> bool:
    return len(value) < _DISTINCT


def stands_alone(text: str, start: int, end: int) -> bool:
    """Whether no letter or digit adjoins this part of the text. An escape such as `\\n` is neither."""
    is_joined_before = start > 0 and _IN_WORD(text, start - 1) and not _ESCAPE(text, max(start - 6, 0), start)
    return not is_joined_before and not _IN_WORD(text, end)


def _spellings(value: str) -> set[str]:
    """A value may have been found in its escaped form, which a tool then reads and repeats."""
    forms = {value}
    if "%" in value:
        forms.add(unquote(value))
    if "\\" in value:
        with contextlib.suppress(ValueError):
            forms.add(json.loads(f'"{value}"'))
    return {spelling for form in forms if len(form) >= _SHORTEST for spelling in _escaped(form)}


def _escaped(value: str) -> set[str]:
    """As it is written in JSON, Python, a URL, a form, HTML and SQL."""
    if _IS_SIMPLE(value):
        return {value, value.replace("@", "%40")}
    data, in_json = value.encode(errors="replace"), json.dumps(value)[1:-1]
    in_urls = {quote(data), quote_plus(data), quote(data, safe=""), quote(data, safe="!#$%&'()*+,/:;=?@[]")}
    in_code = {in_json, json.dumps(in_json)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1]}
    return {value, *in_urls, *in_code, repr(data)[2:-1], html.escape(value), value.replace("'", "''")}


def _lower(text: str) -> str:
    """One character for one, whatever stands beside it, so that offsets hold."""
    return text.lower() if text.isascii() else text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")

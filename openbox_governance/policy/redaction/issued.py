"""The values that have a placeholder of their own, and finding them again in any text."""

import re
from collections.abc import Iterator, Mapping

from .escapes import escaped, unescaped
from .placeholders import label_of

# Past this many in one run or session, a value gets its kind's plain placeholder, which is never restored.
MAX_VALUES = 10_000
# A shorter value could not be told from ordinary text when it comes back, so it gets the plain placeholder too.
_SHORTEST = 3
# A value shorter than this is found only as a word, and so is restored only as one.
_DISTINCT = 8
# So is a password such as "postgres", which would otherwise be masked in every name that holds it.
_IS_PLAIN_WORD = re.compile("[A-Z]?[a-z]{2,11}|[A-Z]{3,12}").fullmatch
_IN_WORD, _IN_NAME = re.compile("[A-Za-z0-9]").match, re.compile("[A-Za-z0-9_]").match
# An escape, or an option such as the one in `mysql -p`
_BEFORE_WORD = re.compile(r"(?:\\[a-z]|\\u[0-9a-f]{4}|%[0-9a-f]{2}|(?<![\w-])-[a-z])\Z").search


class Issued:
    """The placeholders of one run or session. One whose value is None is taken, and stands for nothing."""

    def __init__(self, values: Mapping[str, str | None]) -> None:
        self.values = dict(values)
        # A value has one placeholder as text, and another as a bare number.
        self._placeholders = {
            (value, self.is_number(name)): name for name, value in values.items() if value is not None
        }
        self._last: dict[str, int] = {}
        # Each spelling in lower case with its placeholder, and the lengths of the spellings that start alike.
        self._spellings: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        for (value, _), name in self._placeholders.items():
            self._index(value, name)

    def placeholder_of(self, value: str, *, as_number: bool = False) -> str | None:
        return self._placeholders.get((value, as_number))

    def placeholder_in_any_form(self, value: str) -> str | None:
        return self._spellings.get(_lower(value))

    def is_number(self, name: str) -> bool:
        """Whether its value stood as a bare number in JSON or code, so that the mask put quotes around it."""
        return f"number {name}" in self.values

    def issue(self, label: str, value: str, *, as_number: bool = False) -> str | None:
        """A new placeholder, or None if the value cannot have one."""
        if len(value) < _SHORTEST or len(self._placeholders) >= MAX_VALUES:
            return None
        # Otherwise a model could have a value echoed inside one of another kind, which is restored somewhere else.
        if any(label_of(name) != label for _, _, name in self.find(value)):
            return None
        number = self._last.get(label, 0) + 1
        while (name := f"<{label}_{number}>") in self.values:
            number += 1
        self._last[label], self.values[name], self._placeholders[value, as_number] = number, value, name
        if as_number:
            self.values[f"number {name}"] = None
        self._index(value, name)
        return name

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start, the end and the placeholder of each issued value, in any case and however it is escaped."""
        if not self._spellings:
            return
        text = _lower(text)
        for start, spelling in self._occurrences(text):
            end, name = start + len(spelling), self._spellings[spelling]
            if not self.is_only_a_word(name) or self.stands_alone(name, text, start, end):
                yield start, end, name

    def is_only_a_word(self, name: str) -> bool:
        """Whether its value is found, and so restored, only where it stands alone."""
        return len(self.values[name] or "") < _DISTINCT or self._is_plain_word(name)

    def stands_alone(self, name: str, text: str, start: int, end: int) -> bool:
        """Whether this part of the text, where the placeholder or its value is, is no part of a longer word."""
        joins = _IN_NAME if self._is_plain_word(name) else _IN_WORD
        is_joined_before = start > 0 and joins(text, start - 1) and not _BEFORE_WORD(text, max(start - 6, 0), start)
        return not is_joined_before and not joins(text, end)

    def _is_plain_word(self, name: str) -> bool:
        return label_of(name) == "SECRET" and _IS_PLAIN_WORD(self.values[name] or "") is not None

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
        for spelling in {_lower(each) for form in unescaped(value) if len(form) >= _SHORTEST for each in escaped(form)}:
            self._spellings.setdefault(spelling, name)
            self._lengths.setdefault(spelling[:_SHORTEST], set()).add(len(spelling))


def _lower(text: str) -> str:
    """One character for one, whatever stands beside it, so that offsets hold."""
    return text.lower() if text.isascii() else text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")

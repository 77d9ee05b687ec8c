"""A quick first look at a text, which says what kinds of data it cannot hold."""

import functools
import re
from collections.abc import Callable, Sequence

# Python's engine starts sooner, and RE2 is many times quicker once it runs.
_SHORT = 40


class Hints:
    """Patterns that every hit of a kind contains, one for each kind, in the syntax that `re` and RE2 share."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._any = "|".join(dict.fromkeys(patterns))
        self._any_in_short = re.compile(self._any).search
        self._each_in_short = [re.compile(pattern).search for pattern in patterns]

    def present(self, text: str) -> Sequence[int]:
        """The indexes of the patterns that may occur in the text."""
        if len(text) < _SHORT:
            found = self._any_in_short(text)
            return [index for index, search in enumerate(self._each_in_short) if search(text)] if found else ()
        encoded = text.encode(errors="replace")
        if not _search(self._any)(encoded):
            return ()
        return [index for index, pattern in enumerate(self._patterns) if _search(pattern)(encoded)]


@functools.cache
def _search(pattern: str) -> Callable[[bytes], object]:
    import re2

    search: Callable[[bytes], object] = re2.compile(pattern.encode()).search  # type: ignore[no-untyped-call]
    return search

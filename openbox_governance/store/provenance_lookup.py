"""Searching the texts that `provenance` keeps.

A value is looked up by its rarest word, and only the texts that may hold it are read.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

from . import phrases
from .database import Transaction
from .provenance import COLUMNS, NOT_ASKED, SeenText, scope_of, term_of

# A word's texts are counted up to here, for at most so many of a value's words.
_COMMON, _MAX_COUNTED = 64, 64
_PAGE = 64


class _Value:
    """The hashed words that are looked for."""

    def __init__(self, hashed: str) -> None:
        self.hashed, self.words = hashed, phrases.words_of(hashed)
        self.is_one_word = len(self.words) == 1
        self.neighbours = {self.words[0]: NOT_ASKED} if self.is_one_word else phrases.neighbours(self.words)
        self.probes = [] if self.is_one_word else phrases.probes(self.words)


class _Text:
    """From a row of `COLUMNS`."""

    def __init__(
        self, at: int, root_id: str, source: str | None, trusted: int, words: str, asked: str, summary: bytes | None
    ) -> None:
        self.at, self.root_id, self.seen = at, root_id, SeenText(source, bool(trusted), words, asked)
        self._keys = None if summary is None else phrases.read_summary(summary)

    def says(self, value: _Value) -> bool:
        """A tool that repeats its arguments repeats the model, so it has said nothing of its own."""
        if self._keys is not None and not phrases.may_hold(self._keys, value.probes):
            return False
        return value.hashed not in self.seen.asked and value.hashed in self.seen.words


class Lookup:
    """Searches the texts of a top-level run, its sub-agents and its session. It does not see texts added later."""

    def __init__(self, tx: Transaction, root_id: str, session: str | None) -> None:
        self._tx, self._root_id, self._session = tx, root_id, session
        self._texts: dict[tuple[int, int], _Text] = {}
        self._counts: dict[tuple[int, int], int] = {}

    def is_in_trusted(self, hashed: str) -> bool:
        """Whether a trusted text holds these words, and was not given them."""
        value = _Value(hashed)
        for scope, is_all_ours in self._scopes.items():
            # For one word the index is exact, so no text needs to be read.
            found = self._candidates if value.is_one_word and is_all_ours else self._saying
            if next(found(scope, value, trusted=True), None) is not None:
                return True
        return any(text.seen.trusted and text.says(value) for text in self._unindexed)

    def first_untrusted(self, hashed: str) -> SeenText | None:
        """The oldest text that is not trusted, holds these words, and was not given them."""
        value = _Value(hashed)
        old = (text for text in self._unindexed if not text.seen.trusted and text.says(value))
        each = [old, *(self._saying(scope, value, trusted=False) for scope in self._scopes)]
        firsts = [text for texts in each for text in itertools.islice(texts, 1)]
        return min(firsts, key=lambda text: text.at).seen if firsts else None

    @functools.cached_property
    def _scopes(self) -> dict[int, bool]:
        """Each scope to search, and whether all of it counts. Of another session, only this run's own texts do."""
        scopes = {scope_of(self._session, is_session=True): True} if self._session else {}
        sql = "SELECT 1 FROM sightings WHERE root_id = ? AND session IS NULL LIMIT 1"
        if self._tx.execute(sql, (self._root_id,)).fetchone():
            scopes[scope_of(self._root_id, is_session=False)] = True
        sql, session = "SELECT session FROM sightings WHERE root_id = ? AND session > ? ORDER BY session LIMIT 1", ""
        while row := self._tx.execute(sql, (self._root_id, session)).fetchone():
            scopes.setdefault(scope_of(session := row[0], is_session=True), False)
        return scopes

    @functools.cached_property
    def _unindexed(self) -> list[_Text]:
        """The texts that a format-1 store noted, oldest first."""
        old = f"SELECT {COLUMNS} FROM sightings WHERE number IS NULL"
        sql = f"{old} AND root_id = ? UNION ALL {old} AND session = ? AND root_id <> ? ORDER BY at"
        rows = self._tx.execute(sql, (self._root_id, self._session or "", self._root_id))
        return [_Text(*row) for row in rows.fetchall()]

    def _saying(self, scope: int, value: _Value, *, trusted: bool) -> Iterator[_Text]:
        for numbers in self._candidates(scope, value, trusted=trusted):
            for text in self._read(scope, numbers):
                if (self._scopes[scope] or text.root_id == self._root_id) and text.says(value):
                    yield text

    def _candidates(self, scope: int, value: _Value, *, trusted: bool) -> Iterator[list[int]]:
        """The numbers of the texts that may hold the value, oldest first, some at a time."""
        if (word := self._rarest(scope, value, trusted)) is None:
            return
        sql = (
            "SELECT number FROM sighted_words WHERE scope = ? AND term = ? AND number > ? AND (neighbours & ?) = ? "
            "ORDER BY number LIMIT ?"
        )
        term, bits, last = term_of(word, trusted), value.neighbours[word], 0
        while numbers := [row[0] for row in self._tx.execute(sql, (scope, term, last, bits, bits, _PAGE)).fetchall()]:
            # The first usually settles it, so the others are not read along with it.
            yield numbers[:1]
            yield numbers[1:]
            if len(numbers) < _PAGE:
                return
            last = numbers[-1]

    def _rarest(self, scope: int, value: _Value, trusted: bool) -> int | None:
        """The value's word that the fewest texts hold, or None if one of its words is in no text."""
        if value.is_one_word:
            return value.words[0]
        # Among equals, the word whose neighbours rule out the most.
        words = sorted(value.neighbours, key=lambda word: -value.neighbours[word].bit_count())[:_MAX_COUNTED]
        counts = {}
        for word in words:
            counts[word] = self._count(scope, term_of(word, trusted))
            if counts[word] <= 1:
                return word if counts[word] else None
        return min(words, key=counts.__getitem__)

    def _count(self, scope: int, term: int) -> int:
        if (scope, term) not in self._counts:
            some = f"SELECT number FROM sighted_words WHERE scope = ? AND term = ? ORDER BY number LIMIT {_COMMON}"
            counted = self._tx.execute(f"SELECT count(number) FROM ({some}) AS counted", (scope, term))
            self._counts[scope, term] = counted.fetchone()[0]
        return self._counts[scope, term]

    def _read(self, scope: int, numbers: Sequence[int]) -> list[_Text]:
        if unread := [number for number in numbers if (scope, number) not in self._texts]:
            places = ", ".join("?" * len(unread))
            sql = f"SELECT number, {COLUMNS} FROM sightings WHERE scope = ? AND number IN ({places})"
            for number, *row in self._tx.execute(sql, (scope, *unread)).fetchall():
                self._texts[scope, number] = _Text(*row)
        # One may have been erased since the index was read.
        return [self._texts[scope, number] for number in numbers if (scope, number) in self._texts]

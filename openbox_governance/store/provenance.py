"""Where text has been seen, for `vouched`. Only keyed hashes of its words are kept, in order.

A text is numbered within its scope, which is its session or else its top-level run. `sighted_words` has a row for each
of its distinct words. A value is looked up by its rarest word, and only the texts that may hold it are read.
"""

import functools
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from . import phrases
from .clock import now
from .database import Transaction

# Among a word's `neighbours`: the tool was not given this word, so it did not just repeat it.
_NOT_ASKED = 1
# A word's texts are counted up to here, for at most so many of a value's words.
_COMMON, _MAX_COUNTED = 64, 64
_PAGE, _MAX_PARAMETERS = 64, 500
_COLUMNS = "at, root_id, source, trusted, words, asked, phrases"


@dataclass(frozen=True, slots=True)
class SeenText:
    """`source` is a tool's name, or None for the user's prompt. `asked` holds what the model gave that tool."""

    source: str | None
    trusted: bool
    words: str
    asked: str


def add(tx: Transaction, run_id: str, root_id: str, session: str | None, seen: SeenText) -> None:
    """The caller holds the lock of the run's lane."""
    if not (words := phrases.words_of(seen.words)):
        return
    if session:
        tx.lock(session)  # its runs are in different lanes, and each text needs a number of its own
    scope, asked = _scope(session or root_id, is_session=bool(session)), set(phrases.words_of(seen.asked))
    last = tx.execute("SELECT number FROM sightings WHERE scope = ? ORDER BY number DESC LIMIT 1", (scope,)).fetchone()
    number = last[0] + 1 if last else 1
    text = (now(), root_id, seen.source, int(seen.trusted), seen.words, seen.asked, phrases.summary(words))
    tx.execute(
        f"INSERT INTO sightings (run_id, session, scope, number, {_COLUMNS}) VALUES ({', '.join('?' * 11)})",
        (run_id, session, scope, number, *text),
    )
    beside = phrases.neighbours(words)
    rows = {_term(word, seen.trusted): beside[word] | (0 if word in asked else _NOT_ASKED) for word in sorted(beside)}
    # Both databases can read a JSON object as rows, which is far quicker than a parameter for each value.
    tx.execute(
        "INSERT INTO sighted_words (scope, term, number, neighbours) "
        "SELECT ?, CAST(key AS BIGINT), ?, CAST(CAST(value AS TEXT) AS BIGINT) FROM json_each(?)",
        (scope, number, json.dumps(rows)),
    )


def drop_unshared(tx: Transaction, root_id: str) -> None:
    """Delete an ended run's texts, except those that later runs of its session can still read."""
    if tx.execute("DELETE FROM sightings WHERE root_id = ? AND session IS NULL", (root_id,)).rowcount:
        tx.execute("DELETE FROM sighted_words WHERE scope = ?", (_scope(root_id, is_session=False),))


def drop_of_run(tx: Transaction, run_id: str) -> None:
    sql = "SELECT scope, number, trusted, words FROM sightings WHERE run_id = ? AND number IS NOT NULL"
    for scope, number, trusted, words in tx.execute(sql, (run_id,)).fetchall():
        terms = sorted({_term(word, trusted) for word in phrases.words_of(words)})
        # Not from JSON, for which PostgreSQL would go through the whole scope.
        for start in range(0, len(terms), _MAX_PARAMETERS):
            some = terms[start : start + _MAX_PARAMETERS]
            where = f"scope = ? AND number = ? AND term IN ({', '.join('?' * len(some))})"
            tx.execute(f"DELETE FROM sighted_words WHERE {where}", (scope, number, *some))
    tx.execute("DELETE FROM sightings WHERE run_id = ?", (run_id,))


class _Value:
    """The hashed words that are looked for."""

    def __init__(self, hashed: str) -> None:
        self.hashed, self.words = hashed, phrases.words_of(hashed)
        self.is_one_word = len(self.words) == 1
        self.neighbours = {self.words[0]: _NOT_ASKED} if self.is_one_word else phrases.neighbours(self.words)
        self.probes = [] if self.is_one_word else phrases.probes(self.words)


class _Text:
    """From a row of `_COLUMNS`."""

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
        scopes = {_scope(self._session, is_session=True): True} if self._session else {}
        sql = "SELECT 1 FROM sightings WHERE root_id = ? AND session IS NULL LIMIT 1"
        if self._tx.execute(sql, (self._root_id,)).fetchone():
            scopes[_scope(self._root_id, is_session=False)] = True
        sql, session = "SELECT session FROM sightings WHERE root_id = ? AND session > ? ORDER BY session LIMIT 1", ""
        while row := self._tx.execute(sql, (self._root_id, session)).fetchone():
            scopes.setdefault(_scope(session := row[0], is_session=True), False)
        return scopes

    @functools.cached_property
    def _unindexed(self) -> list[_Text]:
        """The texts that a format-1 store noted, oldest first."""
        old = f"SELECT {_COLUMNS} FROM sightings WHERE number IS NULL"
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
        term, bits, last = _term(word, trusted), value.neighbours[word], 0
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
            counts[word] = self._count(scope, _term(word, trusted))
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
            sql = f"SELECT number, {_COLUMNS} FROM sightings WHERE scope = ? AND number IN ({places})"
            for number, *row in self._tx.execute(sql, (scope, *unread)).fetchall():
                self._texts[scope, number] = _Text(*row)
        # One may have been erased since the index was read.
        return [self._texts[scope, number] for number in numbers if (scope, number) in self._texts]


def _scope(name: str, *, is_session: bool) -> int:
    """A number, because every row of the index repeats it."""
    digest = hashlib.sha256(f"{'session' if is_session else 'run'} {name}".encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def _term(word: int, trusted: bool) -> int:
    return word * 2 + trusted

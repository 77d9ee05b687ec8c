"""Where text has been seen, for `vouched`. Only keyed hashes of its words are kept, in order.

A text is numbered within its scope, which is its session or else its top-level run. `sighted_words` has a row for each
of its distinct words.
"""

import hashlib
import json
from dataclasses import dataclass

from . import phrases
from .clock import now
from .database import Transaction

# Among a word's `neighbours`: the tool was not given this word, so it did not just repeat it.
NOT_ASKED = 1
_MAX_PARAMETERS = 500
# One transaction deletes about this many rows of the index, or texts with this many bytes of `phrases`.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 30_000, 1_000_000
COLUMNS = "at, root_id, source, trusted, words, asked, phrases"


@dataclass(frozen=True, slots=True)
class SeenText:
    """`source` is a tool's name, or None for the user's prompt. `asked` holds what the model gave that tool."""

    source: str | None
    trusted: bool
    words: str
    asked: str


@dataclass(frozen=True, slots=True)
class TextIndex:
    """What is worked out from a text's words: its summary of phrases, and each term's neighbours, in order."""

    phrases: bytes
    terms: dict[int, int]

    @classmethod
    def of(cls, seen: SeenText) -> "TextIndex":
        words = phrases.words_of(seen.words)
        beside = phrases.neighbours(words)
        return cls(
            phrases.summary(words), {term_of(word, seen.trusted): beside[word] | NOT_ASKED for word in sorted(beside)}
        )


def add(tx: Transaction, run_id: str, root_id: str, session: str | None, seen: SeenText, index: TextIndex) -> None:
    """The caller holds the lock of the run's lane."""
    if not index.terms:
        return
    if session:
        tx.lock(session)  # its runs are in different lanes, and each text needs a number of its own
    scope = scope_of(session or root_id, is_session=bool(session))
    last = tx.execute("SELECT number FROM sightings WHERE scope = ? ORDER BY number DESC LIMIT 1", (scope,)).fetchone()
    number = last[0] + 1 if last else 1
    text = (now(), root_id, seen.source, int(seen.trusted), seen.words, seen.asked, index.phrases)
    tx.execute(
        f"INSERT INTO sightings (run_id, session, scope, number, {COLUMNS}) VALUES ({', '.join('?' * 11)})",
        (run_id, session, scope, number, *text),
    )
    asked = {term_of(word, seen.trusted) for word in phrases.words_of(seen.asked)} & index.terms.keys()
    rows = index.terms | {term: index.terms[term] & ~NOT_ASKED for term in asked}
    # Both databases can read a JSON object as rows, which is far quicker than a parameter for each value.
    tx.execute(
        "INSERT INTO sighted_words (scope, term, number, neighbours) "
        "SELECT ?, CAST(key AS BIGINT), ?, CAST(CAST(value AS TEXT) AS BIGINT) FROM json_each(?)",
        (scope, number, json.dumps(rows)),
    )


def drop_unshared(tx: Transaction, root_id: str) -> None:
    """Delete an ended run's texts, except those that later runs of its session can still read."""
    if tx.execute("DELETE FROM sightings WHERE root_id = ? AND session IS NULL", (root_id,)).rowcount:
        tx.execute("DELETE FROM sighted_words WHERE scope = ?", (scope_of(root_id, is_session=False),))


def is_much_unshared(tx: Transaction, root_id: str) -> bool:
    """Whether `drop_unshared` would take long."""
    sql = "SELECT sum(length(phrases)) FROM sightings WHERE scope = ?"
    size = tx.execute(sql, (scope_of(root_id, is_session=False),)).fetchone()[0]
    return bool(size and size > min(_BYTES_AT_ONCE, _ROWS_AT_ONCE * phrases.BYTES_A_WORD))


def drop_some_unshared(tx: Transaction, root_id: str) -> bool:
    """Delete a part of what `drop_unshared` would. False if little is left.

    The newest text stays, so that no number is given twice while the index may still hold it.
    """
    scope = scope_of(root_id, is_session=False)
    sql = "SELECT term FROM sighted_words WHERE scope = ? ORDER BY term LIMIT 1 OFFSET ?"
    if row := tx.execute(sql, (scope, _ROWS_AT_ONCE)).fetchone():
        tx.execute("DELETE FROM sighted_words WHERE scope = ? AND term <= ?", (scope, row[0]))
        return True
    sql, total = "SELECT number, length(phrases) FROM sightings WHERE scope = ? ORDER BY number", 0
    for number, size in tx.execute(sql, (scope,)).fetchall()[:-1]:
        if (total := total + size) > _BYTES_AT_ONCE:
            tx.execute("DELETE FROM sightings WHERE scope = ? AND number <= ?", (scope, number))
            return True
    return False


def drop_of_run(tx: Transaction, run_id: str) -> None:
    sql = "SELECT scope, number, trusted, words FROM sightings WHERE run_id = ? AND number IS NOT NULL"
    for scope, number, trusted, words in tx.execute(sql, (run_id,)).fetchall():
        terms = sorted({term_of(word, trusted) for word in phrases.words_of(words)})
        # Not from JSON, for which PostgreSQL would go through the whole scope.
        for start in range(0, len(terms), _MAX_PARAMETERS):
            some = terms[start : start + _MAX_PARAMETERS]
            where = f"scope = ? AND number = ? AND term IN ({', '.join('?' * len(some))})"
            tx.execute(f"DELETE FROM sighted_words WHERE {where}", (scope, number, *some))
    tx.execute("DELETE FROM sightings WHERE run_id = ?", (run_id,))


def scope_of(name: str, *, is_session: bool) -> int:
    """A number, because every row of the index repeats it."""
    digest = hashlib.sha256(f"{'session' if is_session else 'run'} {name}".encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def term_of(word: int, trusted: bool) -> int:
    return word * 2 + trusted

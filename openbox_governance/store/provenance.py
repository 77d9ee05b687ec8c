"""Where text has been seen, for `vouched`. Only keyed hashes of its words are kept, in order."""

from collections.abc import Iterator
from dataclasses import dataclass

from .clock import now
from .database import Transaction


@dataclass(frozen=True, slots=True)
class SeenText:
    """`source` is a tool's name, or None for the user's prompt. `asked` holds what the model gave that tool."""

    source: str | None
    trusted: bool
    words: str
    asked: str


def add(tx: Transaction, run_id: str, root_id: str, session: str | None, seen: SeenText) -> None:
    values = (run_id, root_id, session, now(), seen.source, int(seen.trusted), seen.words, seen.asked)
    columns = "run_id, root_id, session, at, source, trusted, words, asked"
    tx.execute(f"INSERT INTO sightings ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)


def holding(tx: Transaction, root_id: str, session: str | None, words: str) -> Iterator[SeenText]:
    """The texts that contain these words, from a top-level run, its sub-agents and its session. Oldest first."""
    sql = "SELECT source, trusted, words, asked FROM sightings WHERE root_id = ? OR session = ? ORDER BY at"
    for source, trusted, seen, asked in tx.execute(sql, (root_id, session or "")).fetchall():
        if words in seen:
            yield SeenText(source, bool(trusted), seen, asked)


def drop_unshared(tx: Transaction, root_id: str) -> None:
    """Delete an ended run's texts, except those that later runs of its session can still read."""
    tx.execute("DELETE FROM sightings WHERE root_id = ? AND session IS NULL", (root_id,))


def drop_of_run(tx: Transaction, run_id: str) -> None:
    tx.execute("DELETE FROM sightings WHERE run_id = ?", (run_id,))

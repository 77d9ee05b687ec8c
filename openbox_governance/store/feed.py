"""The queries behind the feed and an export's proofs. Each seeks by id, so its cost does not grow with the record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .compaction import RUN_NAMES, names_in, whole
from .database import Transaction
from .records import COLUMNS, GENESIS, LANE_SIZE, Record, record_of

# The kind of the entry that says that the store was restored from a backup, and where each lane then ended.
RESTORE = "restore"
_LINKS_AT_ONCE = 64


class Link(NamedTuple):
    """A record's place in its chain. `size` is the length of its body."""

    id: int
    at: int
    hash: str
    size: int = 0


class Proof(NamedTuple):
    """What a record's hash covers and `Record` lacks. `body` is the exact text. It and `salt` go with an erasure."""

    previous: str
    at: int
    event_key: str
    digest: str
    salt: str | None
    body: str | None


def links_after(tx: Transaction, last: int) -> Iterator[Link]:
    """The records that follow this id in its lane. They are read as they are needed."""
    end = (last // LANE_SIZE + 1) * LANE_SIZE
    sql = "SELECT id, at, hash, COALESCE(length(body), 0) FROM records WHERE id > ? AND id < ? ORDER BY id LIMIT ?"
    while True:
        rows = tx.execute(sql, (last, end, _LINKS_AT_ONCE)).fetchall()
        yield from map(Link._make, rows)
        if len(rows) < _LINKS_AT_ONCE:
            return
        last = rows[-1][0]


def links_at(tx: Transaction, ids: Sequence[int]) -> list[Link]:
    """Those of these records that exist."""
    sql = f"SELECT id, at, hash FROM records WHERE id IN ({', '.join('?' * len(ids))})"
    return [Link(*row) for row in tx.execute(sql, ids).fetchall()] if ids else []


def with_proofs(tx: Transaction, found: Sequence[Record]) -> list[tuple[Record, Proof]]:
    """These records with their proofs. One that has been erased since it was read is given blank, as its proof is."""
    previous = "(SELECT hash FROM records AS earlier WHERE earlier.id = records.id - 1)"
    columns = f"id, erased_by, COALESCE({previous}, '{GENESIS}'), at, event_key, digest, salt, body, {RUN_NAMES}"
    sql = f"SELECT {columns} FROM records WHERE id IN ({', '.join('?' * len(found))})"
    rows = {row[0]: row for row in tx.execute(sql, [record.id for record in found]).fetchall()}
    return [
        (record if row[1] == record.erased_by else _blank(record, row[1]), _proof(record, row))
        for record in found
        if (row := rows.get(record.id))
    ]


def _proof(record: Record, row: Sequence[Any]) -> Proof:
    previous, at, key, digest, salt, body, names = row[2:]
    return Proof(
        previous, at, key, digest, salt, body and whole(body, record.run_id, key, record.name, names_in(names))
    )


def _blank(record: Record, erased_by: int) -> Record:
    return replace(record, name=None, verdict=None, rule_id=None, body={}, erased_by=erased_by)


def restores(tx: Transaction) -> list[Record]:
    """Oldest first."""
    sql = f"SELECT {COLUMNS} FROM records WHERE run_id = '' AND event_key > ? AND event_key < ?"
    rows = tx.execute(sql, (f"{RESTORE} ", f"{RESTORE}!")).fetchall()
    return sorted(map(record_of, rows), key=lambda record: record.id)

"""The record: one entry for each event, in a hash chain.

An entry's `hash` covers the hash before it, its place, its time, its ids and its `digest`. The digest covers a
random salt and the content. So content can be erased, with its salt, and the chain still verifies.
"""

import json
import os
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from . import run_tools
from .clock import now
from .compaction import RUN_NAMES, RunNames, compact, names_in, whole
from .database import StoreError, Transaction
from .record_json import encode_body

GENESIS = "0" * 64
# An entry's id is its lane in the high bits and its position, from 1, in the low ones.
LANE_SIZE = 1 << 48
# `record_blocks` has the latest time in each full block of this many entries, so that a search by time can pass over
# it. That stays right if the clock was set back. Changing the size takes a migration.
BLOCK_SIZE = 128
SALT_LENGTH = 32
# The kind of the entry that says which entries were erased. It is never erased itself.
ERASURE = "erasure"


@dataclass(slots=True)
class Entry:
    """`event_key` tells an event from the others of its run. `name`, `verdict`, `rule_id` and `body` are content."""

    run_id: str
    event_key: str
    kind: str
    name: str | None
    verdict: str | None
    rule_id: str | None
    body: dict[str, Any]
    # With these, an event is stored without what its run holds.
    run_names: RunNames | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """An entry as it was kept. `body` is empty once it has been erased."""

    id: int
    at: int
    run_id: str
    event_key: str
    kind: str
    name: str | None
    verdict: str | None
    rule_id: str | None
    body: dict[str, Any]
    hash: str
    erased_by: int | None


OWN_COLUMNS = "id, at, run_id, event_key, kind, name, verdict, rule_id, body, hash, erased_by"
COLUMNS = f"{OWN_COLUMNS}, {RUN_NAMES}"
# In its place for records that are stored whole. It works on a store of any format.
COLUMNS_IF_WHOLE = f"{OWN_COLUMNS}, NULL"
# A row as `raw_page` gives it: nothing in it has been parsed or checked.
RawRecord = tuple[
    int, int, str, str, str, str | None, str | None, str | None, str | None, str | None, str, str, int | None
]


def content_digest(salt: str, name: str | None, verdict: str | None, rule_id: str | None, body: str) -> str:
    return sha256(f"{salt}{_framed(name)}{_framed(verdict)}{_framed(rule_id)}{body}".encode()).hexdigest()


def chain_hash(previous: str, record_id: int, at: int, run_id: str, event_key: str, kind: str, digest: str) -> str:
    linked = f"{previous}{record_id}:{at}:{_framed(run_id)}{_framed(event_key)}{_framed(kind)}{digest}"
    return sha256(linked.encode()).hexdigest()


def lane_lock(lane: int) -> str:
    return f"lane {lane}"


def lock_lane(tx: Transaction, lane: int) -> None:
    tx.lock(lane_lock(lane))
    if (cache := tx.cache) and lane not in cache.lanes:
        cache.add_lane(lane)


def head(tx: Transaction, lane: int) -> tuple[int, str]:
    if tx.cache and lane in tx.cache.heads:
        return tx.cache.heads[lane]
    first = lane * LANE_SIZE
    sql = "SELECT id, hash FROM records WHERE id > ? AND id < ? ORDER BY id DESC LIMIT 1"
    found: tuple[int, str] | None = tx.execute(sql, (first, first + LANE_SIZE)).fetchone()
    return found or (first, GENESIS)


def append(tx: Transaction, lane: int, entry: Entry) -> int:
    """The caller holds the lane's lock."""
    last, previous = head(tx, lane)
    held = entry.run_names and (entry.run_id, entry.event_key, entry.name, entry.run_names)
    body = encode_body(compact(entry.body, *held) if held else entry.body)
    at, salt = now(), os.urandom(SALT_LENGTH // 2).hex()
    digest = content_digest(salt, entry.name, entry.verdict, entry.rule_id, whole(body, *held) if held else body)
    place = (last + 1, at, entry.run_id, entry.event_key, entry.kind)
    link = chain_hash(previous, *place, digest)
    tx.defer(
        "INSERT INTO records (id, at, run_id, event_key, kind, name, verdict, rule_id, body, salt, digest, hash) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*place, entry.name, entry.verdict, entry.rule_id, body, salt, digest, link),
    )
    if cache := tx.cache:
        cache.heads[lane] = last + 1, link
        cache.missing_records.discard((entry.run_id, entry.event_key))
    if (last + 1) % BLOCK_SIZE == 0:
        close_block(tx, last + 1)
    return last + 1


def close_block(tx: Transaction, last_id: int) -> None:
    """Index the block that ends with this entry, by time and by tool."""
    latest = "SELECT max(at), max(id) FROM records WHERE id > ? AND id <= ?"
    sql = f"INSERT INTO record_blocks (latest, last_id) {latest} ON CONFLICT DO NOTHING"
    tx.defer(sql, (last_id - BLOCK_SIZE, last_id))
    run_tools.add_block(tx, last_id - BLOCK_SIZE, last_id)


def record_of(row: tuple[Any, ...]) -> Record:
    """From a row of `COLUMNS`."""
    record_id, at, run_id, key, kind, name, verdict, rule_id, body, link, erased_by, names = row
    try:
        content = json.loads(whole(body, run_id, key, name, names_in(names)) or "{}")
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise StoreError(f"Record {record_id} cannot be read. Run `openbox-governance audit verify`.")
    return Record(record_id, at, run_id, key, kind, name, verdict, rule_id, content, link, erased_by)


def of_run(tx: Transaction, run_id: str) -> list[Record]:
    rows = tx.execute(f"SELECT {COLUMNS} FROM records WHERE run_id = ? ORDER BY id", (run_id,))
    return [record_of(row) for row in rows.fetchall()]


def find(tx: Transaction, run_id: str, event_key: str) -> Record | None:
    sql = f"SELECT {COLUMNS} FROM records WHERE run_id = ? AND event_key = ? ORDER BY id LIMIT 1"
    row = tx.execute(sql, (run_id, event_key)).fetchone()
    return record_of(row) if row else None


def with_key(tx: Transaction, run_id: str, event_key: str) -> list[Record]:
    if tx.cache and (run_id, event_key) in tx.cache.missing_records:
        return []
    rows = tx.execute(f"SELECT {COLUMNS} FROM records WHERE run_id = ? AND event_key = ?", (run_id, event_key))
    return [record_of(row) for row in rows.fetchall()]


def of_activity(tx: Transaction, run_id: str, activity_id: str) -> list[Record]:
    """Its start, its end, and the starts of the work inside it, oldest first."""
    inside = f"SELECT {COLUMNS} FROM records WHERE run_id = ? AND event_key > ? AND event_key < ?"
    rows = tx.execute(inside, (run_id, f"operation {activity_id} ", f"operation {activity_id}!")).fetchall()
    own = [*with_key(tx, run_id, f"start {activity_id}"), *with_key(tx, run_id, f"end {activity_id}")]
    return sorted([*own, *map(record_of, rows)], key=lambda record: record.id)


def of_approval(tx: Transaction, run_id: str, approval_id: str) -> list[Record]:
    """One record for each change in the state of a request for approval, oldest first."""
    prefix = f"approval {approval_id} "
    sql = f"SELECT {COLUMNS} FROM records WHERE run_id = ? AND event_key > ? AND event_key < ? ORDER BY id"
    return [record_of(row) for row in tx.execute(sql, (run_id, prefix, f"{prefix}zz")).fetchall()]


def of_policies(tx: Transaction) -> list[Record]:
    """The changes of policy, oldest first."""
    sql = f"SELECT {COLUMNS} FROM records WHERE run_id = '' AND event_key > 'policy ' AND event_key < 'policy!'"
    return [record_of(row) for row in tx.execute(f"{sql} ORDER BY id").fetchall()]


def of_freezes(tx: Transaction) -> list[Record]:
    """Each freeze that was added or lifted."""
    sql = f"SELECT {COLUMNS_IF_WHOLE} FROM records WHERE run_id = '' AND event_key > ? AND event_key < ?"
    return [record_of(row) for row in tx.execute(sql, ("freeze ", "freeze!")).fetchall()]


def keys_of_run(tx: Transaction, run_id: str) -> set[str]:
    return {row[0] for row in tx.execute("SELECT event_key FROM records WHERE run_id = ?", (run_id,)).fetchall()}


def last_prompt(tx: Transaction, run_id: str) -> Record | None:
    # The range of keys lets the index skip the run's calls.
    sql = f"SELECT {COLUMNS} FROM records WHERE run_id = ? AND event_key > 'prompt ' AND event_key < 'prompt!'"
    row = tx.execute(f"{sql} ORDER BY id DESC LIMIT 1", (run_id,)).fetchone()
    return record_of(row) if row else None


def last_time(tx: Transaction, run_id: str) -> int | None:
    at: int | None = tx.execute("SELECT max(at) FROM records WHERE run_id = ?", (run_id,)).fetchone()[0]
    return at


def next_id(tx: Transaction, first: int) -> int | None:
    """The lowest id in use that is `first` or higher."""
    found: int | None = tx.execute("SELECT min(id) FROM records WHERE id >= ?", (first,)).fetchone()[0]
    return found


def raw_page(tx: Transaction, first: int, size: int) -> list[RawRecord]:
    """Rows from this id on, with all that the hashes cover. This must work on a store of any format."""
    sql = (
        "SELECT id, at, run_id, event_key, kind, name, verdict, rule_id, body, salt, digest, hash, erased_by "
        "FROM records WHERE id >= ? ORDER BY id LIMIT ?"
    )
    return tx.execute(sql, (first, size)).fetchall()


def policy_text(tx: Transaction, digest: str) -> str | None:
    row = tx.execute("SELECT text FROM policies WHERE digest = ?", (digest,)).fetchone()
    return str(row[0]) if row else None


def _framed(text: str | None) -> str:
    return "-" if text is None else f"{len(text)}:{text}"

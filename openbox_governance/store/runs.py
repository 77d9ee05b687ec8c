"""The status and usage of each run. These rows summarize the record, and `audit verify` checks them against it."""

import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .database import Transaction
from .records import lock_lane

# The two databases have no common word for this.
NO_LIMIT = 2**62
_IDS_AT_ONCE = 500


@dataclass(slots=True)
class Run:
    run_id: str
    workflow_id: str
    owner: str  # the key that the run came in with, or "" when embedded
    agent: str
    parent_id: str | None
    root_id: str
    depth: int
    lane: int
    status: str  # running, paused, completed, failed, cancelled, terminated or abandoned
    halted: str | None
    holder: str | None
    tags: str
    prompt_tag: str | None  # of the last prompt that passed the `prompt` rules
    started_at: int
    # Time spent waiting for a person, which no budget counts.
    idle_since: int | None = None
    idle_total: int = 0
    ended_at: int | None = None
    # A top-level run's usage includes its sub-agents'.
    tool_calls: int = 0
    model_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    # Model calls that did not report all their tokens.
    uncounted_calls: int = 0
    # When it was last known to be alive. Its records may show a later time, since an event does not update this.
    alive_at: int = 0
    # Who sends its events: the key's name, or when embedded the `agent_name` option or else the top run's agent.
    identity: str = ""
    # At the prices of the agent's own policy file. Without one, they grow as `cost_usd` and `unpriced_calls` do.
    own_cost_usd: float = 0.0
    own_unpriced_calls: int = 0
    # Not a column. `find_locked` clears it if the store has no freeze, which spares each gate a query.
    may_be_frozen: bool = dataclasses.field(default=True, compare=False, kw_only=True)
    # Not a column. It has just been added, and has no record yet.
    is_new: bool = dataclasses.field(default=False, compare=False, kw_only=True)


_FIELDS = [field.name for field in dataclasses.fields(Run) if not field.kw_only]
_PLACES = {name: place for place, name in enumerate(_FIELDS)}
COLUMNS = ", ".join(_FIELDS)
_FIND = f"SELECT {COLUMNS} FROM runs WHERE run_id = ?"
_FIND_LOCKED = f"SELECT {COLUMNS}, EXISTS (SELECT 1 FROM freezes) FROM runs WHERE run_id = ?"
_ADD = f"INSERT INTO runs ({COLUMNS}) VALUES ({', '.join('?' * len(_FIELDS))})"


def shown_name(agent: str) -> str:
    """An agent's name as its run's row keeps it."""
    return name if (name := agent[:200]).isprintable() else ascii(name)


def owner_of(key_name: str) -> str:
    return f"key {key_name}"


def key_name(owner: str) -> str:
    """The name of the key that an `owner` stands for, or "" for an embedded run."""
    return owner.removeprefix("key ")


def lane_of(run_id: str, lanes: int) -> int:
    """The lane of a new run that has no parent."""
    return zlib.crc32(run_id.encode()) % lanes


def find(tx: Transaction, run_id: str) -> Run | None:
    if (cache := tx.cache) and run_id in cache.runs:
        return Run(*cache.runs[run_id])
    if cache and run_id in cache.missing_runs:
        return None
    row = tx.execute(_FIND, (run_id,)).fetchone()
    if row and cache and row[_PLACES["lane"]] in cache.lanes:
        cache.runs[run_id] = list(row)
    return Run(*row) if row else None


def find_locked(tx: Transaction, run_id: str) -> Run | None:
    """The run, with its lane locked. A run and its sub-agents share a lane, so their events take turns."""
    if tx.lanes > 1:
        if (run := find(tx, run_id)) is None:
            return None
        if tx.cache and run.lane in tx.cache.lanes:
            return run
        lock_lane(tx, run.lane)
    row = tx.execute(_FIND_LOCKED, (run_id,)).fetchone()
    return Run(*row[:-1], may_be_frozen=bool(row[-1])) if row else None


def open_in_workflow(tx: Transaction, workflow_id: str, owner: str) -> Run | None:
    row = tx.execute(
        f"SELECT {COLUMNS} FROM runs WHERE ended_at IS NULL AND workflow_id = ? AND owner = ?", (workflow_id, owner)
    ).fetchone()
    return Run(*row) if row else None


def not_seen_since(tx: Transaction, moment: int, limit: int | None) -> list[Run]:
    """The running runs whose `alive_at` is before this moment, oldest first."""
    where = "ended_at IS NULL AND status = 'running' AND alive_at < ?"
    rows = tx.execute(
        f"SELECT {COLUMNS} FROM runs WHERE {where} ORDER BY alive_at LIMIT ?", (moment, limit or NO_LIMIT)
    )
    return [Run(*row) for row in rows.fetchall()]


def holders_on(tx: Transaction, machine: str) -> Iterator[str]:
    """The processes of this machine that hold a run. Each takes one step in the index, however many runs it holds."""
    sql, holder = "SELECT holder FROM runs WHERE holder > ? ORDER BY holder LIMIT 1", machine
    while machine and (row := tx.execute(sql, (holder,)).fetchone()) and row[0].startswith(machine):
        yield (holder := row[0])


def held_by(tx: Transaction, holder: str) -> list[Run]:
    return [Run(*row) for row in tx.execute(f"SELECT {COLUMNS} FROM runs WHERE holder = ?", (holder,)).fetchall()]


def halted_or_ended(tx: Transaction, owner: str, run_ids: Sequence[str]) -> list[str]:
    """Those of these runs that are this owner's, and can take no more actions."""
    found: list[str] = []
    for start in range(0, len(run_ids), _IDS_AT_ONCE):
        some = run_ids[start : start + _IDS_AT_ONCE]
        where = (
            f"run_id IN ({', '.join('?' * len(some))}) AND owner = ? AND (halted IS NOT NULL OR ended_at IS NOT NULL)"
        )
        found += [row[0] for row in tx.execute(f"SELECT run_id FROM runs WHERE {where}", (*some, owner)).fetchall()]
    return found


def children(tx: Transaction, run_id: str) -> list[Run]:
    rows = tx.execute(f"SELECT {COLUMNS} FROM runs WHERE parent_id = ? ORDER BY started_at", (run_id,))
    return [Run(*row) for row in rows.fetchall()]


def newest_top_level_id(tx: Transaction) -> str | None:
    sql = "SELECT run_id FROM runs WHERE parent_id IS NULL ORDER BY started_at DESC, run_id DESC LIMIT 1"
    row = tx.execute(sql).fetchone()
    return str(row[0]) if row else None


def with_id_prefix(tx: Transaction, prefix: str, limit: int) -> list[Run]:
    rows = tx.execute(f"SELECT {COLUMNS} FROM runs WHERE run_id >= ? ORDER BY run_id LIMIT ?", (prefix, limit))
    return [Run(*row) for row in rows.fetchall() if row[0].startswith(prefix)]


def add(tx: Transaction, run: Run) -> None:
    """The caller holds the run's lane."""
    tx.defer(_ADD, row := [getattr(run, name) for name in _FIELDS])
    if tx.cache:
        tx.cache.runs[run.run_id] = row.copy()


def change(tx: Transaction, run: Run, **values: Any) -> None:
    for name, value in values.items():
        setattr(run, name, value)
    if tx.cache and (row := tx.cache.runs.get(run.run_id)):
        for name, value in values.items():
            row[_PLACES[name]] = value
    assignments = ", ".join([f"{name} = ?" for name in values])
    tx.defer(f"UPDATE runs SET {assignments} WHERE run_id = ?", (*values.values(), run.run_id))


def add_tags(tx: Transaction, run_id: str, tags: list[str]) -> None:
    source = "VALUES (?, ?, COALESCE((SELECT started_at FROM runs WHERE run_id = ?), 0))"
    sql = f"INSERT INTO run_tags (tag, run_id, run_started_at) {source} ON CONFLICT DO NOTHING"
    for tag in tags:
        tx.defer(sql, (tag, run_id, run_id))


def erase_content(tx: Transaction, run_id: str, keep_tags: set[str]) -> None:
    """Remove what the run's row and tags took from its records, except for these tags."""
    for (tag,) in tx.execute("SELECT tag FROM run_tags WHERE run_id = ?", (run_id,)).fetchall():
        if tag not in keep_tags:
            tx.execute("DELETE FROM run_tags WHERE tag = ? AND run_id = ?", (tag, run_id))
    tx.execute("UPDATE runs SET tags = '', halted = NULL, prompt_tag = NULL WHERE run_id = ?", (run_id,))

"""The freezes in force. A row holds real context values, so it is no part of the record and goes when it is lifted."""

import json
from dataclasses import dataclass
from typing import Any

from .database import Transaction
from .migrations import SchemaState
from .schema import FREEZES

_COLUMNS = "id, agent, tool, context, reason, added_by, added_at"


@dataclass(frozen=True, slots=True)
class StoredFreeze:
    """All of `agent`, `tool` and `context` that are given must match. With none, it stops everything."""

    id: str
    agent: str | None
    tool: str | None
    context: dict[str, Any]
    reason: str
    added_by: str
    added_at: int


def are_kept(schema: SchemaState) -> bool:
    """False for a store that has not been upgraded to keep them."""
    return not any(step.sql is FREEZES for step in schema.pending)


def add(tx: Transaction, freeze: StoredFreeze) -> None:
    selectors = (freeze.agent, freeze.tool, json.dumps(freeze.context))
    values = (freeze.id, *selectors, freeze.reason, freeze.added_by, freeze.added_at)
    tx.execute(f"INSERT INTO freezes ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def in_force(tx: Transaction) -> list[StoredFreeze]:
    """Oldest first."""
    rows = tx.cache.freezes if tx.cache else None
    if rows is None:
        rows = tx.execute(f"SELECT {_COLUMNS} FROM freezes ORDER BY added_at, id").fetchall()
    if tx.cache:
        tx.cache.freezes = rows
    return [StoredFreeze(r[0], r[1], r[2], json.loads(r[3]), r[4], r[5], r[6]) for r in rows]


def remove(tx: Transaction, freeze_id: str) -> None:
    tx.execute("DELETE FROM freezes WHERE id = ?", (freeze_id,))


def open_runs(tx: Transaction, tags: list[str]) -> list[tuple[str, int, str, str]]:
    """The id, lane, identity and agent of each open run that has had all these tags, parents first."""
    tagged = " AND EXISTS (SELECT 1 FROM run_tags WHERE tag = ? AND run_tags.run_id = runs.run_id)" * len(tags)
    sql = f"SELECT run_id, lane, identity, agent FROM runs WHERE ended_at IS NULL{tagged} ORDER BY depth"
    return tx.execute(sql, tags).fetchall()


def identities(tx: Transaction) -> list[str]:
    """Those that any run has had. Each takes one step in the index, however many runs it has."""
    sql = (
        "WITH RECURSIVE seen (name) AS (SELECT min(identity) FROM runs WHERE identity > '' UNION ALL "
        "SELECT (SELECT min(identity) FROM runs WHERE identity > name) FROM seen WHERE name IS NOT NULL) "
        "SELECT name FROM seen WHERE name IS NOT NULL"
    )
    return [name for (name,) in tx.execute(sql).fetchall()]


def tools_used(tx: Transaction) -> list[str]:
    return [tool for (tool,) in tx.execute("SELECT DISTINCT tool FROM used_tools").fetchall()]


def any_run_has(tx: Transaction, tag: str) -> bool:
    return tx.execute("SELECT 1 FROM run_tags WHERE tag = ? AND run_id <> '' LIMIT 1", (tag,)).fetchone() is not None

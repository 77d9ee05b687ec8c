"""Approvals given ahead of time."""

import dataclasses
from dataclasses import dataclass

from .clock import now
from .database import Transaction


@dataclass(frozen=True, slots=True)
class StoredGrant:
    """For one rule, or for one exact call, which is kept as a keyed hash."""

    id: str
    rule_id: str | None
    tool: str | None
    fingerprint: str | None
    session: str | None
    granted_by: str
    granted_at: int
    expires_at: int | None


def add(tx: Transaction, grant: StoredGrant) -> None:
    tx.execute("INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?, ?)", dataclasses.astuple(grant))


def in_force(tx: Transaction) -> list[StoredGrant]:
    sql = "SELECT * FROM grants WHERE expires_at IS NULL OR expires_at > ? ORDER BY granted_at"
    return [StoredGrant(*row) for row in tx.execute(sql, (now(),)).fetchall()]


def remove(tx: Transaction, grant_id: str) -> bool:
    return bool(tx.execute("DELETE FROM grants WHERE id = ?", (grant_id,)).rowcount)

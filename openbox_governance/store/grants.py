"""Approvals given ahead of time."""

import dataclasses
from dataclasses import dataclass

from .clock import now
from .database import Transaction


@dataclass(frozen=True, slots=True)
class StoredGrant:
    """A grant for one rule, or for one exact call, whose `fingerprint` is a keyed hash."""

    id: str
    rule_id: str | None
    tool: str | None
    fingerprint: str | None
    session: str | None
    granted_by: str
    granted_at: int
    expires_at: int | None


_FIELDS = [field.name for field in dataclasses.fields(StoredGrant)]
_COLUMNS = ", ".join(_FIELDS)


def add(tx: Transaction, grant: StoredGrant) -> None:
    tx.execute(f"INSERT INTO grants ({_COLUMNS}) VALUES ({', '.join('?' * len(_FIELDS))})", dataclasses.astuple(grant))


def in_force(tx: Transaction) -> list[StoredGrant]:
    sql = f"SELECT {_COLUMNS} FROM grants WHERE expires_at IS NULL OR expires_at > ? ORDER BY granted_at"
    return [StoredGrant(*row) for row in tx.execute(sql, (now(),)).fetchall()]


def remove(tx: Transaction, grant_id: str) -> bool:
    return bool(tx.execute("DELETE FROM grants WHERE id = ?", (grant_id,)).rowcount)

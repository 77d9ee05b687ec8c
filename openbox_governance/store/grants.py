"""Approvals given ahead of time."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from .clock import now
from .database import Transaction
from .runs import NO_LIMIT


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
_END = "COALESCE(expires_at, 9000000000000000000)"


def add(tx: Transaction, grant: StoredGrant) -> None:
    tx.execute(f"INSERT INTO grants ({_COLUMNS}) VALUES ({', '.join('?' * len(_FIELDS))})", dataclasses.astuple(grant))


def in_force(tx: Transaction, limit: int = NO_LIMIT) -> list[StoredGrant]:
    """Oldest first. If there are more than `limit`, those that end first."""
    return _select(tx, f"{_END} > ? ORDER BY {_END} LIMIT ?", now(), limit)


def usable(tx: Transaction, sessions: Sequence[str], calls: Sequence[str]) -> list[StoredGrant]:
    """Those in force for every session or for one of these, that cover a rule or one of these calls."""
    where = f"{_unset_or_among('session', sessions)} AND {_unset_or_among('fingerprint', calls)} AND {_END} > ?"
    return _select(tx, where, *sessions, *calls, now())


def tools_covered(tx: Transaction, sessions: Sequence[str]) -> set[str]:
    """The tools of which some call has a grant in force, for every session or for one of these."""
    where = f"tool = ? AND {_unset_or_among('session', sessions)} AND {_END} > ?"
    # The order is the index's. Without it, PostgreSQL reads the table in the hope of an early match.
    sql = f"SELECT 1 FROM grants WHERE {where} ORDER BY COALESCE(session, ''), {_END} LIMIT 1"
    covered, tool = set(), ""
    # From one tool to the next through the index, since there may be many grants for few tools.
    while tool := tx.execute("SELECT min(tool) FROM grants WHERE tool > ?", (tool,)).fetchone()[0]:
        if tx.execute(sql, (tool, *sessions, now())).fetchone():
            covered.add(tool)
    return covered


def remove(tx: Transaction, grant_id: str) -> bool:
    return bool(tx.execute("DELETE FROM grants WHERE id = ?", (grant_id,)).rowcount)


def _unset_or_among(column: str, values: Sequence[str]) -> str:
    return f"COALESCE({column}, '') IN (''{', ?' * len(values)})"


def _select(tx: Transaction, where: str, *parameters: str | int) -> list[StoredGrant]:
    rows = tx.execute(f"SELECT {_COLUMNS} FROM grants WHERE {where}", parameters).fetchall()
    return sorted((StoredGrant(*row) for row in rows), key=lambda grant: grant.granted_at)

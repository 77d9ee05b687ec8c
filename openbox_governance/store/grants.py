"""Approvals given ahead of time."""

import dataclasses
import math
from collections.abc import Sequence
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
    # The session's name whichever key it is under. `session` is often its name under one key.
    shared_session: str | None = None
    # How the giver was known, with the groups that the identity provider gave them, as JSON.
    credentials: str | None = None
    # The request that it was given with, if any.
    request_id: str | None = None

    @property
    def public_id(self) -> str:
        """The rows that grant the same thing share the part of their id before the dot."""
        return self.id.partition(".")[0]

    @property
    def end(self) -> float:
        return math.inf if self.expires_at is None else self.expires_at


_FIELDS = [field.name for field in dataclasses.fields(StoredGrant)]
_COLUMNS = ", ".join(_FIELDS)
_END = "COALESCE(expires_at, 9000000000000000000)"


def add(tx: Transaction, grant: StoredGrant) -> None:
    tx.execute(f"INSERT INTO grants ({_COLUMNS}) VALUES ({', '.join('?' * len(_FIELDS))})", dataclasses.astuple(grant))


def in_force(tx: Transaction) -> list[StoredGrant]:
    """Oldest first."""
    return joined(_select(tx, f"{_END} > ? ORDER BY {_END}", now()))


def newest_first(tx: Transaction, before: tuple[int, str], limit: int) -> list[StoredGrant]:
    """The latest row in force of each grant, if its time and id come before these."""
    same = f"substr(later.id, 1, 16) = substr(grants.id, 1, 16) AND {_END} > ?"
    later = f"SELECT 1 FROM grants AS later WHERE {same} AND (granted_at, id) > (grants.granted_at, grants.id)"
    # With the sum, a page is read in order. The index of ends would mean sorting all that are in force.
    where = f"(granted_at, id) < (?, ?) AND {_END} + 0 > ? AND NOT EXISTS ({later})"
    sql = f"SELECT {_COLUMNS} FROM grants WHERE {where} ORDER BY granted_at DESC, id DESC LIMIT ?"
    return [StoredGrant(*row) for row in tx.execute(sql, (*before, now(), now(), limit)).fetchall()]


def rows_of(tx: Transaction, public_id: str) -> list[StoredGrant]:
    """One grant's rows that are in force, oldest first."""
    return _select(tx, f"substr(id, 1, 16) = ? AND {_END} + 0 > ?", public_id, now())


def usable(tx: Transaction, sessions: Sequence[str], calls: Sequence[str]) -> list[StoredGrant]:
    """Those in force for every session or for one of these, that cover a rule or one of these calls."""
    where = f"{_unset_or_among('session', sessions)} AND {_unset_or_among('fingerprint', calls)} AND {_END} > ?"
    return _select(tx, where, *sessions, *calls, now())


def covering_the_same(tx: Transaction, grant: StoredGrant) -> list[StoredGrant]:
    """Those in force for just the rule or call that this one covers, in its session or, if it has none, in all."""
    sessions = [name for name in (grant.session, grant.shared_session) if name]
    found = usable(tx, sessions, [grant.fingerprint] if grant.fingerprint else [])
    if grant.shared_session:
        found += _select(tx, f"shared_session = ? AND {_END} > ?", grant.shared_session, now())
    covers = (grant.rule_id, grant.fingerprint, grant.session is None)
    same = {each.id: each for each in found if (each.rule_id, each.fingerprint, each.session is None) == covers}
    return sorted(same.values(), key=lambda each: each.granted_at)


def with_id(tx: Transaction, public_id: str) -> list[StoredGrant]:
    # Not a range of ids, because PostgreSQL may sort this column by a language's rules.
    return _select(tx, "id = ? OR id LIKE ?", public_id, f"{public_id}.%")


def joined(rows: Sequence[StoredGrant]) -> list[StoredGrant]:
    """One for each public id, as people see it: with all its givers, from the first start to the last end."""
    by_id: dict[str, list[StoredGrant]] = {}
    for row in rows:
        by_id.setdefault(row.public_id, []).append(row)
    return [
        dataclasses.replace(
            same[0],
            id=public_id,
            granted_by=", ".join(dict.fromkeys(row.granted_by for row in same)),
            expires_at=max(same, key=lambda row: row.end).expires_at,
        )
        for public_id, same in by_id.items()
    ]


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

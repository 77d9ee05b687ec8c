"""The real values behind reversible masks. They are kept apart from the record, by scope: a run, or a session."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from .clock import now
from .database import Transaction
from .leases import DETACHED

# A step of `schema`, so it never changes.
PLACEHOLDER_TABLES = """
CREATE TABLE placeholder_scopes (
    scope TEXT PRIMARY KEY, version TEXT NOT NULL, keep BIGINT NOT NULL, expires_at BIGINT NOT NULL
) {compact};
CREATE INDEX placeholder_scopes_by_end ON placeholder_scopes (expires_at);
CREATE TABLE placeholder_runs (run_id {id} PRIMARY KEY, scope TEXT NOT NULL, top_id TEXT NOT NULL) {compact};
CREATE INDEX placeholder_runs_by_scope ON placeholder_runs (scope);
CREATE TABLE placeholders (
    scope TEXT NOT NULL, placeholder TEXT NOT NULL, value TEXT, run_id TEXT NOT NULL, held_by TEXT,
    PRIMARY KEY (scope, placeholder)
)
"""

_OPEN_RUN = (
    "SELECT 1 FROM placeholder_runs AS member JOIN runs ON runs.run_id = member.run_id "
    "WHERE member.scope = {} AND runs.ended_at IS NULL"
)
# A detached run may never end, so it does not hold its values beyond their time.
_IN_USE = f"{_OPEN_RUN.format('placeholder_scopes.scope')} AND COALESCE(runs.holder, '') <> '{DETACHED}'"
_IS_EXPIRED = f"expires_at <= ? AND NOT EXISTS ({_IN_USE})"


@dataclass(frozen=True, slots=True)
class Member:
    """A run's place in a scope. `top_id` is the run itself, or the one above it that it takes its scope from."""

    scope: str
    top_id: str


@dataclass(frozen=True, slots=True)
class Kept:
    """A placeholder. With no `value` its name is only taken. `run_id` is the top run that issued it.

    `held_by` is None once the model may have seen it. Until then it is the id of the request that decides that, or ""
    if what held the value was refused.
    """

    name: str
    value: str | None
    run_id: str
    held_by: str | None = None


def of_run_alone(root_id: str) -> str:
    """The scope of a run that has no session."""
    return f"run {root_id}"


def member(tx: Transaction, run_id: str) -> Member | None:
    row = tx.execute("SELECT scope, top_id FROM placeholder_runs WHERE run_id = ?", (run_id,)).fetchone()
    return Member(*row) if row else None


def lock(tx: Transaction, scope: str) -> None:
    """A session's runs are in different lanes, and two of them must not give one number to different values."""
    tx.lock(f"placeholders {scope}")


def join(tx: Transaction, run_id: str, place: Member, keep_seconds: float) -> None:
    """Hold the scope's lock. A scope whose time has passed starts afresh."""
    drop_if_expired(tx, place.scope)
    keep = round(keep_seconds * 1e6)
    tx.execute(
        "INSERT INTO placeholder_scopes (scope, version, keep, expires_at) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (scope) DO UPDATE SET keep = excluded.keep, expires_at = excluded.expires_at",
        (place.scope, secrets.token_hex(8), keep, now() + keep),
    )
    sql = "INSERT INTO placeholder_runs (run_id, scope, top_id) VALUES (?, ?, ?)"
    tx.execute(sql, (run_id, place.scope, place.top_id))


def version(tx: Transaction, scope: str) -> str | None:
    """It changes with every change to the scope's placeholders."""
    row = tx.execute("SELECT version FROM placeholder_scopes WHERE scope = ?", (scope,)).fetchone()
    return str(row[0]) if row else None


def of_scope(tx: Transaction, scope: str) -> list[Kept]:
    sql = (
        "SELECT placeholder, value, kept.run_id, held_by, state FROM placeholders AS kept "
        "LEFT JOIN approvals ON approvals.id = held_by WHERE scope = ? ORDER BY length(placeholder), placeholder"
    )
    return [
        Kept(name, value and json.loads(value), run_id, None if state == "used" else held_by)
        for name, value, run_id, held_by, state in tx.execute(sql, (scope,)).fetchall()
    ]


def put(tx: Transaction, scope: str, changed: Iterable[Kept]) -> None:
    sql = (
        "INSERT INTO placeholders (scope, placeholder, value, run_id, held_by) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (scope, placeholder) DO UPDATE SET value = excluded.value, held_by = excluded.held_by"
    )
    for each in changed:
        # As JSON, because a text column takes no NUL and no lone surrogate.
        tx.defer(sql, (scope, each.name, each.value and json.dumps(each.value), each.run_id, each.held_by))
    _note_change(tx, scope)


def restart_keep(tx: Transaction, run_id: str) -> None:
    its_scope = "SELECT scope FROM placeholder_runs WHERE run_id = ?"
    tx.defer(f"UPDATE placeholder_scopes SET expires_at = keep + ? WHERE scope = ({its_scope})", (now(), run_id))


def end_run(tx: Transaction, run_id: str, root_id: str) -> None:
    """A session's `keep` starts now. The values of a run with no session go with the last of it and its sub-agents."""
    restart_keep(tx, run_id)
    alone = of_run_alone(root_id)
    others = f"{_OPEN_RUN.format('?')} AND runs.run_id <> ?"
    tx.defer(f"DELETE FROM placeholders WHERE scope = ? AND NOT EXISTS ({others})", (alone, alone, run_id))


def expired(tx: Transaction, limit: int) -> list[str]:
    """The scopes whose time has passed, and that no open run uses."""
    sql = f"SELECT scope FROM placeholder_scopes WHERE {_IS_EXPIRED} ORDER BY expires_at LIMIT ?"
    return [row[0] for row in tx.execute(sql, (now(), limit)).fetchall()]


def drop_if_expired(tx: Transaction, scope: str) -> None:
    sql = f"SELECT scope FROM placeholder_scopes WHERE scope = ? AND {_IS_EXPIRED}"
    if not tx.execute(sql, (scope, now())).fetchone():
        return
    if not tx.execute(_OPEN_RUN.format("?"), (scope,)).fetchone():
        _drop(tx, scope)
        return
    # The run may go on, so the names stay taken.
    tx.execute("UPDATE placeholders SET value = NULL WHERE scope = ?", (scope,))
    tx.execute("UPDATE placeholder_scopes SET expires_at = keep + ? WHERE scope = ?", (now(), scope))
    _note_change(tx, scope)


def erase(tx: Transaction, run_id: str, *, whole_session: bool) -> None:
    """Delete the values that this run issued, or all that it could see. While other runs remain, names stay taken."""
    if (place := member(tx, run_id)) is None:
        return
    lock(tx, place.scope)
    tx.execute("DELETE FROM placeholder_runs WHERE run_id = ?", (run_id,))
    if tx.execute("SELECT run_id FROM placeholder_runs WHERE scope = ? LIMIT 1", (place.scope,)).fetchone() is None:
        _drop(tx, place.scope)
        return
    sql = "UPDATE placeholders SET value = NULL WHERE scope = ?"
    tx.execute(*((sql, (place.scope,)) if whole_session else (f"{sql} AND run_id = ?", (place.scope, run_id))))
    _note_change(tx, place.scope)


def _note_change(tx: Transaction, scope: str) -> None:
    tx.defer("UPDATE placeholder_scopes SET version = ? WHERE scope = ?", (secrets.token_hex(8), scope))


def _drop(tx: Transaction, scope: str) -> None:
    for table in ("placeholders", "placeholder_runs", "placeholder_scopes"):
        tx.execute(f"DELETE FROM {table} WHERE scope = ?", (scope,))

"""Requests for approval. `private` holds unmasked values, outside the record, and is cleared when the run ends."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal

from .clock import now
from .database import Transaction
from .runs import NO_LIMIT

State = Literal["pending", "approved", "rejected", "expired", "cancelled", "used", "overruled"]
# The notes of a cancelled request that say why, for those who read it back. Stores hold them, so they must not change.
NOT_COVERED = "It does not cover the call as it now stands."
WENT_AHEAD = "Its call went ahead unchecked, during an outage."
RESTORED = "The store was restored from a backup, and the call may have run since that was taken."
CALL_ENDED, RUN_ENDED = ABANDONED_NOTES = ("Its call ended without it.", "Its run ended without it.")


@dataclass(slots=True)
class Request:
    id: str
    run_id: str
    activity_id: str
    event: str
    tool: str
    rule_id: str | None
    reason: str
    state: State
    fingerprint: str
    session: str | None
    requested_at: int
    expires_at: int
    decided_by: str | None
    decided_at: int | None
    note: str | None
    identity: str = dataclasses.field(default="", kw_only=True)
    private: dict[str, Any]


_FIELDS = [field.name for field in dataclasses.fields(Request)]
_COLUMNS = ", ".join(_FIELDS)


def add(tx: Transaction, request: Request) -> None:
    values = [*(getattr(request, name) for name in _FIELDS[:-1]), json.dumps(request.private)]
    tx.execute(f"INSERT INTO approvals ({_COLUMNS}) VALUES ({', '.join('?' * len(values))})", values)
    if tx.cache:
        tx.cache.without_requests.discard(request.run_id)


def change(tx: Transaction, request: Request, *, private: dict[str, Any], fingerprint: str | None = None) -> None:
    request.private, request.fingerprint = private, fingerprint or request.fingerprint
    values = (json.dumps(private), request.fingerprint, request.id)
    tx.execute("UPDATE approvals SET private = ?, fingerprint = ? WHERE id = ?", values)


def set_state(tx: Transaction, request: Request, state: State, note: str | None, by: str | None) -> None:
    """For the state machine in `engine/approvals.py` alone. `by` is the person who decided, if one did."""
    request.state, request.note = state, note
    if by is not None:
        request.decided_by, request.decided_at = by, now()
    values = (state, note, request.decided_by, request.decided_at, request.id)
    tx.execute("UPDATE approvals SET state = ?, note = ?, decided_by = ?, decided_at = ? WHERE id = ?", values)


def find(tx: Transaction, approval_id: str) -> Request | None:
    return next(iter(_select(tx, "id = ?", approval_id)), None)


def polled(tx: Transaction, run_id: str, name: str) -> Request | None:
    """By its own id, or else the newest request of the activity with that id."""
    if (request := find(tx, name)) is not None and request.run_id == run_id:
        return request
    newest = "run_id = ? AND activity_id = ? ORDER BY requested_at DESC LIMIT 1"
    return next(iter(_select(tx, newest, run_id, name)), None)


def pending(tx: Transaction, after: Request | None = None, limit: int | None = None) -> list[Request]:
    """The requests that wait, oldest first. `after` only marks a place, so it need not wait any more."""
    place = (after.requested_at, after.id) if after else (0, "")
    # With the sum, a page is read in order. The index of deadlines would mean sorting all that wait.
    deadline = "expires_at" if limit is None else "expires_at + 0"
    where = f"state = 'pending' AND {deadline} > ? AND (requested_at, id) > (?, ?)"
    return _select(tx, f"{where} ORDER BY requested_at, id LIMIT ?", now(), *place, min(limit or NO_LIMIT, NO_LIMIT))


def overdue(tx: Transaction, limit: int) -> list[Request]:
    """The requests that are past their deadlines, and not yet marked as expired."""
    return _select(tx, "state = 'pending' AND expires_at <= ? ORDER BY expires_at LIMIT ?", now(), limit)


def newest_first(tx: Transaction, after: Request | None, limit: int) -> list[Request]:
    place = (after.requested_at, after.id) if after else (2**62, "")
    order = "ORDER BY requested_at DESC, id DESC LIMIT ?"
    return _select(tx, f"(requested_at, id) < (?, ?) {order}", *place, min(limit, NO_LIMIT))


def count_pending(tx: Transaction) -> int:
    sql = "SELECT count(*) FROM approvals WHERE state = 'pending' AND expires_at > ?"
    return int(tx.execute(sql, (now(),)).fetchone()[0])


def any_pending_under(tx: Transaction, run_id: str) -> bool:
    """Whether a request of this run, or of a sub-agent at any depth, still waits for a person."""
    sql = (
        "WITH RECURSIVE family (id) AS (SELECT run_id FROM runs WHERE run_id = ? "
        "UNION SELECT run_id FROM runs JOIN family ON parent_id = family.id) "
        "SELECT 1 FROM family CROSS JOIN approvals "
        "WHERE run_id = family.id AND state = 'pending' AND expires_at > ? LIMIT 1"
    )
    return tx.execute(sql, (run_id, now())).fetchone() is not None


def runs_with_open_requests(tx: Transaction) -> list[str]:
    sql = "SELECT DISTINCT run_id FROM approvals WHERE state IN ('pending', 'approved')"
    return [run_id for (run_id,) in tx.execute(sql).fetchall()]


def of_run(tx: Transaction, run_id: str) -> list[Request]:
    if (cache := tx.cache) and run_id in cache.without_requests:
        return []
    found = _select(tx, "run_id = ? ORDER BY requested_at", run_id)
    if cache and not found and run_id in cache.runs:
        cache.without_requests.add(run_id)
    return found


def of_activity(tx: Transaction, run_id: str, activity_id: str) -> list[Request]:
    return _select(tx, "run_id = ? AND activity_id = ? ORDER BY requested_at", run_id, activity_id)


def remove(tx: Transaction, approval_id: str) -> None:
    for table in ("approvals", "waiting_requests", "approval_polls"):
        tx.execute(f"DELETE FROM {table} WHERE id = ?", (approval_id,))


def _select(tx: Transaction, where: str, *parameters: Any) -> list[Request]:
    rows = tx.execute(f"SELECT {_COLUMNS} FROM approvals WHERE {where}", parameters).fetchall()
    return [Request(**dict(zip(_FIELDS, (*row[:-1], json.loads(row[-1] or "{}")), strict=True))) for row in rows]

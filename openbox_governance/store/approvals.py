"""Requests for approval."""

import json
from dataclasses import dataclass
from typing import Any

from .clock import now
from .database import Transaction


@dataclass(frozen=True, slots=True)
class Approval:
    id: str
    run_id: str
    activity_id: str
    tool: str
    args: dict[str, Any]
    rule_id: str | None
    reason: str
    state: str
    note: str | None
    expires_at: int


def add(tx: Transaction, a: Approval) -> None:
    values = (
        a.id,
        a.run_id,
        a.activity_id,
        a.tool,
        json.dumps(a.args),
        a.rule_id,
        a.reason,
        a.state,
        a.expires_at,
    )
    tx.execute("INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)", values)


def pending(tx: Transaction) -> list[Approval]:
    return _select(tx, "state = 'pending' AND expires_at > ? ORDER BY expires_at", now())


def of_activity(tx: Transaction, run_id: str, activity_id: str) -> Approval | None:
    return next(iter(_select(tx, "run_id = ? AND ? IN (id, activity_id)", run_id, activity_id)), None)


def decide(tx: Transaction, approval_id: str, state: str, note: str | None) -> Approval | None:
    """The first decision wins. A later one gets None."""
    changed = tx.execute(
        "UPDATE approvals SET state = ?, note = ? WHERE id = ? AND state = 'pending' AND expires_at > ?",
        (state, note, approval_id, now()),
    )
    return _select(tx, "id = ?", approval_id)[0] if changed.rowcount else None


def drop_of_run(tx: Transaction, run_id: str) -> None:
    tx.execute("DELETE FROM approvals WHERE run_id = ?", (run_id,))


def _select(tx: Transaction, where: str, *parameters: Any) -> list[Approval]:
    rows = tx.execute(f"SELECT * FROM approvals WHERE {where}", parameters).fetchall()
    return [Approval(r[0], r[1], r[2], r[3], json.loads(r[4]), r[5], r[6], r[7], r[8], r[9]) for r in rows]

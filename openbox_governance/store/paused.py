"""The saved state of paused runs. It holds unmasked text, so it is no part of the record."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import leases, runs
from .clock import now
from .database import Transaction

# How long a claim on a state that the server keeps lasts without being renewed. Taking over a spent state can only end
# its run, which may be alive behind a short outage, so that waits longer.
CLAIM_SECONDS = 30.0
SPENT_CLAIM_SECONDS = 300.0

# When the run's last undecided request expires. `waits_until` is a copy, so that an index finds the ready runs.
_LAST_DEADLINE = (
    "COALESCE((SELECT max(expires_at) FROM approvals WHERE run_id = paused_waits.run_id AND state = 'pending'), 0)"
)
_WITH_OWNERS = "paused LEFT JOIN paused_owners USING (run_id)"
_IS_DUE = f"run_id IN (SELECT run_id FROM paused_waits WHERE waits_until <= ? AND {_LAST_DEADLINE} <= ?)"


@dataclass(frozen=True, slots=True)
class Saved:
    run_id: str
    workflow_id: str
    agent: str
    approval_ids: tuple[str, ...]
    paused_at: int
    holder: str | None
    claimed_at: int | None
    spent: bool
    # None for a client of the server, whose store does not hold the run itself.
    identity: str | None = None
    # Of a state that the server keeps: its agent, and the token that saved it. Its holder is then a token too.
    owner: str | None = None
    saved_by: str | None = None

    def is_held(self) -> bool:
        """Whether a live process is resuming it. One that cannot be seen from here counts until its lease runs out."""
        if self.claimed_at is None:
            return False
        if self.owner:
            return self.claimed_at > _lapsed_before(is_spent=self.spent)
        alive = leases.is_alive(self.holder)
        return self.claimed_at > now() - leases.LEASE_SECONDS * 1e6 if alive is None else alive


def put(
    tx: Transaction,
    run_id: str,
    workflow_id: str,
    agent: str,
    state: Any,
    marks: Mapping[str, Sequence[str]],
    *,
    owner: str | None = None,
    saved_by: str | None = None,
) -> None:
    if (run := runs.find_locked(tx, run_id)) is not None:
        runs.change(tx, run, holder=None)  # it outlives this process, so no sweep needs to look at it
    drop(tx, run_id)
    values = (run_id, workflow_id, agent, json.dumps(state), json.dumps(list(marks)), now())
    columns = "run_id, workflow_id, agent, state, approval_ids, paused_at, spent"
    tx.execute(f"INSERT INTO paused ({columns}) VALUES (?, ?, ?, ?, ?, ?, 0)", values)
    if owner:
        tx.execute("INSERT INTO paused_owners (run_id, owner, saved_by) VALUES (?, ?, ?)", (run_id, owner, saved_by))
    tx.execute("INSERT INTO paused_waits (run_id, waits_until) VALUES (?, 0)", (run_id,))
    note_wait(tx, run_id)
    for approval_id, names in marks.items():
        for mark in names:
            tx.execute(
                "INSERT INTO paused_calls (run_id, approval_id, mark) VALUES (?, ?, ?)", (run_id, approval_id, mark)
            )


def find(tx: Transaction, run_id: str) -> Saved | None:
    return next(iter(_select(tx, "run_id = ?", run_id)), None)


def find_locked(tx: Transaction, run_id: str) -> Saved | None:
    tx.lock(f"paused {run_id}")
    return find(tx, run_id)


def run_ids(tx: Transaction) -> list[str]:
    """Every run that has a saved state here, or that is paused with its state elsewhere."""
    sql = "SELECT run_id FROM paused UNION SELECT run_id FROM runs WHERE ended_at IS NULL AND status = 'paused'"
    return [run_id for (run_id,) in tx.execute(sql).fetchall()]


def waiting(tx: Transaction) -> list[Saved]:
    """The runs that nobody is resuming, and that have no undecided request in this store.

    One whose process died in a call is included, so that a resume reports it.
    """
    return [saved for saved in _select(tx, f"owner IS NULL AND {_IS_DUE}", now(), now()) if not saved.is_held()]


def waiting_for(tx: Transaction, owner: str, after: tuple[int, str], limit: int) -> list[Saved]:
    """As `waiting`, for one agent of the server: the page that follows this time of pausing and run id."""
    is_free = "(claimed_at IS NULL OR (spent = 0 AND claimed_at <= ?) OR claimed_at <= ?)"
    where = f"owner = ? AND {_IS_DUE} AND {is_free} AND (paused_at, run_id) > (?, ?)"
    lapsed = (_lapsed_before(is_spent=False), _lapsed_before(is_spent=True))
    return _select(tx, where, owner, now(), now(), *lapsed, *after, limit=limit)


def note_wait(tx: Transaction, run_id: str) -> None:
    """Call this when the run is saved, and when one of its requests stops waiting."""
    tx.execute(f"UPDATE paused_waits SET waits_until = {_LAST_DEADLINE} WHERE run_id = ?", (run_id,))


def is_saved(tx: Transaction, run_id: str) -> bool:
    """Whether the run can still be resumed from here."""
    saved = find(tx, run_id)
    return saved is not None and not saved.spent


def claim(tx: Transaction, run_id: str, holder: str) -> Any:
    """Returns the state as it was put."""
    tx.execute("UPDATE paused SET holder = ?, claimed_at = ? WHERE run_id = ?", (holder, now(), run_id))
    return json.loads(tx.execute("SELECT state FROM paused WHERE run_id = ?", (run_id,)).fetchone()[0])


def renew(tx: Transaction, run_id: str) -> None:
    tx.execute("UPDATE paused SET claimed_at = ? WHERE run_id = ?", (now(), run_id))


def release(tx: Transaction, run_id: str) -> None:
    tx.execute("UPDATE paused SET holder = NULL, claimed_at = NULL WHERE run_id = ?", (run_id,))


def commit(tx: Transaction, run_id: str, holder: str) -> bool:
    """False when the claim has passed to another process, or the run has been cancelled."""
    sql = "UPDATE paused SET spent = 1, claimed_at = ? WHERE run_id = ? AND holder = ?"
    return bool(tx.execute(sql, (now(), run_id, holder)).rowcount)


def holding(tx: Transaction, marks: Sequence[str]) -> list[tuple[str, str, str]]:
    sql = (
        "SELECT workflow_id, run_id, approval_id FROM paused_calls JOIN paused USING (run_id) "
        f"WHERE spent = 0 AND mark IN ({', '.join('?' * len(marks))})"
    )
    return tx.execute(sql, marks).fetchall()


def drop(tx: Transaction, run_id: str) -> None:
    tx.lock(f"paused {run_id}")
    if tx.execute("DELETE FROM paused WHERE run_id = ?", (run_id,)).rowcount:
        tx.execute("DELETE FROM paused_calls WHERE run_id = ?", (run_id,))
        tx.execute("DELETE FROM paused_owners WHERE run_id = ?", (run_id,))
        tx.execute("DELETE FROM paused_waits WHERE run_id = ?", (run_id,))


def _lapsed_before(*, is_spent: bool) -> int:
    return now() - round((SPENT_CLAIM_SECONDS if is_spent else CLAIM_SECONDS) * 1e6)


def _select(tx: Transaction, where: str, *parameters: Any, limit: int = runs.NO_LIMIT) -> list[Saved]:
    columns = "run_id, workflow_id, agent, approval_ids, paused_at, holder, claimed_at, spent"
    columns += ", (SELECT identity FROM runs WHERE runs.run_id = paused.run_id), owner, saved_by"
    sql = f"SELECT {columns} FROM {_WITH_OWNERS} WHERE {where} ORDER BY paused_at, run_id LIMIT ?"
    rows = tx.execute(sql, (*parameters, limit)).fetchall()
    return [Saved(r[0], r[1], r[2], tuple(json.loads(r[3])), r[4], r[5], r[6], bool(r[7]), *r[8:]) for r in rows]

"""What each call of an open run has added to limits, so that it can be given back if the call never starts."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from .database import Transaction

_NOT_RUN = "null"
_KEEP = (
    "INSERT INTO reservations (run_id, activity_id, charges) VALUES (?, ?, ?) "
    "ON CONFLICT (run_id, activity_id) DO UPDATE SET charges = excluded.charges"
)


class Reserved(NamedTuple):
    """One charge. `account` and `at` name its row."""

    rule_id: str
    account: str
    at: int
    amount: Decimal


def keep(tx: Transaction, run_id: str, activity_id: str, charges: Sequence[Reserved]) -> None:
    tx.defer(_KEEP, (run_id, activity_id, json.dumps(charges, default=str)))


def release(tx: Transaction, run_id: str, activity_id: str) -> list[Reserved]:
    """Mark the call as not run. Returns its charges, the first time only."""
    kept = _kept(tx, run_id, activity_id)
    tx.defer(_KEEP, (run_id, activity_id, _NOT_RUN))
    return _read(kept or _NOT_RUN)


def is_released(tx: Transaction, run_id: str, activity_id: str) -> bool:
    return _kept(tx, run_id, activity_id) == _NOT_RUN


def accounts(tx: Transaction) -> set[str]:
    """The accounts to which something may yet be given back."""
    return {
        each.account for (kept,) in tx.execute("SELECT charges FROM reservations").fetchall() for each in _read(kept)
    }


def drop_of_run(tx: Transaction, run_id: str) -> None:
    tx.defer("DELETE FROM reservations WHERE run_id = ?", (run_id,))


def _kept(tx: Transaction, run_id: str, activity_id: str) -> str | None:
    sql = "SELECT charges FROM reservations WHERE run_id = ? AND activity_id = ?"
    row = tx.execute(sql, (run_id, activity_id)).fetchone()
    return str(row[0]) if row else None


def _read(kept: str) -> list[Reserved]:
    return [Reserved(rule_id, account, at, Decimal(amount)) for rule_id, account, at, amount in json.loads(kept) or ()]

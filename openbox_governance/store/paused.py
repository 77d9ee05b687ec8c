"""The saved state of paused runs. It holds unmasked text, so it is no part of the record."""

import json
from collections.abc import Sequence
from typing import Any

from .clock import now
from .database import Transaction


def put(tx: Transaction, run_id: str, agent: str, state: dict[str, Any], approval_ids: Sequence[str]) -> None:
    drop(tx, run_id)
    values = (run_id, agent, json.dumps(state), json.dumps(list(approval_ids)), now())
    tx.execute("INSERT INTO paused VALUES (?, ?, ?, ?, ?, NULL)", values)


def claim(tx: Transaction, run_id: str, holder: str) -> dict[str, Any] | None:
    if not tx.execute("UPDATE paused SET holder = ? WHERE run_id = ? AND holder IS NULL", (holder, run_id)).rowcount:
        return None
    state: dict[str, Any] = json.loads(tx.execute("SELECT state FROM paused WHERE run_id = ?", (run_id,)).fetchone()[0])
    return state


def is_saved(tx: Transaction, run_id: str) -> bool:
    return tx.execute("SELECT 1 FROM paused WHERE run_id = ?", (run_id,)).fetchone() is not None


def give_back(tx: Transaction, run_id: str) -> None:
    tx.execute("UPDATE paused SET holder = NULL WHERE run_id = ?", (run_id,))


def drop(tx: Transaction, run_id: str) -> None:
    tx.execute("DELETE FROM paused WHERE run_id = ?", (run_id,))

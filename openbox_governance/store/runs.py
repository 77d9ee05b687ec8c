"""Runs, and whether each may go on."""

from dataclasses import dataclass

from .clock import now
from .database import Transaction


@dataclass(frozen=True, slots=True)
class Run:
    run_id: str
    workflow_id: str
    parent_id: str | None
    agent: str
    status: str = "running"
    halted: str | None = None


_COLUMNS = "run_id, workflow_id, parent_id, agent, status, halted"


def find(tx: Transaction, run_id: str) -> Run | None:
    row = tx.execute(f"SELECT {_COLUMNS} FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    return Run(*row) if row else None


def latest(tx: Transaction) -> Run | None:
    row = tx.execute(f"SELECT {_COLUMNS} FROM runs ORDER BY started_at DESC LIMIT 1").fetchone()
    return Run(*row) if row else None


def add(tx: Transaction, run: Run) -> None:
    tx.execute(
        f"INSERT INTO runs ({_COLUMNS}, started_at) VALUES (?, ?, ?, ?, ?, NULL, ?)",
        (run.run_id, run.workflow_id, run.parent_id, run.agent, run.status, now()),
    )


def halt(tx: Transaction, run_id: str, reason: str) -> None:
    tx.execute("UPDATE runs SET halted = ? WHERE run_id = ? AND halted IS NULL", (reason, run_id))


def end(tx: Transaction, run_id: str, status: str) -> None:
    tx.execute("UPDATE runs SET status = ?, ended_at = ? WHERE run_id = ?", (status, now(), run_id))

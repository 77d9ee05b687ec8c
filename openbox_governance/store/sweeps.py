"""The times of the last few sweeps that found a silent run. They show when the store could be written."""

from collections.abc import Sequence

from .database import Transaction


def times(tx: Transaction) -> list[int]:
    """Oldest first."""
    row = tx.execute("SELECT value FROM settings WHERE name = 'sweeps'").fetchone()
    return [int(at) for at in row[0].split()] if row else []


def keep(tx: Transaction, moments: Sequence[int]) -> None:
    sql = "INSERT INTO settings (name, value) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.execute(sql, ("sweeps", " ".join(map(str, moments))))

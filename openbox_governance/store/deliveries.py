"""The queue of webhooks and notices. A delivery names a record and a destination, and holds no text or address."""

from dataclasses import dataclass

from . import records
from .clock import now
from .database import Transaction

# A destination that no server has had among its flags for this long is forgotten, and nothing more is queued for it.
KEPT_SECONDS = 7 * 86400
# One that no server has had for this long is not being served.
SERVED_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Delivery:
    destination: str
    record_id: int
    attempts: int


@dataclass(frozen=True, slots=True)
class Backlog:
    waiting: int
    # 0 when none waits.
    oldest_seconds: float


def queue(tx: Transaction, record_id: int) -> None:
    """Queue this record for every destination. Any process calls it, in the transaction that appends the record."""
    tx.execute(
        "INSERT INTO deliveries (destination, record_id, queued_at, due_at, attempts) "
        "SELECT id, ?, ?, ?, 0 FROM destinations WHERE is_gone = 0 AND seen_at > ?",
        (record_id, at := now(), at, _from_now(-KEPT_SECONDS)),
    )


def backlog(tx: Transaction) -> Backlog:
    """The deliveries that wait for the destinations that some server is serving."""
    sql = "SELECT count(*), min(queued_at) FROM deliveries JOIN destinations ON id = destination"
    count, oldest = tx.execute(f"{sql} WHERE is_gone = 0 AND seen_at > ?", (_from_now(-SERVED_SECONDS),)).fetchone()
    return Backlog(count, max(now() - oldest, 0) / 1e6 if count else 0.0)


def keep_destination(tx: Transaction, destination: str, label: str) -> None:
    """Add it, or note that a server still has it."""
    tx.execute(
        "INSERT INTO destinations (id, label, seen_at, is_gone, holder, held_until) VALUES (?, ?, ?, 0, '', 0) "
        "ON CONFLICT (id) DO UPDATE SET label = excluded.label, seen_at = excluded.seen_at",
        (destination, label, now()),
    )


def set_gone(tx: Transaction, destination: str, is_gone: bool) -> None:
    tx.execute("UPDATE destinations SET is_gone = ? WHERE id = ?", (int(is_gone), destination))


def forget_unused(tx: Transaction) -> list[tuple[str, int]]:
    """Delete the destinations that no server has any more. Returns the label of each, and how much waited for it."""
    tx.lock("destinations")  # two replicas would otherwise lock the rows in different orders
    sql = "SELECT id, label FROM destinations WHERE seen_at <= ?"
    forgotten = []
    for destination, label in tx.execute(sql, (_from_now(-KEPT_SECONDS),)).fetchall():
        tx.execute("DELETE FROM destinations WHERE id = ?", (destination,))
        forgotten.append((label, drop_all(tx, destination)))
    return forgotten


def next_due(tx: Transaction, destination: str) -> Delivery | None:
    sql = "SELECT destination, record_id, attempts FROM deliveries WHERE destination = ? AND due_at <= ?"
    row = tx.execute(f"{sql} ORDER BY due_at, record_id LIMIT 1", (destination, now())).fetchone()
    return Delivery(*row) if row else None


def record_of(tx: Transaction, record_id: int) -> records.Record | None:
    row = tx.execute(f"SELECT {records.COLUMNS} FROM records WHERE id = ?", (record_id,)).fetchone()
    return records.record_of(row) if row else None


def is_free(tx: Transaction, destination: str) -> bool:
    sql = "SELECT 1 FROM destinations WHERE id = ? AND is_gone = 0 AND held_until <= ?"
    return tx.execute(sql, (destination, now())).fetchone() is not None


def take_lease(tx: Transaction, destination: str, holder: str, seconds: float) -> bool:
    """Whether this holder now has the destination to itself."""
    sql = "UPDATE destinations SET holder = ?, held_until = ? WHERE id = ? AND is_gone = 0 AND held_until <= ?"
    return bool(tx.execute(sql, (holder, _from_now(seconds), destination, now())).rowcount)


def hold(tx: Transaction, destination: str, holder: str, seconds: float) -> None:
    """Let the lease end this long from now, unless another has taken it. With 0 it is free on any machine's clock."""
    sql = "UPDATE destinations SET held_until = ? WHERE id = ? AND holder = ?"
    tx.execute(sql, (_from_now(seconds) if seconds else 0, destination, holder))


def note_failure(tx: Transaction, delivery: Delivery, wait_seconds: float | None) -> None:
    """With no wait, it keeps its place in the queue."""
    sql = "UPDATE deliveries SET attempts = ?, due_at = COALESCE(?, due_at) WHERE destination = ? AND record_id = ?"
    due_at = None if wait_seconds is None else _from_now(wait_seconds)
    tx.execute(sql, (delivery.attempts + 1, due_at, delivery.destination, delivery.record_id))


def drop(tx: Transaction, delivery: Delivery, older_than_seconds: float | None = None) -> int:
    sql = "DELETE FROM deliveries WHERE destination = ? AND record_id = ? AND queued_at < ?"
    return tx.execute(sql, (delivery.destination, delivery.record_id, _before(older_than_seconds))).rowcount


def drop_all(tx: Transaction, destination: str, older_than_seconds: float | None = None) -> int:
    sql = "DELETE FROM deliveries WHERE destination = ? AND queued_at < ?"
    return tx.execute(sql, (destination, _before(older_than_seconds))).rowcount


def _before(age_seconds: float | None) -> int:
    return 2**62 if age_seconds is None else _from_now(-age_seconds)


def _from_now(seconds: float) -> int:
    return now() + round(seconds * 1e6)

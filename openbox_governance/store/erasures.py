"""Erasing a record's content, and reading back what an erasure covers."""

from .database import Transaction
from .records import ERASURE


def erase(tx: Transaction, record_id: int, erasure_id: int) -> bool:
    """Blank a record's content. False if it was already erased."""
    blank = "name = NULL, verdict = NULL, rule_id = NULL, body = NULL, salt = NULL, erased_by = ?"
    sql = f"UPDATE records SET {blank} WHERE id = ? AND erased_by IS NULL"
    return bool(tx.execute(sql, (erasure_id, record_id)).rowcount)


def erasure_body(tx: Transaction, erasure_id: int) -> str | None:
    row = tx.execute("SELECT body FROM records WHERE id = ? AND kind = ?", (erasure_id, ERASURE)).fetchone()
    return row[0] if row else None


def first_not_erased_by(tx: Transaction, first: int, last: int, erasure_id: int) -> int | None:
    sql = "SELECT min(id) FROM records WHERE id >= ? AND id <= ? AND (erased_by IS NULL OR erased_by <> ?)"
    found: int | None = tx.execute(sql, (first, last, erasure_id)).fetchone()[0]
    return found

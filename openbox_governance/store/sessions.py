"""Who is signed in to the console. Only a hash of each session's secret is kept."""

import secrets

from . import keys
from .clock import now
from .database import Transaction
from .keys import Key, hashed

LIFE_SECONDS = 12 * 3600


def start(tx: Transaction, key: Key) -> str:
    secret = secrets.token_urlsafe(32)
    tx.execute("DELETE FROM console_sessions WHERE expires_at <= ?", (now(),))
    tx.execute(
        "INSERT INTO console_sessions (hash, key_id, expires_at) VALUES (?, ?, ?)",
        (hashed(secret), key.id, now() + LIFE_SECONDS * 10**6),
    )
    return secret


def key_of(tx: Transaction, secret: str) -> Key | None:
    """The key that signed in. None if the session is unknown or expired, or the key was revoked."""
    sql = "SELECT key_id FROM console_sessions WHERE hash = ? AND expires_at > ?"
    row = tx.execute(sql, (hashed(secret), now())).fetchone()
    return keys.by_id(tx, row[0]) if row else None


def end(tx: Transaction, secret: str) -> None:
    tx.execute("DELETE FROM console_sessions WHERE hash = ?", (hashed(secret),))


def end_everyones(tx: Transaction) -> None:
    tx.execute("DELETE FROM console_sessions")

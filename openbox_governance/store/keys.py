"""The server's keys. Only a hash of each is kept: a key has 256 random bits, so a plain hash is enough."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from .clock import now
from .database import Transaction
from .store import Store

ROLES = ("agent", "approver", "auditor", "viewer")


@dataclass(frozen=True, slots=True)
class Key:
    """Agent keys with one name are one agent, so a key can be replaced while its runs are open."""

    id: str
    name: str
    role: str
    created_at: int
    revoked_at: int | None
    # The address that it votes as, on a server with single sign-on.
    person: str | None = None


_KEYS = "id, name, role, created_at, revoked_at, person FROM api_keys LEFT JOIN key_people ON key_id = id"
_SELECT = f"SELECT {_KEYS}"


def create(tx: Transaction, name: str, role: str, person: str | None = None) -> tuple[Key, str]:
    """The key, and its secret, which cannot be read again."""
    key, secret = Key(secrets.token_hex(6), name, role, now(), None, person), f"obx_live_{secrets.token_hex(32)}"
    tx.execute(
        "INSERT INTO api_keys (id, secret_hash, name, role, created_at) VALUES (?, ?, ?, ?, ?)",
        (key.id, hashed(secret), name, role, key.created_at),
    )
    if person is not None:
        tx.execute("INSERT INTO key_people (key_id, person) VALUES (?, ?)", (key.id, person))
    return key, secret


def by_secrets(store: Store, given: Sequence[str]) -> list[Key | None]:
    """In one statement, which on PostgreSQL is one round trip."""
    hashes = {secret: hashed(secret) for secret in set(given)}
    sql = f"SELECT secret_hash, {_KEYS} WHERE secret_hash IN ({', '.join('?' * len(hashes))}) AND revoked_at IS NULL"
    found = {row[0]: Key(*row[1:]) for row in store.query(sql, list(hashes.values()))}
    return [found.get(hashes[secret]) for secret in given]


def by_id(tx: Transaction, key_id: str) -> Key | None:
    row = tx.execute(f"{_SELECT} WHERE id = ? AND revoked_at IS NULL", (key_id,)).fetchone()
    return Key(*row) if row else None


def every(tx: Transaction) -> list[Key]:
    return [Key(*row) for row in tx.execute(f"{_SELECT} ORDER BY created_at").fetchall()]


def revoke(tx: Transaction, key_id: str) -> bool:
    return bool(
        tx.execute("UPDATE api_keys SET revoked_at = ? WHERE id = ? AND revoked_at IS NULL", (now(), key_id)).rowcount
    )


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

"""The console sessions of people whom the identity provider signed in. Only a hash of each secret is kept."""

import json
import secrets
from dataclasses import dataclass

from .clock import now
from .database import Transaction
from .keys import hashed
from .sessions import LIFE_SECONDS


@dataclass(frozen=True, slots=True)
class SignIn:
    issuer: str
    address: str
    groups: tuple[str, ...]


def start(tx: Transaction, sign_in: SignIn, state: str) -> str | None:
    """The session's secret. None if the attempt with this `state` has already started a session."""
    secret, groups = secrets.token_urlsafe(32), json.dumps(sign_in.groups)
    tx.execute("DELETE FROM sign_ins WHERE expires_at <= ?", (now(),))
    added = tx.execute(
        "INSERT INTO sign_ins (state, secret_hash, issuer, address, provider_groups, expires_at) "
        "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (state) DO NOTHING",
        (state, hashed(secret), sign_in.issuer, sign_in.address, groups, now() + LIFE_SECONDS * 10**6),
    )
    return secret if added.rowcount else None


def find(tx: Transaction, secret: str) -> SignIn | None:
    sql = "SELECT issuer, address, provider_groups FROM sign_ins WHERE secret_hash = ? AND expires_at > ?"
    row = tx.execute(sql, (hashed(secret), now())).fetchone()
    return SignIn(row[0], row[1], tuple(json.loads(row[2]))) if row else None


def end(tx: Transaction, secret: str) -> None:
    """The row stays until it expires, so that its attempt cannot be used again."""
    tx.execute("UPDATE sign_ins SET secret_hash = NULL WHERE secret_hash = ?", (hashed(secret),))


def addresses(tx: Transaction) -> list[str]:
    """Of those who have signed in lately, as the provider spelled them."""
    return [row[0] for row in tx.execute("SELECT DISTINCT address FROM sign_ins").fetchall()]


def end_all(tx: Transaction, address: str) -> int:
    """Returns how many sessions were open."""
    sql = "UPDATE sign_ins SET secret_hash = NULL WHERE address = ? AND secret_hash IS NOT NULL AND expires_at > ?"
    return tx.execute(sql, (address, now())).rowcount


def end_everyones(tx: Transaction) -> None:
    tx.execute("UPDATE sign_ins SET secret_hash = NULL")

"""The record of a key's being made or revoked. It never holds the secret or its hash."""

from dataclasses import asdict

from ..store import Transaction, records
from ..store.keys import Key
from ..store.records import Entry

_SAID_OTHERWISE = ("id", "name", "created_at", "revoked_at")


def record_key(tx: Transaction, key: Key, did: str, by: str) -> None:
    about = {name: value for name, value in asdict(key).items() if name not in _SAID_OTHERWISE and value is not None}
    records.lock_lane(tx, 0)
    body = {"key_id": key.id, "by": by, **about}
    records.append(tx, 0, Entry("", f"key {key.id} {did}", "key", key.name, did, None, body))

"""Giving and ending access to the server, on the record. The record never holds a secret or its hash."""

from dataclasses import asdict

from ..policy.people import plain_name
from ..store import Transaction, keys, records, sign_ins
from ..store.keys import Key
from ..store.records import Entry

_SAID_OTHERWISE = ("id", "name", "created_at", "revoked_at")


def record_key(tx: Transaction, key: Key, did: str, by: str) -> None:
    about = {name: value for name, value in asdict(key).items() if name not in _SAID_OTHERWISE and value is not None}
    records.lock_lane(tx, 0)
    body = {"key_id": key.id, "by": by, **about}
    records.append(tx, 0, Entry("", f"key {key.id} {did}", "key", key.name, did, None, body))


def linked_keys(tx: Transaction, address: str) -> list[Key]:
    """The keys that were made for this person, with those that have been revoked."""
    return [key for key in keys.every(tx) if key.person and plain_name(key.person) == plain_name(address)]


def revoke_person(tx: Transaction, address: str, by: str) -> tuple[int, int]:
    """End a person's console sessions and linked keys. Returns how many there were of each."""
    records.lock_lane(tx, 0)
    revoked = [key for key in linked_keys(tx, address) if keys.revoke(tx, key.id)]
    for key in revoked:
        record_key(tx, key, "revoked", by)
    spellings = [each for each in sign_ins.addresses(tx) if plain_name(each) == plain_name(address)]
    if ended := sum(sign_ins.end_all(tx, each) for each in spellings):
        event_key, body = f"signed out {records.head(tx, 0)[0] + 1}", {"by": by, "sessions": ended}
        records.append(tx, 0, Entry("", event_key, "key", spellings[0], "signed out", None, body))
    return ended, len(revoked)

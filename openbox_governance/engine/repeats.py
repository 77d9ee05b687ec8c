"""An event that has come before, as it does when a client retries. It must not count twice."""

import json

from ..policy import Decision
from ..store import Store, Transaction, records
from ..store.records import Record
from .incoming import Incoming

# What a client may change between two attempts.
_VARYING = ("timestamp", "attempt", "duration_ms")


def fingerprint(store: Store, incoming: Incoming) -> str:
    said = {name: value for name, value in incoming.event.items() if name not in _VARYING}
    return store.tag("event", json.dumps(said, sort_keys=True))


def earlier(tx: Transaction, incoming: Incoming, sent: str | None) -> Record | None:
    """The record whose verdict answers this event. An id reused for other input is judged afresh, unless refused.

    `sent` is the event's fingerprint, or None when its sender never retries.
    """
    # A resumer that died after closing a refused call's row is followed by one that closes it again.
    closes_again = incoming.metadata.get("outcome") == "not run"
    if sent is None and not closes_again:
        return None
    for record in records.with_key(tx, incoming.run_id, incoming.key):
        refused = record.verdict in ("block", "halt") and bool(incoming.activity_id)
        if record.verdict is not None and (closes_again or refused or record.body.get("sent") == sent):
            return record
    return None


def decision_in(record: Record) -> Decision:
    return Decision(str(record.verdict), record.rule_id, record.body.get("reason", ""))

"""What only the store can say about an event that has just arrived: what it stands for, and whether it is a retry."""

from collections.abc import Callable
from dataclasses import replace

from ..policy import Decision
from ..protocol.additions import Reading
from ..protocol.events import GovernanceEvent, start_key
from ..protocol.reading import as_model_call, require_ids, with_reading
from ..store import Store, Transaction, records
from ..store.database import Expected
from ..store.records import Record
from .usage import is_unknown

RESULTS = ("tool_result", "reply")


def read_arrival(store: Store, event: GovernanceEvent) -> GovernanceEvent:
    return read_with(event, lambda: _started_as(store, event))


def read_with(event: GovernanceEvent, started_as: Callable[[], str | None]) -> GovernanceEvent:
    """The event with the engine's `Reading` of it, where it needs one. Raises `BadEvent`.

    `started_as` looks up the kind of the activity's start.
    """
    require_ids(event)
    if event.additions.read_as is not None or event.additions.other:
        event = with_reading(event, None)
    event = as_model_call(event, started_as)
    if event.kind not in ("model", "reply"):
        return event
    unknown = ["model"] if not event.model and event.additions.outcome != "not run" else []
    if event.kind == "reply" and is_unknown(event):
        unknown.append("usage")
    return with_reading(event, replace(event.additions.read_as or Reading(), unknown=unknown)) if unknown else event


def key_in_record(store: Store, event: GovernanceEvent) -> str:
    """A key is exported, and is neither masked nor erased. So it must not hold a note's name, which is free text."""
    return f"note {store.tag('note', event.run_id, event.key)}" if event.kind == "note" else event.key


def earlier_attempt(
    store: Store, tx: Transaction, event: GovernanceEvent, sent: str | None, *, is_retry: bool
) -> Record | None:
    """The record whose verdict answers this event. An id reused for other input is judged afresh, unless refused.

    `sent` is a hash of the event's `attempt_key`. An embedded sender has none, and says itself when it retries.
    """
    is_repeat = _is_repeat(event, is_retry)
    if sent is None and not is_repeat:
        return None
    # A refusal that never reached the agent did not stop it, and the record must say so.
    is_fact = (event.additions.late and event.additions.refused is None) or event.additions.local_policy is not None
    went_ahead = is_fact and event.kind not in RESULTS
    for record in records.with_key(tx, event.run_id, key_in_record(store, event)):
        if record.verdict is None or (went_ahead and record.verdict != "allow"):
            continue
        refused = record.verdict in ("block", "halt") and bool(event.activity_id)
        if is_repeat or refused or record.body.get("late") or record.body.get("sent") == sent:
            return record
    return None


def expected(store: Store, event: GovernanceEvent, sent: str | None, *, is_retry: bool) -> Expected:
    """What the store can lock and read for this event as its transaction begins."""
    key = key_in_record(store, event) if sent is not None or _is_repeat(event, is_retry) else None
    parent_id = event.additions.parent_run_id
    is_sub_agent = parent_id is not None or bool(event.parent_workflow_id)
    return Expected(event.run_id, key, is_sub_agent, parent_id if parent_id and parent_id.isprintable() else None)


def decision_in(record: Record) -> Decision:
    return Decision(str(record.verdict), record.rule_id, record.body.get("reason", ""))


def _is_repeat(event: GovernanceEvent, is_retry: bool) -> bool:
    # A resumer that died after closing a refused call's row is followed by one that closes it again.
    given = event.additions
    return bool(is_retry or given.late or given.local_policy or given.outcome == "not run")


def _started_as(store: Store, event: GovernanceEvent) -> str | None:
    with store.read() as tx:
        start = records.find(tx, event.run_id, start_key(event.activity_id))
    return start.kind if start else None

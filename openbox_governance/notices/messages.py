"""What is told of a record. It is read at each attempt, so it has the record's masks, and goes when that is erased."""

import json
from dataclasses import dataclass, field

from ..audit import reading
from ..protocol.values import JsonObject
from ..store import Transaction, approvals, deliveries, runs
from ..store.clock import as_text
from ..store.records import Record

# Standard Webhooks advises payloads of under 20 KB.
_MOST_INPUT_BYTES = 16 * 1024


@dataclass(frozen=True, slots=True)
class Message:
    """`id` is the same at every attempt and on every replica. `at` is the time of the change, as the store keeps it."""

    id: str
    type: str
    at: int
    data: JsonObject = field(repr=False)


def message_about(tx: Transaction, record_id: int) -> Message | None:
    """None if the record has been erased."""
    record = deliveries.record_of(tx, record_id)
    if record is None or record.erased_by is not None:
        return None
    kind, data = _of_freeze(record) if record.kind == "freeze" else _of_request(tx, record)
    return Message(f"msg_{record.hash[:32]}", kind, record.at, data)


def _of_freeze(record: Record) -> tuple[str, JsonObject]:
    data = {name: record.body.get(name) for name in ("freeze_id", "by", "reason", "agent", "tool", "context")}
    return "freeze.added" if record.verdict == "frozen" else "freeze.lifted", data


def _of_request(tx: Transaction, record: Record) -> tuple[str, JsonObject]:
    body, run = record.body, runs.find(tx, record.run_id)
    # Pruning may have taken the request, and left a later record about it.
    request = approvals.find(tx, body["approval_id"])
    data: JsonObject = {
        "approval_id": body["approval_id"],
        "run_id": record.run_id,
        "activity_id": request.activity_id if request else body.get("activity_id"),
        "identity": run.identity if run else None,
        "tool": request.tool if request else record.name,
        "rule_id": record.rule_id,
        "reason": body.get("reason"),
    }
    if record.kind != "approval":
        said = reading.event_of(record)
        data |= {"event": request and request.event, "expires_at": request and as_text(request.expires_at)}
        shown = said.output if said.kind in reading.RESULTS else said.input
        if said.kind == "operation" and said.program:
            shown = {"program": said.program, **(shown or {})}
        return "approval.requested", data | _input(shown)
    data |= {"by": body.get("by"), "edited": bool(body.get("edited"))} | _input(body.get("args"))
    if record.verdict == "voted":
        return "approval.voted", data
    return "approval.decided", data | {"decision": record.verdict}


def _input(value: object) -> JsonObject:
    is_too_large = len(json.dumps(value)) > _MOST_INPUT_BYTES
    return {"input": None if is_too_large else value, "input_omitted": is_too_large}

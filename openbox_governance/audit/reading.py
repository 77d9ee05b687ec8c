"""What a record says. Events come from any OpenBox SDK, so no shape is assumed."""

from dataclasses import dataclass
from typing import Any

from ..protocol.events import has_marker
from ..store import Transaction, records
from ..store.clock import as_text
from ..store.records import Record

STARTS = ("tool", "model", "operation")
RESULTS = ("tool_result", "reply", "operation_result")
_CAVEATS = {
    "mask_unconfirmed": "A mask was sent to a client that is not known to apply it. The real value may have gone on.",
    "usage_unknown": "The model did not report all its tokens, so the run's totals may be too low.",
}


@dataclass(frozen=True, slots=True)
class ApprovalChange:
    """One change in the state of a request for approval, such as its being approved, used or expired."""

    state: str | None
    by: str | None
    reason: str | None
    at: str


def answers_to(tx: Transaction, record: Record) -> tuple[ApprovalChange, ...]:
    if not (approval_id := record.body.get("approval_id")):
        return ()
    return tuple(
        ApprovalChange(change.verdict, change.body.get("by"), change.body.get("reason"), as_text(change.at))
        for change in records.of_approval(tx, record.run_id, approval_id)
    )


def result_key(start: Record) -> str:
    return f"{'operation_result' if start.kind == 'operation' else 'end'} {start.event_key.partition(' ')[2]}"


def part(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def span_of(record: Record) -> dict[str, Any]:
    spans = part(record.body, "event", "spans")
    return spans[0] if isinstance(spans, list) and spans and isinstance(spans[0], dict) else {}


def input_of(record: Record) -> Any:
    if record.kind == "operation":
        span = span_of(record)
        fields = ("http_method", "http_url", "db_statement", "file_operation", "file_path", "args")
        return {name: span[name] for name in fields if span.get(name) is not None} or None
    sent = part(record.body, "event", "signal_args" if record.kind == "prompt" else "activity_input")
    if not isinstance(sent, list):
        return part(record.body, "event", "metadata", "note") if record.kind == "note" else sent
    if has_marker(sent):
        sent = sent[:-1]
    return sent[0] if len(sent) == 1 else sent


def output_of(result: Record) -> Any:
    event = result.body.get("event", {})
    output = event.get("activity_output", event.get("result"))
    return output.get("reply_text", output) if result.kind == "reply" and isinstance(output, dict) else output


def caveats_of(record: Record) -> tuple[str, ...]:
    """Where the record may not show what really happened."""
    return tuple(caveat for name, caveat in _CAVEATS.items() if record.body.get(name))


def error_of(result: Record) -> str | None:
    error = span_of(result).get("error") or part(result.body, "event", "error")
    return str(part(error, "message") or part(error, "type") or error) if error else None


def outcome_of(result: Record) -> str:
    if result.erased_by is not None:
        return "erased"
    if result.kind == "operation_result":
        return "failed" if error_of(result) else "completed"
    event = result.body.get("event")
    said = part(event, "metadata", "outcome") or part(event, "status")
    return str(said or ("failed" if error_of(result) else "completed"))

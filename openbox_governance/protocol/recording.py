"""Which parts of an event are content, for the engine to mask: for the record, and for whoever gets the value."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

from .additions import EventAdditions, Outcome
from .events import MARKER, GovernanceEvent
from .reading import read_event
from .urls import without_credentials
from .values import JsonObject, clipped

# Takes JSON data, and returns the very same object if it has nothing to mask.
Mask = Callable[[Any], Any]

# Ids, times and counts. They can look like phone or card numbers, and hold nobody's data.
_STRUCTURE = frozenset(
    {"event_type", "source", "workflow_id", "run_id", "activity_id", "parent_workflow_id", "multi_agent_session_id"}
    | {"timestamp", "status", "duration_ms", "hook_trigger", "span_count", "input_tokens", "output_tokens"}
    | {"total_tokens", "cost_usd", "span_id", "trace_id", "parent_span_id", "start_time", "end_time", "duration_ns"}
    | {"stage", "hook_type", "usage", "parent_run_id", "parent_activity_id", "resumes"}
    | {"cached_input_tokens", "replaces", "billing", "classes", "read_as", "repeats", "repeat_of", "cannot"}
)
# Sent along for the engine to read. They belong to earlier events or runs, and are not recorded again.
_LENT = (
    *("prompt", "args", "answered_prompts", "unanswered_prompts", "earlier_results", "own_results"),
    *("claim", "schema", "can_ask_user"),
    *("waits", "max_wait_ms", "poll_interval_ms", "prompt_left_out", "local_policy", "local_seconds", "restores"),
)
_lent_values, _NOTHING_LENT = operator.attrgetter(*_LENT), (None,) * len(_LENT)
_WORDS = frozenset(
    {"prompt", "history", "reply_text", "reply_data", "type", "message", "session_id", "always", "after_edit", MARKER}
    | set(get_args(Outcome))
)
_SECRET_HEADER = re.compile("auth|cookie|token|key|secret|signature", re.IGNORECASE)


def as_recorded(event: GovernanceEvent, mask: Mask | None) -> GovernanceEvent:
    """The event as the record keeps it: with no credentials, and with its content masked."""
    additions, payload = event.additions, event.payload
    if additions.other or _lent_values(additions) != _NOTHING_LENT:
        other = {name: value for name, value in additions.other.items() if name not in _LENT}
        additions = additions.without(_LENT)
        additions.other = other
    if event.spans:
        payload = payload | {"spans": [_without_credentials(span) for span in event.spans]}
    # A long message may have been cut by its sender, in the middle of something to mask.
    if isinstance(error := payload.get("error"), dict) and isinstance(error.get("message"), str):
        payload = payload | {"error": error | {"message": clipped(error["message"])}}
    kept = GovernanceEvent(
        event.kind, event.run_id, event.workflow_id, event.activity_id, event.name, additions, payload
    )
    if mask is None:
        return kept
    raw = kept.to_wire()
    masked = _content(mask, {key: value for key, value in raw.items() if key not in ("spans", "metadata")})
    if "metadata" in raw:
        masked["metadata"] = _content(mask, raw["metadata"])
    if "spans" in raw:
        masked["spans"] = [_content(mask, span) for span in kept.spans] if kept.spans else mask(raw["spans"])
    return read_event(masked)


def without_content(event: GovernanceEvent, why: str) -> GovernanceEvent:
    """What can be recorded of an event that could not be scanned."""
    kept = {key: value for key, value in event.payload.items() if key in _STRUCTURE}
    return replace(event, payload=kept | {"activity_type": event.name}, additions=EventAdditions(clipped=why))


def ending_in_place_of(status: str, activity_id: str | None = None, outcome: Outcome | None = None) -> JsonObject:
    """What the record keeps for a run's end, or an activity's, that no client reported."""
    if activity_id is None:
        return {"status": status}
    return {"activity_id": activity_id, "status": status, "metadata": EventAdditions(outcome=outcome).to_wire()}


def redaction_for(event: GovernanceEvent, mask: Mask) -> object:
    """A verdict's `redacted` for this start or completion, or None when it has nothing to mask."""
    if event.kind in ("model", "tool"):
        sent = content_of(event)
        return None if (masked := mask(sent)) is sent else masked
    output = event.output
    if event.kind == "reply" and isinstance(output, dict):
        said = said_in(output)
        return None if (masked := mask(said)) is said else {"output": output | masked}
    return None if (masked := mask(output)) is output else {"output": masked}


def content_of(start: GovernanceEvent) -> Any:
    """A start's input, in the shape in which it was sent."""
    return start.payload.get("activity_input")


def history_in(model_call: GovernanceEvent) -> object:
    """The earlier turns that it sends along."""
    return model_call.input.get("history") if isinstance(model_call.input, dict) else None


def said_in(reply: JsonObject) -> JsonObject:
    """The parts of a reply's output that the model wrote."""
    return {key: value for key, value in reply.items() if key not in ("model", "usage")}


def is_our_tool_call(event: GovernanceEvent) -> bool:
    """Whether it has its arguments where our kernel puts them."""
    sent = content_of(event)
    return (
        event.kind == "tool" and isinstance(sent, list) and isinstance(event.input, dict) and sent[:1] == [event.input]
    )


def for_its_receiver(event: GovernanceEvent) -> object:
    """A verdict's `redacted` that hands on this event's input or output."""
    return content_of(event) if event.kind in ("model", "tool") else {"output": event.output}


def as_received(event: GovernanceEvent, redacted: Any) -> GovernanceEvent:
    """The event with a verdict's `redacted` in the place of its input or output."""
    if redacted is None:
        return event
    return event.with_content(redacted if event.kind in ("model", "tool") else redacted["output"])


def structural_texts(event: GovernanceEvent | None) -> frozenset[str]:
    """The texts that say what an event is. A page that gives one of them as a password must not get it masked."""
    return _WORDS.union((str(event.name), event.agent, event.model)) if event else _WORDS


def _without_credentials(span: JsonObject) -> JsonObject:
    """Our hooks send none, but another SDK's may."""
    clean = dict(span)
    for field in ("request_headers", "response_headers"):
        if isinstance(headers := span.get(field), dict):
            clean[field] = {name: value for name, value in headers.items() if not _SECRET_HEADER.search(name)}
    for field in ("http_url", "name", "error"):
        if isinstance(text := span.get(field), str):
            clean[field] = without_credentials(text)
    if isinstance(attributes := span.get("attributes"), dict):
        clean["attributes"] = {k: without_credentials(v) if isinstance(v, str) else v for k, v in attributes.items()}
    return clean


def _content(mask: Mask, fields: JsonObject) -> JsonObject:
    return {key: value if key in _STRUCTURE else mask(value) for key, value in fields.items()}

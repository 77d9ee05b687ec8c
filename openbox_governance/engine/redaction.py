"""A policy's redaction, applied to an event: once for the record, and once for whoever gets the value."""

import re
from dataclasses import replace
from typing import Any

from ..policy import Decision, Policy, Unscannable
from ..protocol.urls import without_credentials
from ..protocol.values import clipped, stands_for_bytes
from .incoming import READ_AS, Incoming

# Ids, times and counts. They can look like phone or card numbers, and hold nobody's data.
_STRUCTURE = frozenset(
    {"event_type", "source", "workflow_id", "run_id", "activity_id", "parent_workflow_id", "multi_agent_session_id"}
    | {"timestamp", "status", "duration_ms", "hook_trigger", "span_count", "input_tokens", "output_tokens"}
    | {"total_tokens", "cost_usd", "span_id", "trace_id", "parent_span_id", "start_time", "end_time", "duration_ns"}
    | {"stage", "hook_type", "usage", "parent_run_id", "parent_activity_id", "resumes"}
    | {"cached_input_tokens", "replaces", "billing", "classes", READ_AS}
)
# Sent along so that conditions can read them. The record has them already, in earlier events.
_LENT = ("prompt", "args")
_SECRET_HEADER = re.compile("auth|cookie|token|key|secret|signature", re.IGNORECASE)
_PLACES = {"model": "prompt", "tool": "tool_args", "tool_result": "tool_result", "reply": "reply"}


def for_record(policy: Policy, incoming: Incoming) -> dict[str, Any]:
    event = incoming.event
    if not incoming.metadata.keys().isdisjoint(_LENT):
        event = event | {"metadata": {key: value for key, value in incoming.metadata.items() if key not in _LENT}}
    if incoming.spans:
        event = event | {"spans": [_without_credentials(span) for span in incoming.spans]}
    # A long message may have been cut by its sender, in the middle of something to mask.
    if isinstance(error := event.get("error"), dict) and isinstance(error.get("message"), str):
        event = event | {"error": error | {"message": clipped(error["message"])}}
    if policy.redactor("record") is None:
        return event
    masked: dict[str, Any] = _content(
        policy, {key: value for key, value in event.items() if key not in ("spans", "metadata")}
    )
    if "metadata" in event:
        masked["metadata"] = _content(policy, event["metadata"])
    if "spans" in event:
        spans = event["spans"]
        masked["spans"] = [_content(policy, span) for span in spans] if incoming.spans else mask(policy, spans)
    return masked


def without_content(incoming: Incoming, why: str) -> dict[str, Any]:
    """What can be recorded of an event that could not be scanned."""
    kept = {key: value for key, value in incoming.event.items() if key in _STRUCTURE}
    return kept | {"activity_type": incoming.name, "metadata": {"clipped": why}}


def for_receiver(policy: Policy, incoming: Incoming) -> Any:
    """`redacted_input`, or None when the model, tool or reader may have the value as it is."""
    redactor = policy.redactor(_PLACES[incoming.kind]) if incoming.kind in _PLACES else None
    if redactor is None:
        return None
    if incoming.kind in ("model", "tool"):
        sent = incoming.event.get("activity_input")
        return None if (masked := redactor.mask(sent)) is sent else _usable(sent, masked)
    output = incoming.output
    if incoming.kind == "reply" and isinstance(output, dict):
        said = {key: value for key, value in output.items() if key not in ("model", "usage")}
        return None if (masked := redactor.mask(said)) is said else {"output": output | masked}
    return None if (masked := redactor.mask(output)) is output else {"output": _usable(output, masked)}


def storable(text: str) -> str:
    """For a text column: no database takes a lone surrogate, and PostgreSQL takes no NUL."""
    return clipped(text).encode(errors="backslashreplace").decode().replace("\0", "\\0")


def mask(policy: Policy, value: Any) -> Any:
    redactor = policy.redactor("record")
    return value if redactor is None else redactor.mask(value)


def in_reasons(policy: Policy, decision: Decision) -> Decision:
    """The cause of a condition's failure may quote what the condition read."""
    if policy.redactor("record") is None or not (decision.reason or decision.shadow):
        return decision
    try:
        reason = mask(policy, decision.reason)
    except Unscannable as fault:
        reason = f"The reason is not shown, because {fault}."
    return replace(decision, reason=reason, shadow=decision.shadow and in_reasons(policy, decision.shadow))


def _usable(sent: Any, masked: Any) -> Any:
    """Binary data cannot be rebuilt from its masked text, and must not go on unmasked."""
    if masked is sent:
        return masked
    if isinstance(sent, str) and stands_for_bytes(sent):
        raise Unscannable("it holds something to mask in bytes that are not UTF-8; pass it as text")
    if isinstance(sent, dict | list):
        pairs = (sent.values(), masked.values()) if isinstance(sent, dict) else (sent, masked)
        for pair in zip(*pairs, strict=True):
            _usable(*pair)
    return masked


def _without_credentials(span: dict[str, Any]) -> dict[str, Any]:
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


def _content(policy: Policy, fields: Any) -> Any:
    if not isinstance(fields, dict):
        return mask(policy, fields)
    return {key: value if key in _STRUCTURE else mask(policy, value) for key, value in fields.items()}

"""From what a client sent to a typed event."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from openbox_core.errors import ContractError

from .additions import EventAdditions, Reading
from .events import MODEL_CALL, EventKind, GovernanceEvent, has_marker
from .values import JsonObject

_RUN_KINDS: dict[str, EventKind] = {
    "WorkflowStarted": "run_started",
    "WorkflowCompleted": "run_ended",
    "WorkflowFailed": "run_ended",
}
_ACTIVITY_TYPES = ("ActivityStarted", "ActivityCompleted")
# What other OpenBox clients call the start and the end of a model call.
_SUBMISSION = "PromptSubmission"
_MODEL_NAMES = (MODEL_CALL, _SUBMISSION, "LLMCompleted")
# What a client may change between two attempts to send one event.
_VARYING = ("timestamp", "attempt", "duration_ms")
# How this package names itself to a server, with and without its Agent-RT factory.
_OUR_SDK = re.compile(r"openbox-(governance|agentrt)-python-v")


class BadEvent(ContractError):
    """The event lacks something that the protocol requires."""


def read_event(raw: JsonObject) -> GovernanceEvent:
    """This never fails. Whoever judges the event calls `require_ids` first."""
    if "metadata" not in raw:
        return event_of(raw, EventAdditions())
    metadata = raw["metadata"] if isinstance(raw["metadata"], dict) else {}
    return event_of(raw | {"metadata": {}}, EventAdditions.from_wire(metadata))


def event_of(payload: JsonObject, additions: EventAdditions) -> GovernanceEvent:
    """The one place that tells an event's kind, so that the embedded engine and a server read it alike."""
    event_type, activity_id, name = str(payload.get("event_type")), "", None
    if event_type in _RUN_KINDS:
        kind = _RUN_KINDS[event_type]
    elif event_type in _ACTIVITY_TYPES:
        activity_id, name = str(payload.get("activity_id")), str(payload.get("activity_type"))
        kind = (additions.read_as and additions.read_as.kind) or _activity_kind(payload, name)
    else:
        name, given = str(payload.get("signal_name") or event_type), payload.get("signal_args")
        kind = "prompt" if name == "user_prompt" and isinstance(given, list) and given else "note"
    run_id, workflow_id = str(payload.get("run_id", "")), str(payload.get("workflow_id", ""))
    return GovernanceEvent(kind, run_id, workflow_id, activity_id, name, additions, payload)


def require_ids(event: GovernanceEvent) -> None:
    """Raise `BadEvent` unless the event has the ids and names under which it is recorded."""
    payload = event.payload
    if text_in(payload, "event_type") in _ACTIVITY_TYPES:
        text_in(payload, "activity_id")
        text_in(payload, "activity_type")
        if payload.get("hook_trigger"):
            if not _has_spans(payload):
                raise BadEvent('a hook event needs "spans", a list of objects')
            text_in(payload["spans"][0], "span_id")
    elif event.name is not None and payload.get("signal_name"):
        text_in(payload, "signal_name")
    text_in(payload, "run_id")
    text_in(payload, "workflow_id")


def attempt_key(event: GovernanceEvent) -> str:
    """Text that is the same for each attempt to send this event."""
    fields = {name: value for name, value in event.to_wire().items() if name not in _VARYING}
    if event.additions.prompt is not None or event.additions.prompt_left_out:
        # One attempt may have the run's prompt, and another leave it out.
        fields["metadata"] = fields["metadata"] | {"prompt": None, "prompt_left_out": None}
    return json.dumps(fields, sort_keys=True)


def text_in(fields: JsonObject, name: str) -> str:
    """Counted in bytes, since ids go together into a database's index, whose entries are small."""
    value = fields.get(name)
    if not isinstance(value, str) or not value.isprintable() or not 0 < len(value.encode()) <= 512:
        raise BadEvent(f'"{name}" must be printable text of 1 to 512 bytes')
    return value


def sent_by(raw: JsonObject, sdk: str) -> JsonObject:
    """The event with its sender noted in the protocol's `sdk_version`, if that is another SDK than ours."""
    return raw if _OUR_SDK.match(sdk) else raw | {"sdk_version": sdk[:100]}


def with_reading(event: GovernanceEvent, reading: Reading | None) -> GovernanceEvent:
    """A copy that is read as the engine says. Whatever its sender said about that is dropped."""
    other = {name: value for name, value in event.additions.other.items() if name != "read_as"}
    return event_of(event.payload, replace(event.additions, read_as=reading, other=other))


def may_be_model_call(raw: JsonObject) -> bool:
    """Whether `as_model_call` may need the record of this event's start."""
    return raw.get("activity_type") in _MODEL_NAMES


def as_model_call(event: GovernanceEvent, started_as: Callable[[], str | None]) -> GovernanceEvent:
    """Settle whether an activity with the name of a model call is one, since a tool may have such a name too.

    `started_as` looks up the kind of the activity's recorded start.
    """
    if event.name not in _MODEL_NAMES:
        return event
    if event.kind in ("tool", "operation"):
        is_submission = event.name == _SUBMISSION and not has_marker(event.payload.get("activity_input"))
        # One client asks about a prompt with a lone hook event.
        is_model = is_submission and (event.kind == "tool" or started_as() is None)
        return with_reading(event, Reading(kind="model")) if is_model else event
    if event.kind not in ("tool_result", "reply") or (event.kind == "reply" and "llm_model" in event.payload):
        return event
    if (started := started_as()) is None and not event.is_from_other_client:
        return event
    reading = Reading(kind="tool_result" if started == "tool" else "reply")
    return event if reading.kind == event.kind else with_reading(event, reading)


def _activity_kind(payload: JsonObject, name: str) -> EventKind:
    if payload.get("hook_trigger"):
        # A span in an unknown stage is judged, since it may be about to happen.
        is_done = _has_spans(payload) and all(span.get("stage") == "completed" for span in payload["spans"])
        return "operation_result" if is_done else "operation"
    if payload["event_type"] == "ActivityCompleted":
        return "reply" if name == MODEL_CALL else "tool_result"
    # A tool may be called "llm_call" too. Its input ends with our marker.
    return "model" if name == MODEL_CALL and not has_marker(payload.get("activity_input")) else "tool"


def _has_spans(payload: JsonObject) -> bool:
    spans = payload.get("spans")
    return isinstance(spans, list) and bool(spans) and all(isinstance(span, dict) for span in spans)

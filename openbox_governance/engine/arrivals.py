"""How the engine reads an event that has just arrived, where the event alone does not say.

The reading is kept in the event's `metadata.read_as`, and so in its record. A replay then reads each record as the
engine did on the day.
"""

from typing import Any

from ..protocol.events import MODEL_CALL, has_marker
from ..store import Store, records
from .incoming import READ_AS, Incoming, read_event, start_key
from .usage import is_unknown

# What other OpenBox clients call the start and the end of a model call.
_SUBMISSION = "PromptSubmission"
_MODEL_NAMES = (MODEL_CALL, _SUBMISSION, "LLMCompleted")


def read_arrival(store: Store, event: dict[str, Any]) -> Incoming:
    incoming = read_event(event)
    if READ_AS in incoming.metadata:  # only the engine may say this
        incoming = _read_as(incoming, {})
    reading: dict[str, Any] = {}
    if incoming.name in _MODEL_NAMES and (kind := _kind(store, incoming)) != incoming.kind:
        reading = {"kind": kind}
        incoming = _read_as(incoming, reading)
    if incoming.kind not in ("model", "reply"):
        return incoming
    unknown = ["model"] if not incoming.model and incoming.metadata.get("outcome") != "not run" else []
    if incoming.kind == "reply" and is_unknown(incoming):
        unknown.append("usage")
    return _read_as(incoming, reading | {"unknown": unknown}) if unknown else incoming


def _kind(store: Store, incoming: Incoming) -> str:
    """A tool may have the name of a model call. Its start has our marker, and its completion follows its start."""
    event = incoming.event
    if incoming.kind in ("tool", "operation"):
        if incoming.name != _SUBMISSION or has_marker(event.get("activity_input")):
            return incoming.kind
        # One client asks about a prompt with a lone hook event.
        return "model" if incoming.kind == "tool" or _started_as(store, incoming) is None else incoming.kind
    if incoming.kind not in ("tool_result", "reply") or (incoming.kind == "reply" and "llm_model" in event):
        return incoming.kind
    started = _started_as(store, incoming)
    if started is None:
        return "reply" if incoming.other_client else incoming.kind
    return "tool_result" if started == "tool" else "reply"


def _started_as(store: Store, incoming: Incoming) -> str | None:
    with store.read() as tx:
        start = records.find(tx, incoming.run_id, start_key(incoming.activity_id))
    return start.kind if start else None


def _read_as(incoming: Incoming, reading: dict[str, Any]) -> Incoming:
    metadata = {name: value for name, value in incoming.metadata.items() if name != READ_AS}
    return read_event(incoming.event | {"metadata": metadata | ({READ_AS: reading} if reading else {})})

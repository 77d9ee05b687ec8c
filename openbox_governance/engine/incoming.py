"""An event as the engine reads it. It may come from any OpenBox SDK, so nothing about its shape is assumed."""

from dataclasses import dataclass
from typing import Any

from openbox_core.errors import ContractError

from ..policy.wording import texts_in
from ..protocol.events import MODEL_CALL, has_marker

# The key in an event's metadata where the engine notes how it read the event.
READ_AS = "read_as"
_RUN_KINDS = {"WorkflowStarted": "run_started", "WorkflowCompleted": "run_ended", "WorkflowFailed": "run_ended"}


class BadEvent(ContractError):
    """The event lacks something that the protocol requires."""


@dataclass(slots=True)
class Incoming:
    """`kind` is the record's: run_started, prompt, note, tool, model, tool_result, reply, operation,
    operation_result or run_ended. `key` tells the event from the others of its run."""

    kind: str
    key: str
    run_id: str
    workflow_id: str
    activity_id: str
    name: str | None
    metadata: dict[str, Any]
    context: dict[str, Any]
    event: dict[str, Any]

    @property
    def input(self) -> Any:
        """A tool's arguments, or a model call's `{"prompt": …}`."""
        sent = self.event.get("activity_input")
        if isinstance(sent, list):
            own = sent[:-1] if has_marker(sent) else sent
            return own[0] if len(own) == 1 else own or {}
        return {} if sent is None else sent

    @property
    def output(self) -> Any:
        # The base SDK's factory writes `result`, though the protocol reads `activity_output`.
        return self.event["activity_output"] if "activity_output" in self.event else self.event.get("result")

    @property
    def prompt(self) -> Any:
        if self.kind == "prompt":
            return self.event["signal_args"][0]
        if self.kind == "model" and self.name != MODEL_CALL:
            return _text(self.input or self.event.get("prompt"), "prompt")
        if self.kind == "model" and isinstance(self.input, dict):
            return self.input["prompt"] if "prompt" in self.input else _text(self.input, "prompt") or None
        if self.kind == "model":
            return self.input
        return self.metadata.get("prompt")

    @property
    def reply_text(self) -> Any:
        """Each client has its own place for it. None if the completion holds no reply."""
        output = self.output
        if isinstance(output, dict) and "reply_text" in output:
            return output["reply_text"]
        if isinstance(completion := self.event.get("completion"), str):
            return completion
        if output is None and self.name != MODEL_CALL:
            output = self.input or None
        return None if output is None else _text(output, "completion")

    @property
    def model(self) -> str:
        return str(self.event.get("llm_model") or self.event.get("model") or "")

    @property
    def other_client(self) -> bool:
        """Whether another SDK sent it. Our server notes that in the protocol's `sdk_version`."""
        return "sdk_version" in self.event

    def lacks(self, what: str) -> bool:
        """Whether the engine found the call's "model" or "usage" to be unknown."""
        unknown = _object(self.metadata.get(READ_AS)).get("unknown")
        return isinstance(unknown, list) and what in unknown

    @property
    def note(self) -> dict[str, Any]:
        return _object(self.metadata.get("note"))

    @property
    def spans(self) -> list[dict[str, Any]]:
        return self.event["spans"] if self.kind in ("operation", "operation_result") else []


def read_event(event: dict[str, Any]) -> Incoming:
    metadata = _object(event.get("metadata"))
    if event.get("metadata", metadata) is not metadata:
        event = event | {"metadata": metadata}
    context = _object(metadata.get("context"))
    if "session_id" not in context and event.get("session_id"):
        context = {**context, "session_id": event["session_id"]}
    event_type = text_in(event, "event_type")
    activity_id, name = "", None
    if event_type in _RUN_KINDS:
        kind = key = _RUN_KINDS[event_type]
    elif event_type in ("ActivityStarted", "ActivityCompleted"):
        activity_id, name = text_in(event, "activity_id"), text_in(event, "activity_type")
        kind, key = _activity(event, event_type == "ActivityStarted", activity_id, name)
        if (read_as := _object(metadata.get(READ_AS)).get("kind")) in ("model", "reply", "tool_result"):
            kind, key = read_as, (start_key if read_as == "model" else end_key)(activity_id)
    else:
        name = text_in(event, "signal_name") if event.get("signal_name") else event_type
        given = event.get("signal_args")
        kind = "prompt" if name == "user_prompt" and isinstance(given, list) and given else "note"
        key = f"{kind} {name} {str(event.get('timestamp'))[:40]!a}"
    run_id, workflow_id = text_in(event, "run_id"), text_in(event, "workflow_id")
    return Incoming(kind, key, run_id, workflow_id, activity_id, name, metadata, context, event)


def start_key(activity_id: str) -> str:
    return f"start {activity_id}"


def end_key(activity_id: str) -> str:
    return f"end {activity_id}"


def text_in(fields: dict[str, Any], name: str) -> str:
    """Counted in bytes, since ids go together into a database's index, whose entries are small."""
    value = fields.get(name)
    if not isinstance(value, str) or not value.isprintable() or not 0 < len(value.encode()) <= 512:
        raise BadEvent(f'"{name}" must be printable text of 1 to 512 bytes')
    return value


def _activity(event: dict[str, Any], started: bool, activity_id: str, name: str) -> tuple[str, str]:
    if event.get("hook_trigger"):
        spans = event.get("spans")
        if not isinstance(spans, list) or not spans or not all(isinstance(span, dict) for span in spans):
            raise BadEvent('a hook event needs "spans", a list of objects')
        # A span in an unknown stage is judged, since it may be about to happen.
        done = all(span.get("stage") == "completed" for span in spans)
        kind = "operation_result" if done else "operation"
        return kind, f"{kind} {activity_id} {text_in(spans[0], 'span_id')}"
    if not started:
        return "reply" if name == MODEL_CALL else "tool_result", end_key(activity_id)
    # A tool may be called "llm_call" too. Its input ends with our marker.
    is_tool = name != MODEL_CALL or has_marker(event.get("activity_input"))
    return "tool" if is_tool else "model", start_key(activity_id)


def _text(content: Any, name: str) -> str:
    """The text under `name`. In a shape that we do not know, all of its text, so that a rule misses none."""
    if isinstance(content, dict) and isinstance(text := content.get(name), str):
        return text
    if isinstance(content, dict):
        content = [value for key, value in content.items() if key not in ("model", "usage")]
    return "\n".join(texts_in(content))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}

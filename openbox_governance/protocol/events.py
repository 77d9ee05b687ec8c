"""An event of the OpenBox protocol. It may come from any OpenBox SDK, so nothing about its shape is assumed."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from .additions import EventAdditions
from .values import JsonObject, texts_in

MODEL_CALL = "llm_call"
MARKER = "__openbox"

Status = Literal["completed", "failed", "cancelled", "terminated"]
# An "operation" is HTTP, database, file or process work inside an activity. A "note" is any other signal.
EventKind = Literal[
    "run_started",
    "prompt",
    "note",
    "tool",
    "model",
    "tool_result",
    "reply",
    "operation",
    "operation_result",
    "run_ended",
]


@dataclass(frozen=True, slots=True)
class Ending:
    """How an activity or a run ended."""

    status: Status
    error_type: str | None = None
    message: str = ""


@dataclass(frozen=True, slots=True)
class Usage:
    """What a model call used. None is a figure that was not reported."""

    input_tokens: float | None = None
    output_tokens: float | None = None
    total_tokens: float | None = None
    cost_usd: float | None = None
    cached_input_tokens: float | None = None

    @property
    def tokens(self) -> int:
        return int(self.total_tokens or (self.input_tokens or 0) + (self.output_tokens or 0))


@dataclass(slots=True)
class GovernanceEvent:
    """`factories` builds ours, and `reading.read_event` makes one of what another client sent.

    `name` is the activity's or the signal's. `payload` holds the protocol's own fields as they were sent, so that the
    record loses none. Only this package looks inside it.
    """

    kind: EventKind
    run_id: str
    workflow_id: str
    activity_id: str
    name: str | None
    additions: EventAdditions
    payload: JsonObject

    def to_wire(self) -> JsonObject:
        metadata = self.additions.to_wire()
        return self.payload | {"metadata": metadata} if metadata else self.payload

    def stamp(self, context: JsonObject, prompt: str | None) -> None:
        """Add what its run knows: the context, and for an activity the prompt that conditions may read."""
        if prompt is not None and "activity_id" in self.payload:
            self.additions.prompt = prompt
        if context:
            self.additions.context = context
            if context.get("session_id") is not None:
                self.payload["session_id"] = str(context["session_id"])

    def with_content(self, content: object) -> "GovernanceEvent":
        """A copy with another input or, for a completion, another output."""
        place = "activity_output" if self.kind in ("tool_result", "reply") else "activity_input"
        return replace(self, payload=self.payload | {place: content})

    @property
    def key(self) -> str:
        """Tells the event from the others of its run."""
        if self.kind in ("tool", "model"):
            return start_key(self.activity_id)
        if self.kind in ("tool_result", "reply"):
            return end_key(self.activity_id)
        if self.kind in ("operation", "operation_result"):
            return f"{self.kind} {self.activity_id} {self.span_id}"
        if self.kind in ("prompt", "note"):
            return f"{self.kind} {self.name} {str(self.payload.get('timestamp'))[:40]!a}"
        return self.kind

    @property
    def label(self) -> str:
        """What a refusal calls an application's own event."""
        return str(self.payload.get("activity_type") or self.payload.get("event_type"))

    @property
    def polled_as(self) -> str | None:
        return None if (given := self.payload.get("activity_id")) is None else str(given)

    @property
    def agent(self) -> str:
        return str(self.payload.get("workflow_type") or "agent")

    @property
    def parent_workflow_id(self) -> object:
        return self.payload.get("parent_workflow_id")

    @property
    def is_from_other_client(self) -> bool:
        return "sdk_version" in self.payload

    @property
    def context(self) -> JsonObject:
        context = self.additions.context or {}
        if "session_id" not in context and self.payload.get("session_id"):
            return {**context, "session_id": self.payload["session_id"]}
        return context

    @property
    def input(self) -> Any:
        """A tool's arguments, or a model call's `{"prompt": …}`."""
        sent = self.payload.get("activity_input")
        if isinstance(sent, list):
            own = sent[:-1] if has_marker(sent) else sent
            return own[0] if len(own) == 1 else own or {}
        return {} if sent is None else sent

    @property
    def has_output(self) -> bool:
        return "activity_output" in self.payload or "result" in self.payload

    @property
    def output(self) -> Any:
        # The base SDK's factory writes `result`, though the protocol reads `activity_output`.
        return self.payload.get("activity_output", self.payload.get("result"))

    @property
    def prompt(self) -> object:
        if self.kind == "prompt":
            return self.payload["signal_args"][0]
        if self.kind != "model":
            return self.additions.prompt
        given = self.input
        if self.name != MODEL_CALL:
            return _text(given or self.payload.get("prompt"), "prompt")
        if isinstance(given, dict):
            return given["prompt"] if "prompt" in given else _text(given, "prompt") or None
        return given

    @property
    def reply_text(self) -> object:
        """Each client has its own place for it. None if the completion holds no reply."""
        output = self.output
        if isinstance(output, dict) and "reply_text" in output:
            return output["reply_text"]
        if isinstance(completion := self.payload.get("completion"), str):
            return completion
        if output is None and self.name != MODEL_CALL:
            output = self.input or None
        return None if output is None else _text(output, "completion")

    @property
    def model(self) -> str:
        return str(self.payload.get("llm_model") or self.payload.get("model") or "")

    @property
    def usage(self) -> Usage:
        inner = self.output.get("usage") if isinstance(self.output, dict) else None
        said = (inner if isinstance(inner, dict) else {}) | self.payload
        return Usage(*(_figure(said.get(name)) for name in Usage.__slots__))

    def lacks(self, what: Literal["model", "usage"]) -> bool:
        """Whether the engine found that this model call did not report it."""
        return self.additions.read_as is not None and what in (self.additions.read_as.unknown or ())

    @property
    def status(self) -> str:
        """How the activity or the run ended. A run's is always one of `Status`."""
        said = self.payload.get("status")
        if self.kind == "run_ended" and said not in get_args(Status):
            return "completed" if self.payload["event_type"] == "WorkflowCompleted" else "failed"
        return "completed" if said is None else str(said)

    @property
    def error_type(self) -> object:
        if self.spans:
            return self.spans[0].get("error")
        return error.get("type") if isinstance(error := self.payload.get("error"), dict) else None

    @property
    def spans(self) -> list[JsonObject]:
        """The attributes of the work inside an activity, which `operations` reads."""
        return self.payload.get("spans", []) if self.kind in ("operation", "operation_result") else []

    @property
    def span_id(self) -> object:
        return self.spans[0].get("span_id") if self.spans else None


def start_key(activity_id: str) -> str:
    return f"start {activity_id}"


def end_key(activity_id: str) -> str:
    return f"end {activity_id}"


def has_marker(activity_input: object) -> bool:
    """Whether it ends with the marker that our kernel puts behind a tool's arguments."""
    last = activity_input[-1] if isinstance(activity_input, list) and len(activity_input) > 1 else None
    return isinstance(last, dict) and last.keys() == {MARKER}


def _text(content: object, name: str) -> str:
    """The text under `name`. In a shape that we do not know, all of its text, so that a rule misses none."""
    if isinstance(content, dict) and isinstance(text := content.get(name), str):
        return text
    if isinstance(content, dict):
        content = [value for key, value in content.items() if key not in ("model", "usage")]
    return "\n".join(texts_in(content))


def _figure(value: object) -> float | None:
    # A negative figure would refill a budget.
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        return None
    return min(value, 1e12)

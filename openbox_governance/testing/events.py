"""Tell events apart, and pick them by filter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

RawEvent = dict[str, Any]
"""An event as it came over the wire, which tests read as JSON."""
EventKey = tuple[str, ...]

STARTED, COMPLETED = "ActivityStarted", "ActivityCompleted"
TERMINAL = ("WorkflowCompleted", "WorkflowFailed")
EVENT_TYPES = ("WorkflowStarted", "SignalReceived", STARTED, COMPLETED, *TERMINAL)


def run_key(event: RawEvent) -> EventKey:
    return str(event.get("workflow_id")), str(event.get("run_id"))


def activity_key(event: RawEvent) -> EventKey:
    return *run_key(event), str(event.get("activity_id"))


def event_key(event: RawEvent) -> EventKey:
    """Two events with the same key are the same event to a server."""
    spans = (f"{span.get('span_id')}/{span.get('stage')}" for span in _spans(event))
    return *activity_key(event), str(event.get("event_type")), *spans


def is_hook(event: RawEvent) -> bool:
    return bool(event.get("hook_trigger"))


def is_late(event: RawEvent) -> bool:
    """Whether it is a gate's event that got no verdict, sent again only to be recorded."""
    return isinstance(metadata := event.get("metadata"), dict) and bool(metadata.get("late"))


def _spans(event: RawEvent) -> list[dict[str, Any]]:
    return (event.get("spans") or []) if is_hook(event) else []


class FilterKeywords(TypedDict, total=False):
    """The keywords of `FakeCore.on` and `FakeCore.find`."""

    tool: str
    model: bool
    event: str
    hook: str | bool
    where: Callable[[RawEvent], object]


@dataclass(frozen=True)
class EventFilter:
    """Matches an event that meets every condition given."""

    tool: str | None = None
    model: bool = False
    event: str | None = None
    hook: str | bool | None = None
    where: Callable[[RawEvent], object] | None = None

    def __post_init__(self) -> None:
        # A filter that can never match would let a test pass for the wrong reason.
        if self.event is not None and self.event not in EVENT_TYPES:
            raise ValueError(f"There is no event {self.event!r}. Use one of: {', '.join(EVENT_TYPES)}.")
        if self.tool is not None and self.model:
            raise ValueError("No event is both a tool call and a model call. Pass tool= or model=.")

    def matches(self, event: RawEvent) -> bool:
        activity = "llm_call" if self.model else self.tool
        event_type = self.event or (STARTED if activity and not self.hook else None)
        if activity is not None and event.get("activity_type") != activity:
            return False
        if event_type is not None and event.get("event_type") != event_type:
            return False
        if activity is not None and self.event is None and is_late(event):
            return False
        if self.hook:
            if not any(self.hook in (True, span.get("hook_type")) for span in _spans(event)):
                return False
        elif is_hook(event) and (event_type or self.hook is False):
            return False
        return self.where is None or bool(self.where(event))

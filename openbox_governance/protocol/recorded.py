"""An event as the record kept it, for a reader. It may be masked, cut down or erased, so any part may be missing."""

from dataclasses import dataclass
from typing import Any

from .events import has_marker
from .repeats import count_of
from .values import JsonObject

# What an event's compact JSON holds in each of these cases, so that a query can pick it out without parsing it.
NOT_RUN, HAS_OUTPUT, RESUMES, IS_PRESCREEN = (
    '"outcome":"not run"',
    '"activity_output"',
    '"resumes":"',
    '"prescreen":true',
)

_WORK = {"http_request": "http", "db_query": "db", "file_operation": "file"}
_SHOWN_OF_WORK = ("http_method", "http_url", "db_statement", "file_operation", "file_path", "args")


@dataclass(frozen=True, slots=True)
class RecordedEvent:
    """`kind` is the record's. A property gives None for what the event does not hold."""

    kind: str
    raw: object

    @property
    def agent(self) -> object:
        return _part(self.raw, "workflow_type")

    @property
    def context(self) -> JsonObject | None:
        return context if isinstance(context := _part(self.raw, "metadata", "context"), dict) else None

    @property
    def parent_activity_id(self) -> object:
        return _part(self.raw, "metadata", "parent_activity_id")

    @property
    def resumes(self) -> str | None:
        """At a call's second gate, the activity that was approved."""
        return resumed if isinstance(resumed := _part(self.raw, "metadata", "resumes"), str) else None

    @property
    def is_detached(self) -> bool:
        """Whether a coding agent's hook sent it."""
        return _part(self.raw, "metadata", "detached") is True

    @property
    def is_prescreen(self) -> bool:
        """Whether it screens the prompt before the model is known."""
        return _part(self.raw, "metadata", "prescreen") is True

    @property
    def was_not_needed(self) -> bool:
        """Whether it closes a row that nothing refused, and whose work was never begun."""
        return self.outcome == "not run" and _part(self.raw, "error", "type") == "Abandoned"

    @property
    def http_status(self) -> int | None:
        status = self._span.get("http_status_code")
        return status if type(status) is int and 100 <= status <= 999 else None

    @property
    def is_clipped(self) -> bool:
        return _part(self.raw, "metadata", "clipped") is not None

    @property
    def model(self) -> str | None:
        return str(_part(self.raw, "llm_model") or _part(self.raw, "model") or "") or None

    @property
    def work(self) -> tuple[str, str | None] | None:
        """For work inside an activity: its kind, such as "http", and its name."""
        if not (span := self._span):
            return None
        kind = "process" if span.get("module") == "subprocess" else _WORK.get(str(span.get("hook_type")), self.kind)
        return kind, str(span.get("name") or "") or None

    @property
    def repeats(self) -> int | None:
        """How many operations it stands for, if it is a count of repeats."""
        return count_of(_part(self.raw, "metadata", "repeats")) if self.kind == "operation" else None

    @property
    def program(self) -> object:
        """For a process, the program that `input` has the arguments of."""
        return self._span.get("function") if self._span.get("module") == "subprocess" else None

    @property
    def input(self) -> Any:
        if self.kind == "operation":
            return {name: self._span[name] for name in _SHOWN_OF_WORK if self._span.get(name) is not None} or None
        sent = _part(self.raw, "signal_args" if self.kind == "prompt" else "activity_input")
        if not isinstance(sent, list):
            return _part(self.raw, "metadata", "note") if self.kind == "note" else sent
        own = sent[:-1] if has_marker(sent) else sent
        return own[0] if len(own) == 1 else own

    @property
    def output(self) -> Any:
        raw = self.raw if isinstance(self.raw, dict) else {}
        output = raw.get("activity_output", raw.get("result"))
        return output.get("reply_text", output) if self.kind == "reply" and isinstance(output, dict) else output

    @property
    def error(self) -> str | None:
        error = self._span.get("error") or _part(self.raw, "error")
        return str(_part(error, "message") or _part(error, "type") or error) if error else None

    @property
    def outcome(self) -> str:
        """How a completion says that its work ended."""
        said = _part(self.raw, "metadata", "outcome") or _part(self.raw, "status")
        return str(said) if said and self.kind != "operation_result" else "failed" if self.error else "completed"

    @property
    def duration_ms(self) -> float | None:
        took, nanoseconds = _part(self.raw, "duration_ms"), self._span.get("duration_ns")
        if isinstance(nanoseconds, int) and 0 <= nanoseconds < 2**63:
            took = nanoseconds / 1e6
        return took if isinstance(took, int | float) and 0 <= took < 2**63 else None

    @property
    def _span(self) -> JsonObject:
        spans = _part(self.raw, "spans")
        return spans[0] if isinstance(spans, list) and spans and isinstance(spans[0], dict) else {}


def _part(value: object, *path: str) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value

"""OpenTelemetry spans, under the GenAI semantic conventions."""

import contextvars
import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind, StatusCode, TracerProvider

from ..operations.sql import sanitized
from ..protocol.urls import DEFAULT_PORTS
from ..version import __version__
from .events import Event, ModelEnded, ModelStarted, RunEnded, ToolEnded, ToolStarted, VerdictGiven

# The only fields of an operation that a span shows. Headers and bodies are not among them.
_OPERATION_FIELDS = {
    "http_method": "http.request.method",
    "http_url": "url.full",
    "db_system": "db.system.name",
    "db_operation": "db.operation.name",
    "db_statement": "db.query.text",
    "server_address": "server.address",
    "server_port": "server.port",
    "file_operation": "openbox.file.operation",
    "file_path": "file.path",
    "function": "process.command",
}


class Span:
    def __init__(self, span: trace.Span) -> None:
        self.inner = span

    def ids(self) -> tuple[str, str] | None:
        known = self.inner.get_span_context()
        return (f"{known.trace_id:032x}", f"{known.span_id:016x}") if known.is_valid else None

    def make_current(self) -> Callable[[], None]:
        """Returns the way to undo it."""
        token = context.attach(trace.set_span_in_context(self.inner))
        return lambda: context.detach(token)

    def note(self, event: Event, *, with_content: bool = False) -> None:
        """Take attributes from an event, which holds nothing that was masked."""
        if isinstance(event, VerdictGiven):
            prefix = "openbox.output" if event.stage == "output" else "openbox"
            self._set({f"{prefix}.verdict": event.verdict, f"{prefix}.rule_id": event.rule_id})
            self._set({"openbox.unchecked": event.unchecked or None})
            self._set({"gen_ai.conversation.id": (event.context or {}).get("session_id")})
        elif isinstance(event, ToolStarted) and with_content and event.args is not None:
            self._set({"gen_ai.tool.call.arguments": json.dumps(event.args, default=dict)})
        elif isinstance(event, ModelStarted) and with_content and event.prompt is not None:
            message = {"role": "user", "parts": [{"type": "text", "content": event.prompt}]}
            self._set({"gen_ai.input.messages": json.dumps([message])})
        elif isinstance(event, ModelEnded):
            self._set(
                {
                    "openbox.activity.id": event.activity_id,
                    "gen_ai.response.model": event.model if event.status == "completed" else None,
                    "gen_ai.usage.input_tokens": event.input_tokens,
                    "gen_ai.usage.output_tokens": event.output_tokens,
                }
            )
        elif isinstance(event, ToolEnded):
            self._set({"openbox.activity.id": event.activity_id, "openbox.outcome": event.outcome})
        if isinstance(event, RunEnded | ModelEnded | ToolEnded):
            self._set({"openbox.status": event.status})

    def note_unchecked(self) -> None:
        self._set({"openbox.unchecked": True})

    def note_repeats(self, count: int, failures: int) -> None:
        self._set({"openbox.repeats": count, "openbox.repeats.failed": failures})

    def note_operation(self, kind: str, shown: Mapping[str, Any], *, with_content: bool) -> None:
        if not with_content and isinstance(statement := shown.get("db_statement"), str):
            shown = {**shown, "db_statement": sanitized(statement, shown.get("db_system"))}
        self._set({name: shown.get(field) for field, name in _OPERATION_FIELDS.items()})
        if isinstance(url := shown.get("http_url"), str):
            self._set(_server_of(url))
        if verb := shown.get("http_method") or shown.get("db_operation") or shown.get("file_operation"):
            self.inner.update_name(f"file {verb}" if kind == "file" else str(verb))

    def end(self, error_type: str | None, http_status: int | None = None) -> None:
        self._set({"http.response.status_code": http_status})
        if error_type is None and http_status is not None and http_status >= 400:
            error_type = str(http_status)  # on a client's span, the conventions count 4xx as an error too
        if error_type is not None:
            self._set({"error.type": error_type})
            self.inner.set_status(StatusCode.ERROR)
        # An exporter may send the span at once, and its traffic is not the tool's.
        contextvars.Context().run(self.inner.end)

    def _set(self, attributes: Mapping[str, Any]) -> None:
        self.inner.set_attributes(_present(attributes))


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider
        self._tracer = provider.get_tracer("openbox_governance", __version__)

    def run(self, agent_name: str, run_id: str, resumed: bool, above: Span | None) -> Span:
        about = {"gen_ai.agent.name": agent_name, "openbox.run.id": run_id, "openbox.resumed": resumed or None}
        return self._gen_ai("invoke_agent", agent_name, SpanKind.INTERNAL, about, _parent(above))

    def model(self, model: str | None, above: Span, directly: bool) -> Span:
        return self._gen_ai("chat", model, SpanKind.CLIENT, {"gen_ai.request.model": model}, _parent(above, directly))

    def tool(self, name: str, call_id: str, above: Span, directly: bool) -> Span:
        about = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
        return self._gen_ai("execute_tool", name, SpanKind.INTERNAL, about, _parent(above, directly))

    def operation(self, kind: str, above: Span) -> Span:
        """Named only by its kind until a verdict says what may be shown."""
        side = SpanKind.CLIENT if kind in ("http", "db") else SpanKind.INTERNAL
        return Span(self._tracer.start_span(kind, _parent(above), side, {"openbox.operation": kind}))

    def _gen_ai(
        self, operation: str, name: str | None, kind: SpanKind, about: Mapping[str, Any], parent: context.Context | None
    ) -> Span:
        attributes = _present({"gen_ai.operation.name": operation, **about})
        return Span(self._tracer.start_span(f"{operation} {name}" if name else operation, parent, kind, attributes))


def _parent(above: Span | None, directly: bool = False) -> context.Context | None:
    """The current span, which may be one of the application's. Ours where a thread has no current span."""
    if above is not None and (directly or not trace.get_current_span().get_span_context().is_valid):
        return trace.set_span_in_context(above.inner)
    return None


def _server_of(url: str) -> dict[str, Any]:
    """Read from the URL as it is shown, so that a host which was masked stays so."""
    try:
        parts = urlsplit(url)
        return {"server.address": parts.hostname, "server.port": parts.port or DEFAULT_PORTS.get(parts.scheme)}
    except ValueError:
        return {}


def _present(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if isinstance(value, str | int | float)}

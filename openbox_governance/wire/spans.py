"""Hook events: the HTTP, database, file and process work inside an activity."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from openbox_core.contracts import events as core
from openbox_core.wire.evaluate_payload import build_evaluate_payload

from .events import Ending, Event, Origin, under
from .values import to_json

Kind = Literal["http", "db", "file", "process"]

# The protocol has no type for a process. It travels as a call into the module "subprocess".
_HOOK_TYPES = {"http": "http_request", "db": "db_query", "file": "file_operation", "process": "function_call"}


@dataclass(slots=True)
class Span:
    kind: Kind
    name: str
    fields: Mapping[str, Any]
    span_id: str = field(default_factory=lambda: os.urandom(8).hex())
    trace_id: str = field(default_factory=lambda: os.urandom(16).hex())
    start_time: int = field(default_factory=time.time_ns)


def span_started(origin: Origin, activity_id: str, activity: str, span: Span) -> Event:
    return _hook(origin, activity_id, activity, span, {"stage": "started"})


def span_completed(
    origin: Origin, activity_id: str, activity: str, span: Span, ending: Ending, result: Mapping[str, Any]
) -> Event:
    failure = ending.error_type  # not its message, which often repeats the URL with its password
    fields = {
        **to_json(result),
        "stage": "completed",
        "duration_ns": max(time.time_ns() - span.start_time, 0),
        "status": {"code": "ERROR" if failure else "OK", "description": failure},
        "error": failure,
    }
    return _hook(origin, activity_id, activity, span, fields)


def _hook(origin: Origin, activity_id: str, activity: str, span: Span, stage: Event) -> Event:
    flat = {
        **to_json({"name": span.name, **span.fields}),
        "hook_type": _HOOK_TYPES[span.kind],
        "kind": "CLIENT" if span.kind in ("http", "db") else "INTERNAL",
        "span_id": span.span_id,
        "trace_id": span.trace_id,
        "start_time": span.start_time,
        **stage,
    }
    envelope = core.hook(
        activity_context=under(origin, {}), activity_id=activity_id, activity_type=activity, spans=[flat]
    )
    return build_evaluate_payload(envelope)[0]

"""Hook events: the HTTP, database, file and process work inside an activity."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from openbox_core.contracts import events as core
from openbox_core.wire.evaluate_payload import build_evaluate_payload

from .additions import EventAdditions
from .events import Ending, GovernanceEvent
from .factories import RunIdentity, custom_event
from .reading import event_of
from .values import JsonObject, to_json

OperationKind = Literal["http", "db", "file", "process"]

# The protocol has no type for a process. It travels as a call into the module "subprocess".
_HOOK_TYPES = {"http": "http_request", "db": "db_query", "file": "file_operation", "process": "function_call"}


@dataclass(slots=True)
class HookSpan:
    """One piece of work, with the protocol's span attributes in `fields`."""

    kind: OperationKind
    name: str
    fields: Mapping[str, Any]
    span_id: str = field(default_factory=lambda: os.urandom(8).hex())
    trace_id: str = field(default_factory=lambda: os.urandom(16).hex())
    start_time: int = field(default_factory=time.time_ns)

    def take_ids(self, ids: tuple[str, str] | None) -> None:
        """Use the trace and span ids of the OpenTelemetry span for the same work, if there is one."""
        self.trace_id, self.span_id = ids or (self.trace_id, self.span_id)


def span_started(
    identity: RunIdentity, activity_id: str, activity: str, span: HookSpan, *, recorded_only: bool
) -> GovernanceEvent:
    payload = _hook(identity, activity_id, activity, span, {"stage": "started"})
    return event_of(payload, EventAdditions(recorded_only=recorded_only))


def span_completed(
    identity: RunIdentity, activity_id: str, activity: str, span: HookSpan, ending: Ending, result: Mapping[str, Any]
) -> GovernanceEvent:
    failure = ending.error_type  # not its message, which often repeats the URL with its password
    fields = {
        **to_json(result),
        "stage": "completed",
        "duration_ns": max(time.time_ns() - span.start_time, 0),
        "status": {"code": "ERROR" if failure else "OK", "description": failure},
        "error": failure,
    }
    return event_of(_hook(identity, activity_id, activity, span, fields), EventAdditions())


def _hook(identity: RunIdentity, activity_id: str, activity: str, span: HookSpan, stage: JsonObject) -> JsonObject:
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
        activity_context=custom_event(identity, {}).payload,
        activity_id=activity_id,
        activity_type=activity,
        spans=[flat],
    )
    return build_evaluate_payload(envelope)[0]

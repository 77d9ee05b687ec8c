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
    start_time: int = field(default_factory=time.time_ns)
    # The trace's and its own. They are made when they are first needed, which for a repeat is never.
    _ids: tuple[str, str] | None = None

    @property
    def ids(self) -> tuple[str, str]:
        if self._ids is None:
            digits = os.urandom(24).hex()
            self._ids = digits[:32], digits[32:]
        return self._ids

    def take_ids(self, ids: tuple[str, str] | None) -> None:
        """Use the trace and span ids of the OpenTelemetry span for the same work, if there is one."""
        self._ids = ids or self._ids


@dataclass(slots=True)
class Tally:
    """Repeats that ended alike: when the first began, and their totals."""

    start_time: int
    count: int = 0
    duration_ns: int = 0
    rowcount: int | None = None

    def add(self, span: HookSpan, result: Mapping[str, Any]) -> None:
        self.count += 1
        self.duration_ns += max(time.time_ns() - span.start_time, 0)
        if (rows := result.get("rowcount")) is not None:
            self.rowcount = (self.rowcount or 0) + rows


def span_started(
    identity: RunIdentity, activity_id: str, activity: str, span: HookSpan, *, recorded_only: bool
) -> GovernanceEvent:
    payload = _hook(identity, activity_id, activity, span, {"stage": "started"})
    return event_of(payload, EventAdditions(recorded_only=recorded_only))


def span_completed(
    identity: RunIdentity, activity_id: str, activity: str, span: HookSpan, ending: Ending, result: Mapping[str, Any]
) -> GovernanceEvent:
    failure = ending.error_type  # not its message, which often repeats the URL with its password
    fields = _completed(result, failure, max(time.time_ns() - span.start_time, 0))
    return event_of(_hook(identity, activity_id, activity, span, fields), EventAdditions())


def repeats_of(
    identity: RunIdentity,
    activity_id: str,
    activity: str,
    first: HookSpan,
    tally: Tally,
    failure: str | None,
    http_status: int | None,
) -> tuple[GovernanceEvent, GovernanceEvent]:
    """One start and one completion, which stand for all these repeats of `first`."""
    span, (trace_id, first_id) = HookSpan(first.kind, first.name, first.fields, tally.start_time), first.ids
    span.take_ids((trace_id, span.ids[1]))
    start = span_started(identity, activity_id, activity, span, recorded_only=False)
    start.additions.repeats, start.additions.repeat_of = tally.count, first_id
    result = {"http_status_code": http_status, "rowcount": tally.rowcount}
    fields = _completed({k: v for k, v in result.items() if v is not None}, failure, tally.duration_ns)
    return start, event_of(_hook(identity, activity_id, activity, span, fields), EventAdditions())


def _completed(result: Mapping[str, Any], failure: str | None, duration_ns: int) -> JsonObject:
    return {
        **to_json(result),
        "stage": "completed",
        "duration_ns": duration_ns,
        "status": {"code": "ERROR" if failure else "OK", "description": failure},
        "error": failure,
    }


def _hook(identity: RunIdentity, activity_id: str, activity: str, span: HookSpan, stage: JsonObject) -> JsonObject:
    flat = {
        **to_json({"name": span.name, **span.fields}),
        "hook_type": _HOOK_TYPES[span.kind],
        "kind": "CLIENT" if span.kind in ("http", "db") else "INTERNAL",
        "span_id": span.ids[1],
        "trace_id": span.ids[0],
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

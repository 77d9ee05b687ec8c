"""Closing an activity's row in the record."""

import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

from ..errors import Refusal
from ..protocol import events
from ..protocol.events import Event
from ..protocol.verdicts import Verdict
from .scope import ending_for

if TYPE_CHECKING:
    from .activity import Activity


def report(
    activity: "Activity", cause: BaseException | None, output: Event | None = None, *, gate: bool = False
) -> Future[Verdict] | None:
    """Close the row, if it is still open. Nothing here waits, so nothing can cut it short."""
    run = activity.run
    with run.lock:
        activity.closed = True
        if run.rows.pop(activity.activity_id, None) is None:
            return None
        activity.outcome = _outcome(activity, cause)
        if not (activity.reports_end or gate):
            return None
        fields = (output or {}) | ending_for(cause).fields()
        fields["duration_ms"] = round((time.monotonic() - activity.began) * 1000, 3)
        if activity.outcome:
            fields.setdefault("metadata", {})["outcome"] = activity.outcome
        if activity.verdict is not None and activity.verdict.unchecked:
            fields.setdefault("metadata", {})["unchecked"] = True
        event = events.activity_completed(run.identity, activity.activity_id, activity.name, fields)
        return run.send(event, (*activity.start, *activity.spans.copy()), gate=gate)


def _outcome(activity: "Activity", cause: BaseException | None) -> str | None:
    if not activity.started:
        return "not run"
    if not activity.is_tool or cause is None:
        return None
    if isinstance(cause, Refusal):
        return "may have partly run"
    return "outcome unknown" if isinstance(cause, TimeoutError) or not isinstance(cause, Exception) else None

"""Cancelling the requests of calls that no longer wait."""

from ..protocol.events import GovernanceEvent
from ..store.approvals import CALL_ENDED
from .approvals import details_of, is_open
from .evaluation import Evaluation


def withdraw_unawaited(evaluation: Evaluation) -> None:
    """If the event shows that a call no longer waits, cancel its request, so that nobody is asked in vain."""
    event, why = evaluation.event, CALL_ENDED
    if event.kind == "note" and event.name == "withdrawn":
        note = event.additions.note or {}
        activity_id = note.get("activity_id")
        if note.get("chat_moved_on") is True:
            why = "It was withdrawn because the chat moved on, and its call can no longer be resumed."
    elif _is_unsuccessful_end(event) and not event.additions.detached:  # there, a retry may still use the request
        activity_id = event.activity_id
    else:
        return
    if not isinstance(activity_id, str) or not activity_id.isprintable():
        return
    still_open = filter(is_open, evaluation.requests.of_activity(activity_id))
    # The end of one piece of work inside a tool says nothing about the others.
    its_own = [request for request in still_open if event.span_id in (None, details_of(request).event.span_id)]
    for request in its_own:
        evaluation.requests.cancel(request, why)
    if its_own:
        evaluation.facts.set_idle(False)


def _is_unsuccessful_end(event: GovernanceEvent) -> bool:
    if event.kind == "operation_result":
        return bool(event.error_type)
    # A superseded row's approval is still needed, by the second gate that follows.
    return event.kind in ("tool_result", "reply") and event.status != "completed" and event.error_type != "Superseded"

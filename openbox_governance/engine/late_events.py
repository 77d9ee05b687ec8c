"""An event whose gate got no verdict in time. Its action has been refused, or has gone ahead, so it is only a fact."""

from dataclasses import replace

from ..policy import Decision
from ..store import records
from ..store.approvals import WENT_AHEAD
from ..store.records import Entry, Record
from . import approval_gate
from .actions import ALLOW
from .approvals import details_of, is_open
from .evaluation import Evaluation


def decide_late(evaluation: Evaluation, unscannable: Decision | None) -> Decision:
    """What the SDK did. If the action went ahead it counts, and the shadow says what the rules would have said."""
    additions = evaluation.event.additions
    evaluation.noted["late"] = True
    if additions.refused is not None:
        return evaluation.decide()
    evaluation.noted["unchecked"] = True
    _withdraw_requests(evaluation)
    if unscannable is not None or additions.clipped is not None:
        return ALLOW
    ruled = evaluation.decide()
    if additions.resumes is not None:
        ruled = _with_its_approval(evaluation, ruled, additions.resumes)
    if ruled.verdict == "halt":
        evaluation.facts.halt(ruled.rule_id, ruled.reason)
    shadow = ruled.shadow if ruled.verdict == "allow" else ruled
    return replace(ALLOW, shadow=shadow, charges=ruled.charges)


def note_if_overtaken(evaluation: Evaluation, earlier: Record) -> None:
    """An output went on while the verdict that refused it was lost. A row has only one end, so this is a note."""
    event, facts = evaluation.event, evaluation.facts
    if not event.additions.late or event.additions.refused is not None or earlier.verdict == "allow":
        return
    key = f"note unchecked {event.activity_id}"
    if records.find(facts.tx, event.run_id, key) is None:
        _withdraw_requests(evaluation)
        why = f"The output of {earlier.name} was handed on unchecked, because its verdict was lost in an outage."
        body = {"activity_id": event.activity_id, "reason": why, "unchecked": True, "tags": evaluation.tags}
        facts.append(Entry(event.run_id, key, "note", "unchecked", None, None, body))


def _with_its_approval(evaluation: Evaluation, ruled: Decision, resumes: str) -> Decision:
    """The call has run. So an approval that falls short is not overruled, and nobody is asked again."""
    request = evaluation.requests.find(resumes) if resumes.isprintable() else None
    if request is None:
        return ruled
    if request.state == "approved" and not approval_gate.lets_it_start(evaluation, ruled, request):
        evaluation.requests.cancel(request, WENT_AHEAD)
        return ruled
    return approval_gate.with_approvals(evaluation, ruled)


def _withdraw_requests(evaluation: Evaluation) -> None:
    """An attempt whose reply was lost may have asked a person, whose answer could now change nothing."""
    event, requests = evaluation.event, evaluation.requests
    for request in filter(is_open, requests.of_activity(event.activity_id)):
        if details_of(request).event.span_id == event.span_id:
            requests.cancel(request, WENT_AHEAD)
            evaluation.facts.set_idle(False)

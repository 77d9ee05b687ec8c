"""A request for approval, from the verdict that makes it to the poll or the second gate that uses it up."""

import dataclasses
import secrets
from typing import Any

from ..policy import Decision, Policy
from ..store import Store, Transaction, approvals, runs
from ..store.approvals import Request
from ..store.clock import as_text, now
from ..store.records import Entry
from . import granting, redaction, vouching
from .evaluation import Evaluation
from .facts import RunFacts
from .incoming import read_event
from .subjects import Subject, subject_of

DEFAULT_EXPIRY_SECONDS = 7 * 24 * 3600
_NOT_COVERED = "It does not cover the call as it now stands."
_POLLED = {"pending": "require_approval", "approved": "allow", "used": "allow", "expired": "require_approval"}


def with_approvals(evaluation: Evaluation, decision: Decision, noted: dict[str, Any]) -> Decision:
    """The decision once approvals and grants have had their say. What they said is added to `noted`."""
    resumes = evaluation.incoming.metadata.get("resumes")
    if decision.verdict != "require_approval" and not isinstance(resumes, str):
        return decision
    subject = subject_of(evaluation)
    approved: list[str] = []
    if isinstance(resumes, str) and resumes.isprintable():
        request = approvals.polled(evaluation.family.tx, evaluation.family.run.run_id, resumes)
        decision = _honour(evaluation, decision, request, subject, noted)
        approved = request.private.get("asking", []) if request and request.fingerprint == subject.fingerprint else []
    if decision.verdict != "require_approval":
        return decision
    given, unanswered = granting.covering(evaluation, subject, granting.rules_that_ask(decision))
    if unanswered:
        return _ask(evaluation, decision, subject, [rule for rule in unanswered if rule not in approved], noted)
    noted |= granting.as_recorded(given) | {"answered": granting.rules_that_ask(decision)}
    return dataclasses.replace(decision, verdict="allow", reason=f"Granted by {given[0].granted_by}.")


def answer_poll(store: Store, tx: Transaction, policy: Policy, run: runs.Run, name: str) -> dict[str, Any] | None:
    request = approvals.polled(tx, run.run_id, name)
    while request is not None and "replaced_by" in request.private:
        request = approvals.find(tx, request.private["replaced_by"])
    if request is None:
        return None
    asked = read_event(request.private["event"]) if request.private else None
    family = RunFacts(store, tx, run, asked.context if asked else {})
    if request.state == "pending" and request.expires_at <= now():
        conclude(family, request, "expired", None, "Nobody answered.")
    if (halted := family.halted()) is not None and request.state in ("pending", "approved"):
        conclude(family, request, "cancelled", None, halted.reason)
    more: dict[str, Any] = {}
    if asked is not None and ("edit" in request.private or asked.metadata.get("gates_again") == "always"):
        more = {"gate_again": True, "approved_input": request.private.get("edit")}
    elif asked is not None and request.state == "approved":
        request = _start_at_poll(Evaluation(policy, family, asked), request)
    if request.state != "pending" and run.status == "running":
        family.set_idle(False)
    # A yes that was given in time stays a yes, also to a client that checks this against its own clock.
    expiry = request.expires_at if request.state == "expired" else max(request.expires_at, now() + 60 * 10**6)
    action = _POLLED.get(request.state, "block") if run.ended_at is None and halted is None else "halt"
    reply: dict[str, Any] = {"id": request.id, "action": action, "reason": request.note}
    reply["approval_expiration_time"] = as_text(expiry)
    if halted is not None:
        return reply | {"reason": halted.reason, "halted": True}
    if name not in (request.id, request.activity_id):
        reply["asked_again"] = {"rule_id": request.rule_id, "reason": request.reason}
    return reply | (more if action == "allow" else {"expired": request.state == "expired"})


def withdraw(family: RunFacts, name: object) -> None:
    """Nobody waits any more for the request with this id, or for those of the activity with this id."""
    for request in approvals.of_run(family.tx, family.run.run_id):
        if name in (request.id, request.activity_id) and request.state in ("pending", "approved"):
            conclude(family, request, "cancelled", None, "Its call ended without it.")
            family.set_idle(False)


def conclude(family: RunFacts, request: Request, state: str, by: str | None, note: str | None, **more: Any) -> None:
    """Change the request's state, and record it. `note` and `more` must be masked already."""
    approvals.change(family.tx, request, state=state, note=note)
    if by is not None:
        approvals.change(family.tx, request, decided_by=by, decided_at=now())
    body = {"approval_id": request.id, "activity_id": request.activity_id, "by": by, "reason": note, **more}
    body["tags"] = request.private.get("tags", [])
    key = f"approval {request.id} {state}"
    family.append(Entry(request.run_id, key, "approval", request.tool, state, request.rule_id, body))


def _ask(
    evaluation: Evaluation, decision: Decision, subject: Subject, unanswered: list[str], noted: dict[str, Any]
) -> Decision:
    """Open a request. It names each rule that has had no yes, since those are what the approver must weigh."""
    incoming, family = evaluation.incoming, evaluation.family
    others = [rule for rule in evaluation.policy.rules if rule.id in unanswered and rule.id != decision.rule_id]
    if others and decision.rule_id not in unanswered:
        first = others.pop(0)
        decision = dataclasses.replace(decision, rule_id=first.id, reason=first.decision.reason)
    also = [f'A yes also answers rule "{rule.id}": {rule.decision.reason}' for rule in others]
    decision = redaction.in_reasons(
        evaluation.policy, dataclasses.replace(decision, reason=" ".join([decision.reason, *also]))
    )
    if passed_over := granting.why_not_covered(evaluation, subject):
        decision = dataclasses.replace(decision, reason=f"{decision.reason} {passed_over}")
    private = {
        "args": subject.args,
        "prompt": incoming.prompt or evaluation.recorded_prompt(),
        "event": incoming.event,
        "tags": evaluation.tags,
        "origins": vouching.sentences(family.unvouched),
        "asking": granting.rules_that_ask(decision),
    }
    request = Request(
        id=secrets.token_hex(8),
        run_id=incoming.run_id,
        activity_id=incoming.activity_id,
        event=subject.event,
        tool=redaction.mask(evaluation.policy, str(incoming.name)),
        rule_id=decision.rule_id,
        reason=decision.reason,
        state="pending",
        fingerprint=subject.fingerprint,
        session=family.session,
        requested_at=now(),
        expires_at=now() + round((decision.expires or DEFAULT_EXPIRY_SECONDS) * 1e6),
        decided_by=None,
        decided_at=None,
        note=None,
        private=private,
    )
    approvals.add(family.tx, request)
    family.set_idle(True)
    noted["approval_id"] = request.id
    return decision


def _start_at_poll(evaluation: Evaluation, request: Request) -> Request:
    """Use up the approval of a call that has no second gate. Returns the request that the call now stands under."""
    family, decision, subject = evaluation.family, evaluation.decide(), subject_of(evaluation)
    given, unanswered = _beyond(request, evaluation, decision, subject)
    if not unanswered:
        if _use(evaluation, request, decision, **granting.as_recorded(given)):
            evaluation.admit(decision)
        return request
    conclude(family, request, "cancelled", None, _NOT_COVERED)
    noted: dict[str, Any] = {}
    decision = _ask(evaluation, decision, subject, unanswered, noted)
    evaluation.record(redaction.for_record(evaluation.policy, evaluation.incoming), decision, noted)
    approvals.change(family.tx, request, private=request.private | {"replaced_by": noted["approval_id"]})
    return approvals.find(family.tx, noted["approval_id"]) or request


def _honour(
    evaluation: Evaluation, decision: Decision, request: Request | None, subject: Subject, noted: dict[str, Any]
) -> Decision:
    """The second gate of an approved call."""
    if request is None or request.state != "approved":
        state = "unknown" if request is None else request.state
        refusal = Decision("block", decision.rule_id, f"The approval that this call resumes is {state}.")
        return decision if decision.verdict in ("block", "halt") else refusal
    given, unanswered = _beyond(request, evaluation, decision, subject)
    if subject.fingerprint != request.fingerprint or unanswered:
        conclude(evaluation.family, request, "cancelled", None, _NOT_COVERED)
        return decision
    if not _use(evaluation, request, decision, gated_again=True):
        return decision
    answered = list(dict.fromkeys([*request.private["asking"], *decision.asking]))
    noted |= {"approval_id": request.id, "approved_by": request.decided_by, "answered": answered}
    noted |= granting.as_recorded(given)
    return dataclasses.replace(decision, verdict="allow", reason=f"Approved by {request.decided_by}.")


def _beyond(request: Request, evaluation: Evaluation, decision: Decision, subject: Subject) -> granting.Cover:
    """Rules may have begun to ask since the request was made. Only a grant answers for those."""
    asking = granting.rules_that_ask(decision) if decision.verdict == "require_approval" else []
    return granting.covering(evaluation, subject, [rule for rule in asking if rule not in request.private["asking"]])


def _use(evaluation: Evaluation, request: Request, decision: Decision, **more: Any) -> bool:
    """The call starts now, so the policy of now has the last word."""
    if decision.verdict in ("block", "halt"):
        if decision.verdict == "halt":
            evaluation.family.halt(decision.rule_id, decision.reason)
        why = f'It was approved, but rule "{decision.rule_id}" now refuses it: {decision.reason}'
        conclude(evaluation.family, request, "overruled", None, why, policy=evaluation.policy.digest)
        return False
    conclude(evaluation.family, request, "used", None, request.note, policy=evaluation.policy.digest, **more)
    return True

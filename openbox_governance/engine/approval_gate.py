"""Where approvals meet the gate: opening a request, and using its yes at a poll or at the call's second gate."""

import secrets
from dataclasses import replace

from ..policy import Decision, Policy, Quorum
from ..policy.decisions import DEFAULT_EXPIRY_SECONDS
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus, PollState, new_request
from ..store import Store, Transaction
from ..store.approvals import NOT_COVERED, Request, State
from ..store.clock import as_text, now
from ..store.runs import Run
from . import detached, grants, presence, redaction, votes
from .approvals import Details, Requests, details_of, is_open
from .evaluation import Evaluation
from .facts import RunFacts
from .subjects import Subject, subject_of

_POLLED: dict[State, PollState] = {
    "pending": "pending",
    "approved": "approved",
    "used": "approved",
    "expired": "expired",
}


def with_approvals(evaluation: Evaluation, decision: Decision) -> Decision:
    """The decision once approvals and grants have had their say."""
    resumes = evaluation.event.additions.resumes
    if decision.verdict != "require_approval" and resumes is None:
        return decision
    subject, earlier = subject_of(evaluation), None
    if resumes is not None and resumes.isprintable():
        request = evaluation.requests.find(resumes)
        decision = _at_second_gate(evaluation, decision, request, subject)
        earlier = request if request and request.fingerprint == subject.fingerprint else None
    if decision.verdict != "require_approval":
        return decision
    given, unanswered = grants.covering(evaluation, subject, grants.quorums_of(decision))
    if unanswered:
        if evaluation.event.additions.detached and resumes is None:
            return _ask_when_detached(evaluation, decision, subject, unanswered)
        return _open_request(evaluation, decision, subject, unanswered, earlier)
    return grants.granted(evaluation, decision, given)


def answer_poll(store: Store, tx: Transaction, policy: Policy, run: Run, name: str) -> ApprovalStatus | None:
    """Where the request with this id, or this activity's, stands. A call with no second gate starts at its poll."""
    requests = Requests(tx, run)
    if (request := requests.latest(name)) is None:
        return None
    details = details_of(request) if run.ended_at is None and request.private else None
    facts = RunFacts(store, tx, run, details.event.context if details else {})
    requests.expire_if_due(request)
    if (halted := facts.halted()) is not None and is_open(request):
        requests.cancel(request, halted.reason)
    if details is not None and request.state == "pending":
        votes.follow_policy(facts, request, policy)
    edit = details.edit if details else None
    gates_again = details is not None and (edit is not None or _always_gates_again(details.event))
    if details is not None and request.state == "approved" and not gates_again:
        request = _at_poll(Evaluation(policy, facts, details.event), request)
    if is_open(request):
        presence.note_poll(tx, request)
    if request.state != "pending" and run.status == "running":
        facts.set_idle(False)
    # A yes that was given in time stays a yes, also to a client that checks this against its own clock.
    expiry = as_text(request.expires_at if request.state == "expired" else max(request.expires_at, now() + 60 * 10**6))
    # The policy may have halted the run just now, when it had the last word on an approved call.
    if (halted := facts.halted()) is not None:
        return ApprovalStatus("halted", halted.reason, rule_id=halted.rule_id, request_id=request.id, expires_at=expiry)
    # The answer that let this call go may have been lost, so that it has not started yet.
    if details is not None and request.state == "used" and (frozen := facts.freezes.block(details.event)):
        return ApprovalStatus("rejected", frozen.reason, request_id=request.id, expires_at=expiry)
    state = _POLLED.get(request.state, "rejected") if run.ended_at is None or request.state == "expired" else "rejected"
    is_successor = name not in (request.id, request.activity_id)
    return ApprovalStatus(
        state,
        request.note or "",
        edited=edit if state == "approved" else None,
        gate_again=gates_again and state == "approved",
        asked_again=new_request(request.id, request.rule_id, request.reason) if is_successor else None,
        request_id=request.id,
        expires_at=expiry,
        has_run_ended=run.ended_at is not None,
    )


def _always_gates_again(event: GovernanceEvent) -> bool:
    """In a detached run several calls may wait on one request, and only a gate can let exactly one of them go."""
    return event.additions.gates_again == "always" or (bool(event.additions.detached) and event.kind == "tool")


def _ask_when_detached(evaluation: Evaluation, decision: Decision, subject: Subject, asking: list[Quorum]) -> Decision:
    """A hook cannot wait for long, so a call that is tried again takes up the request that it left behind."""
    if (request := detached.left_behind(evaluation, subject)) is None:
        by_user = detached.left_to_user(evaluation, decision, asking)
        return by_user or _open_request(evaluation, decision, subject, asking, None)
    if request.state == "pending":
        evaluation.noted["waits_for"] = request.id
        return decision
    decision = _at_second_gate(evaluation, decision, request, subject)
    is_asking = decision.verdict == "require_approval"
    return _open_request(evaluation, decision, subject, asking, request) if is_asking else decision


def _open_request(
    evaluation: Evaluation, decision: Decision, subject: Subject, ungranted: list[Quorum], earlier: Request | None
) -> Decision:
    """The request names each rule that lacks a yes, since those are what an approver must weigh."""
    event, facts, policy = evaluation.event, evaluation.facts, evaluation.policy
    given_earlier = details_of(earlier).votes if earlier else []
    evaluation.noted |= {"votes_from": earlier.id} if earlier else {}
    unanswered = sorted(votes.unmet(ungranted, given_earlier), key=lambda quorum: quorum.rule_id != decision.rule_id)
    evaluation.noted["asking"] = [quorum.rule_id for quorum in unanswered]
    first, *others = unanswered
    also = [
        f'{"A yes also answers" if other.is_open else "It also needs approval under"} rule "{other.rule_id}": '
        + other.reason
        for other in others
    ]
    decision = replace(decision, rule_id=first.rule_id, reason=" ".join([first.reason, *also]))
    decision = redaction.in_reasons(evaluation.masks, decision)
    if passed_over := grants.why_not_covered(evaluation, subject, unanswered):
        decision = replace(decision, reason=f"{decision.reason} {passed_over}")
    details = Details(
        event,
        subject.args,
        prompt=event.prompt or evaluation.recorded_prompt(),
        origins=facts.provenance.sentences(),
        quorums=unanswered,
        policy=policy.digest,
        tags=evaluation.tags,
        votes=given_earlier,
    )
    request = Request(
        id=secrets.token_hex(8),
        run_id=event.run_id,
        activity_id=event.activity_id,
        event=subject.event,
        tool=redaction.mask(policy, str(event.name)),
        rule_id=decision.rule_id,
        reason=decision.reason,
        state="pending",
        fingerprint=subject.fingerprint,
        session=facts.session,
        requested_at=now(),
        expires_at=now() + round((decision.expires or DEFAULT_EXPIRY_SECONDS) * 1e6),
        decided_by=None,
        decided_at=None,
        note=None,
        identity=facts.run.identity,
        private=details.stored(),
    )
    evaluation.requests.open(request)
    facts.set_idle(True)
    if event.kind == "model" and policy.asks_about_prompts:
        facts.note_asked(event.prompt)
    evaluation.approval_id = request.id
    return decision


def _at_poll(evaluation: Evaluation, request: Request) -> Request:
    """Use the approval of a call that has no second gate. Returns the request that the call now stands under."""
    decision, subject = evaluation.decide(), subject_of(evaluation)
    given, unanswered = _rules_beyond(request, evaluation, decision, subject)
    if _redeem(evaluation, request, decision, is_covered=not unanswered, **grants.as_recorded(given)):
        evaluation.admit(decision)
    if not unanswered:
        return request
    decision = _open_request(evaluation, decision, subject, unanswered, request)
    evaluation.record(redaction.for_record(evaluation.masks, evaluation.event), decision)
    evaluation.requests.replace(request, str(evaluation.approval_id))
    return evaluation.requests.latest(request.id) or request


def _at_second_gate(evaluation: Evaluation, decision: Decision, request: Request | None, subject: Subject) -> Decision:
    """Use the approval of a call that was paused or edited, and so comes through the gate again under a new id."""
    if request is None or request.state != "approved":
        state = "unknown" if request is None else request.state
        refusal = Decision("block", decision.rule_id, f"The approval that this call resumes is {state}.")
        return decision if decision.verdict in ("block", "halt") else refusal
    given, unanswered = _rules_beyond(request, evaluation, decision, subject)
    is_covered = subject.fingerprint == request.fingerprint and not unanswered
    runs_as = evaluation.event.activity_id
    if not _redeem(evaluation, request, decision, is_covered=is_covered, gated_again=True, runs_as=runs_as):
        return decision
    cast = details_of(request).votes
    answered = list(dict.fromkeys([*(rule for vote in cast for rule in vote.rules), *decision.asking]))
    evaluation.approval_id = request.id
    evaluation.noted |= {"approved_by": request.decided_by, "answered": answered, **grants.as_recorded(given)}
    return replace(decision, verdict="allow", reason=f"Approved by {' and '.join(votes.behind(decision, cast))}.")


def lets_it_start(evaluation: Evaluation, decision: Decision, request: Request) -> bool:
    """Whether the call's second gate would use this approval."""
    subject = subject_of(evaluation)
    is_for_it = decision.verdict not in ("block", "halt") and subject.fingerprint == request.fingerprint
    return is_for_it and not _rules_beyond(request, evaluation, decision, subject).unanswered


def _rules_beyond(request: Request, evaluation: Evaluation, decision: Decision, subject: Subject) -> grants.Cover:
    """Rules may have begun to ask since the votes were cast, or may now need other people. Only a grant then helps."""
    asking = grants.quorums_of(decision) if decision.verdict == "require_approval" else ()
    return grants.covering(evaluation, subject, votes.unmet(asking, details_of(request).votes))


def _redeem(
    evaluation: Evaluation, request: Request, decision: Decision, *, is_covered: bool, **recorded: object
) -> bool:
    """Whether an approved call may start. It starts now, so the policy of now has the last word."""
    requests, digest = evaluation.requests, evaluation.policy.digest
    if not is_covered:
        requests.cancel(request, NOT_COVERED)
    elif decision.verdict in ("block", "halt"):
        if decision.verdict == "halt":
            evaluation.facts.halt(decision.rule_id, decision.reason)
        why = f'It was approved, but rule "{decision.rule_id}" now refuses it: {decision.reason}'
        requests.overrule(request, why, policy=digest, **recorded)
    else:
        requests.use(request, policy=digest, **recorded)
    return request.state == "used"

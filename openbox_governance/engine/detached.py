"""A run that belongs to no process, such as a coding agent's session.

Each of its events comes from a hook that lives for a moment and remembers nothing. So the engine does here what the
kernel does for other runs: it closes rows, pairs results with calls, and refuses what the sender could not carry out.
"""

import secrets
from dataclasses import replace

from ..policy import Decision, Policy, Quorum, Unscannable
from ..protocol.detached import EXITED, IN_SUB_AGENT, ends_turn, move_to_row
from ..protocol.events import end_key, start_key
from ..protocol.verdicts import Verdict
from ..store import Transaction, approvals, placeholders, records
from ..store.approvals import CALL_ENDED, Request
from ..store.clock import now
from ..store.records import Entry
from ..store.runs import Run
from . import grants
from .approvals import is_open
from .evaluation import Evaluation
from .masking import Masked
from .preparing import Arrival
from .runs import close_rows, open_rows
from .subjects import Subject

_PROMPT_NEEDS_MASK = "It holds something that the policy masks, and a hook cannot change a prompt. Take that part out."
_CALL_NEEDS_MASK = "The policy masks or restores a value in its arguments, and this agent cannot be given other ones."
_RESULT_NEEDS_MASK = "It holds something that the policy masks."


def find_its_row(tx: Transaction, run: Run, arrival: Arrival) -> None:
    """A result that knows only how its call's id begins closes an open row whose call was allowed."""
    event, masked = arrival.event, arrival.masked
    if not (event.additions.detached and event.kind == "tool_result" and (prefix := event.additions.call_id)):
        return
    for activity_id in open_rows(tx, run):
        if activity_id.startswith(prefix) and _was_allowed(tx, run, activity_id):
            move_to_row([event, masked.judged, masked.recorded], activity_id)
            return


def follow_turns(evaluation: Evaluation) -> None:
    """Between turns the clock of `budgets.seconds` stops, and only a sub-agent's results are still to come."""
    event, facts = evaluation.event, evaluation.facts
    if not event.additions.detached:
        return
    has_turn_ended = ends_turn(event)
    if has_turn_ended or event.kind == "prompt":
        # A call in the background may still wait for a person, and will then close its own row.
        keeps_waiting = facts.waits()
        has_exited = has_turn_ended and event.name == EXITED
        rows = [row for row in open_rows(facts.tx, facts.run) if has_exited or not row.startswith(IN_SUB_AGENT)]
        close_rows(
            facts.tx, facts.run, [row for row in rows if not keeps_waiting or _was_allowed(facts.tx, facts.run, row)]
        )
    if has_turn_ended:
        # The run may never end, so a request's real values go as soon as nobody needs them.
        for request in approvals.of_run(facts.tx, event.run_id):
            if request.private and not is_open(request):
                approvals.change(facts.tx, request, private={})
    facts.set_idle(has_turn_ended)
    if evaluation.policy.restores:
        placeholders.restart_keep(facts.tx, event.run_id)


def within_senders_power(evaluation: Evaluation, ruled: Decision, masked: Masked) -> Decision:
    """The decision that the sender can really carry out, so that the record says what happened."""
    event = evaluation.event
    if event.additions.cannot == "withhold":
        why = ruled.reason if ruled.verdict != "allow" else masked.redacted is not None and _RESULT_NEEDS_MASK
        if why is False:
            return ruled
        evaluation.noted["unscreened"] = True
        if ruled.verdict == "halt":
            return ruled
        reason = f"It reached the model as it was, since the agent lets no hook change it. {why}"
        return Decision("allow", ruled.rule_id or "redact", reason, charges=ruled.charges)
    if event.additions.cannot != "mask" or ruled.verdict in ("block", "halt"):
        return ruled
    if event.kind == "prompt":
        return Decision("block", "redact", _PROMPT_NEEDS_MASK) if _needs_mask(evaluation) else ruled
    return ruled if masked.redacted is None else Decision("block", "redact", _CALL_NEEDS_MASK)


def left_behind(evaluation: Evaluation, subject: Subject) -> Request | None:
    """The open request of an earlier try at this very call. A yes is not kept beyond its request's deadline."""
    if evaluation.event.kind != "tool":
        return None
    for request in filter(is_open, approvals.of_run(evaluation.facts.tx, evaluation.event.run_id)):
        if request.fingerprint != subject.fingerprint:
            continue
        if request.expires_at > now():
            return request
        evaluation.requests.expire_if_due(request)
        if is_open(request):
            evaluation.requests.cancel(request, CALL_ENDED)
    return None


def left_to_user(evaluation: Evaluation, decision: Decision, asking: list[Quorum]) -> Decision | None:
    """With a local policy, the person at the agent may answer a rule that names no approvers.

    No hook hears that answer, so the call counts from now on as if it ran.
    """
    event = evaluation.event
    if evaluation.facts.run.owner or not event.additions.can_ask_user or not all(each.is_open for each in asking):
        return None
    evaluation.noted |= {"asked_user": True, "answered": grants.rules_that_ask(decision)}
    return replace(decision, verdict="allow", reason=" ".join(dict.fromkeys(each.reason for each in asking)))


def tell_sender(evaluation: Evaluation, verdict: Verdict) -> None:
    if not evaluation.event.additions.detached:
        return
    noted, additions = evaluation.noted, verdict.additions
    additions.detached, additions.ask_user = True, "asked_user" in noted or None
    additions.unscreened = verdict.reason if "unscreened" in noted else None
    if evaluation.event.kind == "prompt" and evaluation.facts.run.is_new:
        additions.warning = _blind_spots(evaluation.policy)
    if "waits_for" in noted:
        additions.approval_id = str(noted["waits_for"])


def note_if_rowless(evaluation: Evaluation, decision: Decision) -> bool:
    """A result whose row is closed, or was never opened, is judged like any other and recorded as a note."""
    event, facts = evaluation.event, evaluation.facts
    if not event.additions.detached or event.kind != "tool_result":
        return False
    start, end = (records.find(facts.tx, event.run_id, key(event.activity_id)) for key in (start_key, end_key))
    if start is not None and end is None:
        return False
    why = f"A result came for a call that was not open. {decision.reason}".rstrip()
    body = evaluation.noted | {"activity_id": event.activity_id, "reason": why, "tags": evaluation.tags}
    body |= {"policy": evaluation.policy.digest, "identity": facts.run.identity}
    key = f"note late {secrets.token_hex(8)}"
    facts.append(Entry(event.run_id, key, "note", "late_result", decision.verdict, decision.rule_id, body))
    return True


def _blind_spots(policy: Policy) -> str | None:
    unseen = [f'rule "{rule.id}"' for rule in policy.rules if rule.event in ("model", "reply", "db")]
    unseen += ["what counts tokens or cost"] if policy.needs_usage else []
    unseen += ["the masks on replies"] if policy.redactor("reply") else []
    return (
        f"Hooks see no model call and no database, so these do nothing here: {', '.join(unseen)}." if unseen else None
    )


def _was_allowed(tx: Transaction, run: Run, activity_id: str) -> bool:
    return any(start.verdict == "allow" for start in records.with_key(tx, run.run_id, start_key(activity_id)))


def _needs_mask(evaluation: Evaluation) -> bool:
    prompt, redactor = evaluation.event.prompt, evaluation.masks.redactor("prompt")
    try:
        return redactor is not None and redactor.mask(prompt) is not prompt
    except Unscannable:
        return True

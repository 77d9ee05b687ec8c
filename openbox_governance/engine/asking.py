"""A request for approval, from the verdict that makes it to the poll or the second gate that uses it up."""

import dataclasses
import json
import secrets
from typing import Any

from ..policy import Decision, Policy
from ..store import Store, Transaction, approvals, runs
from ..store.approvals import Request
from ..store.clock import as_text, now
from ..store.records import Entry
from . import granting, masks, vouching
from .family import Family
from .incoming import read_event
from .judging import Judging

DEFAULT_EXPIRY_SECONDS = 7 * 24 * 3600
_SUBJECTS = {"tool": "args", "tool_result": "result"}
_POLLED = {"pending": "require_approval", "approved": "allow", "used": "allow", "expired": "require_approval"}


def fingerprint(store: Store, event: str, tool: str, args: Any) -> str:
    """What binds an approval to one call and its exact arguments."""
    return store.tag("call", event, tool, json.dumps(args, sort_keys=True))


def with_approvals(judging: Judging, decision: Decision, noted: dict[str, Any]) -> Decision:
    """The decision once approvals and grants have had their say. What they said is added to `noted`."""
    resumes = judging.incoming.metadata.get("resumes")
    if decision.verdict != "require_approval" and not isinstance(resumes, str):
        return decision
    event, args = _subject(judging)
    call = fingerprint(judging.family.store, event, str(judging.incoming.name), args)
    if isinstance(resumes, str) and resumes.isprintable():
        decision = _honour(judging, decision, resumes, call, noted)
    if decision.verdict != "require_approval":
        return decision
    if given := granting.covering(judging.family, judging.incoming.context, decision, call):
        noted["grants"] = [{"id": grant.id, "by": grant.granted_by} for grant in given]
        noted["answered"] = granting.rules_that_ask(decision)
        return dataclasses.replace(decision, verdict="allow", reason=f"Granted by {given[0].granted_by}.")
    noted["approval_id"] = _ask(judging, decision, event, args, call).id
    return decision


def answer_poll(store: Store, tx: Transaction, policy: Policy, run: runs.Run, name: str) -> dict[str, Any] | None:
    request = approvals.polled(tx, run.run_id, name)
    if request is None:
        return None
    asked = read_event(request.private["event"]) if request.private else None
    family = Family(store, tx, run, asked.context if asked else {})
    if request.state == "pending" and request.expires_at <= now():
        conclude(family, request, "expired", None, "Nobody answered.")
    if (halted := family.halted()) is not None and request.state in ("pending", "approved"):
        conclude(family, request, "cancelled", None, halted.reason)
    more: dict[str, Any] = {}
    if asked is not None and ("edit" in request.private or asked.metadata.get("gates_again") == "always"):
        more = {"gate_again": True, "approved_input": request.private.get("edit")}
    elif asked is not None and request.state == "approved":
        judging = Judging(policy, family, asked)
        decision = judging.decide()
        if _use(judging, request, decision):
            judging.admit(decision)
    if request.state != "pending" and run.status == "running":
        family.set_idle(False)
    # A yes that was given in time stays a yes, also to a client that checks this against its own clock.
    expiry = request.expires_at if request.state == "expired" else max(request.expires_at, now() + 60 * 10**6)
    action = _POLLED.get(request.state, "block") if run.ended_at is None and halted is None else "halt"
    reply = {"id": request.id, "action": action, "reason": request.note, "approval_expiration_time": as_text(expiry)}
    if halted is not None:
        return reply | {"reason": halted.reason, "halted": True}
    return reply | (more if action == "allow" else {"expired": request.state == "expired"})


def withdraw(family: Family, activity_id: str) -> None:
    """The activity has ended, so nobody should be asked about it any more."""
    for request in approvals.of_run(family.tx, family.run.run_id):
        if request.activity_id == activity_id and request.state in ("pending", "approved"):
            conclude(family, request, "cancelled", None, "Its call ended without it.")
            family.set_idle(False)


def conclude(family: Family, request: Request, state: str, by: str | None, note: str | None, **more: Any) -> None:
    """Change the request's state, and record it. `note` and `more` must be masked already."""
    approvals.change(family.tx, request, state=state, note=note)
    if by is not None:
        approvals.change(family.tx, request, decided_by=by, decided_at=now())
    body = {"approval_id": request.id, "activity_id": request.activity_id, "by": by, "reason": note, **more}
    body["tags"] = request.private.get("tags", [])
    key = f"approval {request.id} {state}"
    family.append(Entry(request.run_id, key, "approval", request.tool, state, request.rule_id, body))


def _subject(judging: Judging) -> tuple[str, dict[str, Any]]:
    """What the approver is asked about."""
    actions = judging.actions()
    if not actions:
        return judging.incoming.kind, {}
    event = actions[0].event
    if event in ("prompt", "model"):
        return event, {name: actions[0].values.get(name) for name in ("prompt", "model")}
    shown = [action.values[_SUBJECTS.get(event, event)] for action in actions if action.event == event]
    if len(shown) == 1 and isinstance(shown[0], dict) and event != "tool_result":
        return event, shown[0]
    return event, {_SUBJECTS.get(event, event): shown[0] if len(shown) == 1 else shown}


def _ask(judging: Judging, decision: Decision, event: str, args: dict[str, Any], call: str) -> Request:
    incoming, family = judging.incoming, judging.family
    private = {
        "args": args,
        "prompt": incoming.prompt or judging.recorded_prompt(),
        "event": incoming.event,
        "tags": judging.tags,
        "origins": vouching.sentences(family.unvouched),
        "asking": granting.rules_that_ask(decision),
    }
    request = Request(
        id=secrets.token_hex(8),
        run_id=incoming.run_id,
        activity_id=incoming.activity_id,
        event=event,
        tool=masks.mask(judging.policy, str(incoming.name)),
        rule_id=decision.rule_id,
        reason=decision.reason,
        state="pending",
        fingerprint=call,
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
    return request


def _honour(judging: Judging, decision: Decision, resumes: str, call: str, noted: dict[str, Any]) -> Decision:
    """The second gate of an approved call."""
    family = judging.family
    request = approvals.polled(family.tx, family.run.run_id, resumes)
    if request is None or request.state != "approved":
        state = "unknown" if request is None else request.state
        refusal = Decision("block", decision.rule_id, f"The approval that this call resumes is {state}.")
        return decision if decision.verdict in ("block", "halt") else refusal
    unasked = set(granting.rules_that_ask(decision)) - set(request.private["asking"])
    if call != request.fingerprint or (decision.verdict == "require_approval" and unasked):
        conclude(family, request, "cancelled", None, "It does not cover the call as it now stands.")
        return decision
    if not _use(judging, request, decision, gated_again=True):
        return decision
    noted |= {"approval_id": request.id, "approved_by": request.decided_by, "answered": request.private["asking"]}
    return dataclasses.replace(decision, verdict="allow", reason=f"Approved by {request.decided_by}.")


def _use(judging: Judging, request: Request, decision: Decision, **more: Any) -> bool:
    """The call starts now, so the policy of now has the last word."""
    if decision.verdict in ("block", "halt"):
        if decision.verdict == "halt":
            judging.family.halt(decision.rule_id, decision.reason)
        why = f'It was approved, but rule "{decision.rule_id}" now refuses it: {decision.reason}'
        conclude(judging.family, request, "overruled", None, why, policy=judging.policy.digest)
        return False
    conclude(judging.family, request, "used", None, request.note, policy=judging.policy.digest, **more)
    return True

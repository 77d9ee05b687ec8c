"""A request for approval, from the verdict that makes it to the poll that uses it up."""

import json
import secrets
from typing import Any

from ..policy import Decision, Policy
from ..store import Store, Transaction, approvals, runs
from ..store.approvals import Request
from ..store.clock import as_text, now
from ..store.records import Entry
from .family import Family
from .incoming import read_event
from .judging import Judging

DEFAULT_EXPIRY_SECONDS = 7 * 24 * 3600
_SUBJECTS = {"tool": "args", "tool_result": "result", "model": "prompt"}
_POLLED = {"pending": "require_approval", "approved": "allow", "used": "allow", "expired": "require_approval"}


def ask(judging: Judging, decision: Decision) -> Request:
    incoming, family = judging.incoming, judging.family
    actions = judging.actions()
    event = actions[0].event
    shown = [action.values[_SUBJECTS.get(action.event, action.event)] for action in actions if action.event == event]
    args = (
        shown[0] if len(shown) == 1 and isinstance(shown[0], dict) else {event: shown[0] if len(shown) == 1 else shown}
    )
    life = round((decision.expires or DEFAULT_EXPIRY_SECONDS) * 1e6)
    request = Request(
        id=secrets.token_hex(8),
        run_id=incoming.run_id,
        activity_id=incoming.activity_id,
        event=event,
        tool=str(incoming.name),
        rule_id=decision.rule_id,
        reason=decision.reason,
        state="pending",
        fingerprint=family.store.tag("call", event, str(incoming.name), json.dumps(args, sort_keys=True)),
        session=family.session,
        requested_at=now(),
        expires_at=now() + life,
        decided_by=None,
        decided_at=None,
        note=None,
        private={"args": args, "event": incoming.event, "tags": judging.tags, "asking": decision.asking},
    )
    approvals.add(family.tx, request)
    family.set_idle(True)
    return request


def answer_poll(store: Store, tx: Transaction, policy: Policy, run: runs.Run, name: str) -> dict[str, Any] | None:
    request = approvals.polled(tx, run.run_id, name)
    if request is None:
        return None
    family = Family(store, tx, run, read_event(request.private["event"]).context if request.private else {})
    if request.state == "pending" and request.expires_at <= now():
        conclude(family, request, "expired", None, "Nobody answered.")
    if request.state in ("pending", "approved") and (halted := family.halted()) is not None:
        conclude(family, request, "cancelled", None, halted.reason)
    if request.state == "approved":
        _use(Judging(policy, family, read_event(request.private["event"])), request)
    if request.state != "pending":
        family.set_idle(False)
    reply = {"id": request.id, "action": _POLLED.get(request.state, "block"), "reason": request.note}
    if request.state == "expired":
        return reply | {"expired": True, "approval_expiration_time": as_text(request.expires_at)}
    # A yes that was given in time stays a yes, also to a client that checks this against its own clock.
    return reply | {"approval_expiration_time": as_text(max(request.expires_at, now() + 60 * 10**6))}


def conclude(family: Family, request: Request, state: str, by: str | None, note: str | None, **more: Any) -> None:
    """Change the request's state, and record it. `note` and `more` must be masked already."""
    approvals.change(family.tx, request, state=state, note=note)
    if by is not None:
        approvals.change(family.tx, request, decided_by=by, decided_at=now())
    body = {"approval_id": request.id, "activity_id": request.activity_id, "by": by, "reason": note, **more}
    body["tags"] = request.private.get("tags", [])
    key = f"approval {request.id} {state}"
    family.append(Entry(request.run_id, key, "approval", request.tool, state, request.rule_id, body))


def _use(judging: Judging, request: Request) -> None:
    """The call starts now, so the policy of now has the last word."""
    decision = judging.decide()
    if decision.verdict in ("block", "halt"):
        if decision.verdict == "halt":
            judging.family.halt(decision.rule_id, decision.reason)
        why = f'It was approved, but rule "{decision.rule_id}" now refuses it: {decision.reason}'
        conclude(judging.family, request, "overruled", None, why, policy=judging.policy.digest)
        return
    judging.family.admit(judging.incoming, decision)
    conclude(judging.family, request, "used", None, request.note, policy=judging.policy.digest)

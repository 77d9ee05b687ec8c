"""The answer to a poll: where a request for approval stands."""

from dataclasses import dataclass
from typing import Literal

from .additions import VerdictAdditions
from .values import JsonObject
from .verdicts import Verdict, read_kind

PollState = Literal["pending", "approved", "rejected", "expired", "halted"]

_ACTIONS = {
    "pending": "require_approval",
    "approved": "allow",
    "rejected": "block",
    "expired": "require_approval",
    "halted": "halt",
}


@dataclass(frozen=True, slots=True)
class ApprovalStatus:
    state: PollState
    reason: str = ""
    # The arguments as the approver changed them. They have not been judged yet.
    edited: JsonObject | None = None
    # Our engine uses the approval up at a second gate, and not at this poll.
    gate_again: bool = False
    # The request was approved, but another rule has begun to ask. This is the verdict that names the new request.
    asked_again: Verdict | None = None
    # The rule or budget that halted the run, if one did.
    rule_id: str | None = None

    # The kernel needs none of the rest. Our engine fills it in for the wire.
    request_id: str | None = None
    expires_at: str | None = None
    has_run_ended: bool = False


def new_request(approval_id: str, rule_id: str | None, reason: str) -> Verdict:
    """The verdict for `asked_again`."""
    return Verdict("require_approval", reason, rule_id, additions=VerdictAdditions(approval_id=approval_id))


def write_status(status: ApprovalStatus) -> JsonObject:
    action = "halt" if status.has_run_ended else _ACTIONS[status.state]
    raw: JsonObject = {"id": status.request_id, "action": action, "reason": status.reason or None}
    raw["approval_expiration_time"] = status.expires_at
    if status.state == "halted":
        return raw | {"halted": True} | ({"rule_id": status.rule_id} if status.rule_id else {})
    if (again := status.asked_again) is not None:
        raw["asked_again"] = {"rule_id": again.rule_id, "reason": again.reason}
    if action != "allow":
        return raw | {"expired": status.state == "expired"}
    return raw | {"gate_again": True, "approved_input": status.edited} if status.gate_again else raw


def read_status(raw: JsonObject) -> ApprovalStatus:
    from openbox_core.client import check_expiration  # it is slow to load, and an embedded engine never needs it

    kind = read_kind(raw.get("action") or raw.get("verdict"))
    reason = str(raw.get("reason") or "")
    if isinstance(again := raw.get("asked_again"), dict) and isinstance(raw.get("id"), str) and kind != "halt":
        rule_id, why = str(again.get("rule_id") or "") or None, str(again.get("reason") or "")
        return ApprovalStatus("pending", asked_again=new_request(raw["id"], rule_id, why))
    if kind == "allow":
        if doubt := _doubt_about_yes(raw):
            return ApprovalStatus("rejected", doubt)
        return ApprovalStatus("approved", reason, _edit_in(raw), raw.get("gate_again") is True)
    if kind == "halt" and raw.get("halted") is True:
        return ApprovalStatus("halted", reason, rule_id=str(raw.get("rule_id") or "") or None)
    if kind == "block":
        return ApprovalStatus("rejected", reason)
    if check_expiration(dict(raw)).get("expired") is True:
        return ApprovalStatus("expired", reason)
    return ApprovalStatus("rejected" if kind == "halt" else "pending", reason)


def _doubt_about_yes(raw: JsonObject) -> str | None:
    proof = raw.get("approval_expiration_time")
    if not (isinstance(proof, str) and proof.strip()):
        return "the server allowed it with no proof that a person had approved"
    if raw.get("verdict") and read_kind(raw["verdict"]) != "allow":
        return "the server's answer has a verdict and an action that disagree"
    if raw.get("approved_input") is not None and _edit_in(raw) is None:
        return "the approver's edit is not shaped like the tool's arguments"
    return None


def _edit_in(raw: JsonObject) -> JsonObject | None:
    edit = raw.get("approved_input")
    edit = edit[0] if isinstance(edit, list) and edit else edit
    return edit if isinstance(edit, dict) else None

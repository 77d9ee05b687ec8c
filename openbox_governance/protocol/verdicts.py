"""Replies, read strictly. The base SDK reads doubt as allow, so these start again from the raw reply."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from openbox_core.client import check_expiration
from openbox_core.contracts.results import Verdict as CoreVerdict

VerdictKind = Literal["allow", "constrain", "require_approval", "block", "halt"]
_SPELLINGS = [verdict.value for verdict in CoreVerdict] + ["continue", "stop", "request_approval"]
_KINDS: dict[str, Any] = {word: CoreVerdict.from_string(word).value for word in _SPELLINGS}
_PERMISSIVE = ("allow", "constrain")


class Unanswered(Exception):
    """No usable verdict came back. This is never covered by `fail_open`."""

    def __init__(self, why: str) -> None:
        # Replies are quoted, and a gateway's error page may repeat the request's headers.
        super().__init__(re.sub(r"(obx_(?:live|test)_|Bearer )[\w.~+/=-]+", r"\1…", why))


class Outage(Unanswered):
    """No connection, a timeout or a 5xx."""


class StoreFault(Unanswered):
    """The embedded engine could not answer, as when its store fails."""

    def __init__(self, cause: Exception) -> None:
        self.error_type = type(cause).__name__
        super().__init__(str(cause) or self.error_type)


class BadKey(Unanswered):
    """The server answered 401 or 403."""


@dataclass(frozen=True, slots=True)
class Verdict:
    kind: VerdictKind
    reason: str = ""
    rule_id: str | None = None
    failed_guardrail: str | None = None
    redacted: Any = None
    constraints: tuple[str, ...] = ()
    # Some check did not happen: the server was down, or says that a part of it was.
    unchecked: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ApprovalStatus:
    """The state of a request for approval."""

    state: Literal["pending", "approved", "rejected", "expired", "halted"]
    reason: str = ""
    # The arguments as the approver changed them. They have not been judged yet.
    edited: dict[str, Any] | None = None
    # Our engine uses the approval up at a second gate, and not at this poll.
    gate_again: bool = False
    # The request was approved, but another rule has begun to ask. This is the verdict that names the new request.
    asked_again: Verdict | None = None


def unreadable(reply: object, why: str) -> Unanswered:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else json.dumps(reply, default=str)
    return Unanswered(f"the policy server's reply {why}: {text[:200]!r}. Check api_url and the server's log")


def read_verdict(raw: Any) -> Verdict:
    if not isinstance(raw, dict):
        raise unreadable(raw, "is not a JSON object")
    kind = _kind(raw.get("action") if raw.get("verdict") is None else raw["verdict"])
    if kind is None:
        raise unreadable(raw, "has no verdict that we know")
    # `action` is the older, coarser spelling. It must not forbid what `verdict` would let happen.
    if kind not in ("block", "halt") and raw.get("action") and _kind(raw["action"]) not in (kind, *_PERMISSIVE):
        raise unreadable(raw, "has a verdict and an action that disagree")
    metadata = raw["metadata"] if isinstance(raw.get("metadata"), dict) else {}
    guardrails = _guardrails(raw)
    constraints = raw.get("constraints") or ()
    return Verdict(
        kind=kind,
        reason=str(raw.get("reason") or ""),
        rule_id=str(metadata.get("rule_id") or raw.get("policy_id") or "") or None,
        failed_guardrail=_failure(guardrails) if guardrails.get("validation_passed") is False else None,
        redacted=guardrails.get("redacted_input"),
        constraints=tuple(map(str, constraints if isinstance(constraints, list | tuple) else [constraints])),
        unchecked=bool(raw.get("fallback_used")),
        metadata=metadata,
    )


def read_status(raw: dict[str, Any]) -> ApprovalStatus:
    kind = _kind(raw.get("action") or raw.get("verdict"))
    reason = str(raw.get("reason") or "")
    if isinstance(again := raw.get("asked_again"), dict) and isinstance(raw.get("id"), str) and kind != "halt":
        rule_id, why = str(again.get("rule_id") or "") or None, str(again.get("reason") or "")
        asking = Verdict("require_approval", why, rule_id, metadata={"approval_id": raw["id"]})
        return ApprovalStatus("pending", asked_again=asking)
    if kind == "allow":
        if doubt := _doubt_about_yes(raw):
            return ApprovalStatus("rejected", doubt)
        return ApprovalStatus("approved", reason, _edit_in(raw), raw.get("gate_again") is True)
    if kind == "halt" and raw.get("halted") is True:
        return ApprovalStatus("halted", reason)
    if kind == "block":
        return ApprovalStatus("rejected", reason)
    if check_expiration(dict(raw)).get("expired") is True:
        return ApprovalStatus("expired", reason)
    return ApprovalStatus("rejected" if kind == "halt" else "pending", reason)


def _doubt_about_yes(raw: dict[str, Any]) -> str | None:
    proof = raw.get("approval_expiration_time")
    if not (isinstance(proof, str) and proof.strip()):
        return "the server allowed it with no proof that a person had approved"
    if raw.get("verdict") and _kind(raw["verdict"]) != "allow":
        return "the server's answer has a verdict and an action that disagree"
    if raw.get("approved_input") is not None and _edit_in(raw) is None:
        return "the approver's edit is not shaped like the tool's arguments"
    return None


def _edit_in(raw: dict[str, Any]) -> dict[str, Any] | None:
    edit = raw.get("approved_input")
    edit = edit[0] if isinstance(edit, list) and edit else edit
    return edit if isinstance(edit, dict) else None


def _kind(word: object) -> VerdictKind | None:
    return _KINDS.get(word.strip().lower().replace("-", "_")) if isinstance(word, str) else None


def _guardrails(raw: dict[str, Any]) -> dict[str, Any]:
    found = raw.get("guardrails_result")
    if found is None or found == {}:
        found = raw.get("guardrails")
    if found is None:
        return {}
    if not isinstance(found, dict) or not isinstance(found.get("validation_passed", True), bool):
        raise unreadable(raw, "has a guardrail result that is neither a pass nor a failure")
    return found


def _failure(guardrails: dict[str, Any]) -> str:
    listed = guardrails.get("reasons") or []
    items = listed if isinstance(listed, list) else [listed]
    reasons = [item.get("reason") if isinstance(item, dict) else item for item in items]
    return "; ".join(str(reason) for reason in reasons if reason) or "the server gave no reason"

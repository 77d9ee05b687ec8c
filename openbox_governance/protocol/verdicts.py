"""Verdicts, and the faults that leave an action without one.

A reply is read strictly, from its raw JSON, because the base SDK reads a doubtful one as allow.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from openbox_core.contracts.results import Verdict as CoreVerdict

from .additions import VerdictAdditions
from .events import GovernanceEvent
from .values import JsonObject

VerdictKind = Literal["allow", "constrain", "require_approval", "block", "halt"]
_SPELLINGS = [verdict.value for verdict in CoreVerdict] + ["continue", "stop", "request_approval"]
_KINDS: dict[str, Any] = {word: CoreVerdict.from_string(word).value for word in _SPELLINGS}
_PERMISSIVE = ("allow", "constrain")
_FREEZE_ID = re.compile(r"freeze:[0-9a-f]{12}")


# Whether an event that met a fault is worth sending again. "while others fail too" is for a fault that may be the
# event's own, such as a 500.
Retry = Literal["always", "while others fail too", "without content", "never"]
RUN_HAS_ENDED = "This run has already ended."


class Unanswered(Exception):
    """No usable verdict came back. This is never covered by `fail_open`."""

    def __init__(self, why: str, retry: Retry = "never") -> None:
        # Replies are quoted, and a gateway's error page may repeat the request's headers.
        super().__init__(re.sub(r"(obx_(?:live|test)_|Bearer )[\w.~+/=-]+", r"\1…", why))
        self.retry = retry
        # The seconds for which the server asked to be left alone.
        self.retry_after = 0.0

    @property
    def may_pass(self) -> bool:
        return self.retry in ("always", "while others fail too")

    def bare(self) -> Self:
        """A copy to keep, or to raise again. A traceback would keep alive all that its frames hold."""
        copy = type(self).__new__(type(self), *self.args)
        vars(copy).update(vars(self))
        return copy


class Outage(Unanswered):
    """No connection, a timeout or a 5xx."""

    def __init__(self, why: str, retry: Retry = "always") -> None:
        super().__init__(why, retry)


class StoreFault(Unanswered):
    """The embedded engine could not answer, as when its store fails."""

    def __init__(self, cause: Exception, retry: Retry) -> None:
        self.error_type = type(cause).__name__
        super().__init__(str(cause) or self.error_type, retry)


class BadKey(Unanswered):
    """The server answered 401 or 403."""


class Forbidden(BadKey):
    """It was 403: the key is known, and may not send this."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer to one event. `redacted` mirrors the event's input or output, with masks in it."""

    kind: VerdictKind
    reason: str = ""
    rule_id: str | None = None
    failed_guardrail: str | None = None
    redacted: Any = None
    constraints: tuple[str, ...] = ()
    # Some check did not happen: the server was down, or says that a part of it was.
    unchecked: bool = False
    additions: VerdictAdditions = field(default_factory=VerdictAdditions)
    # The protocol's id for the event. Our engine gives one only to a client across a network.
    event_id: str | None = None

    @property
    def is_from_our_engine(self) -> bool:
        return self.additions.wants is not None

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The additions as they are on the wire, for an application that sends events of its own."""
        return ({"rule_id": self.rule_id} if self.is_from_our_engine else {}) | self.additions.to_wire()

    def saved(self) -> JsonObject:
        """As a paused run keeps it."""
        names = ("kind", "reason", "rule_id", "failed_guardrail", "redacted", "constraints", "unchecked", "metadata")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def restored(cls, saved: JsonObject) -> "Verdict":
        fields = {name: value for name, value in saved.items() if name != "metadata"}
        return cls(**fields, additions=VerdictAdditions.from_wire(saved["metadata"]))


def is_freeze(rule_id: str | None) -> bool:
    """Whether a verdict with this rule's id came from a freeze."""
    return rule_id is not None and _FREEZE_ID.fullmatch(rule_id) is not None


def unreadable(reply: object, why: str) -> Unanswered:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else json.dumps(reply, default=str)
    return Unanswered(f"the policy server's reply {why}: {text[:200]!r}. Check api_url and the server's log")


def read_verdict(raw: object) -> Verdict:
    if not isinstance(raw, dict):
        raise unreadable(raw, "is not a JSON object")
    kind = read_kind(raw.get("action") if raw.get("verdict") is None else raw["verdict"])
    if kind is None:
        raise unreadable(raw, "has no verdict that we know")
    # `action` is the older, coarser spelling. It must not forbid what `verdict` would let happen.
    if kind not in ("block", "halt") and raw.get("action") and read_kind(raw["action"]) not in (kind, *_PERMISSIVE):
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
        additions=VerdictAdditions.from_wire(metadata),
    )


def write_verdict(verdict: Verdict, event: GovernanceEvent) -> JsonObject:
    """Our engine's verdict on this event, as our server sends it."""
    raw: JsonObject = {"verdict": verdict.kind, "reason": verdict.reason, "metadata": verdict.metadata}
    if verdict.is_from_our_engine:
        raw["policy_id"] = verdict.rule_id
    # The protocol requires these, though our SDK needs none of them.
    raw |= {"action": verdict.kind, "governance_event_id": verdict.event_id, "risk_score": 0.0, "fallback_used": False}
    if verdict.redacted is not None:
        side = "activity_input" if event.kind in ("tool", "model") else "activity_output"
        result = {"validation_passed": True, "input_type": side, "redacted_input": verdict.redacted}
        raw["guardrails_result"] = result | {"reasons": [], "results": []}
    if approval_id := verdict.additions.approval_id:
        # The protocol has none of these, but the base SDK's adapter polls only by ids that it finds in the reply.
        ids = {"workflow_id": event.workflow_id, "run_id": event.run_id, "activity_id": event.activity_id}
        raw |= {"approval_id": approval_id, **ids}
    return raw


def read_kind(word: object) -> VerdictKind | None:
    """None for a word that is no verdict, in any of the protocol's spellings."""
    return _KINDS.get(word.strip().lower().replace("-", "_")) if isinstance(word, str) else None


def _guardrails(raw: JsonObject) -> JsonObject:
    found = raw.get("guardrails_result")
    if found is None or found == {}:
        found = raw.get("guardrails")
    if found is None:
        return {}
    if not isinstance(found, dict) or not isinstance(found.get("validation_passed", True), bool):
        raise unreadable(raw, "has a guardrail result that is neither a pass nor a failure")
    return found


def _failure(guardrails: JsonObject) -> str:
    listed = guardrails.get("reasons") or []
    items = listed if isinstance(listed, list) else [listed]
    reasons = [item.get("reason") if isinstance(item, dict) else item for item in items]
    return "; ".join(str(reason) for reason in reasons if reason) or "the server gave no reason"

"""The engine's decisions in the protocol's words."""

import uuid
from typing import Any

from ..policy import Decision, Policy
from ..policy.events import OPERATIONS
from .evaluation import Evaluation
from .incoming import Incoming, read_event
from .vouching import TRUSTED


def verdict_reply(
    evaluation: Evaluation, decision: Decision, recorded: dict[str, Any], redacted: Any
) -> dict[str, Any]:
    policy, incoming = evaluation.policy, evaluation.incoming
    metadata: dict[str, Any] = {"rule_id": decision.rule_id, "wants": _wants(policy)}
    reply = {
        "verdict": decision.verdict,
        "reason": decision.reason,
        "policy_id": decision.rule_id,
        "metadata": metadata,
    }
    if decision.verdict in ("allow", "require_approval"):
        metadata |= _screening(policy, incoming) | (evaluation.notices() if incoming.kind == "model" else {})
        if redacted is not None:
            side = "activity_input" if incoming.kind in ("tool", "model") else "activity_output"
            reply["guardrails_result"] = {"validation_passed": True, "input_type": side, "redacted_input": redacted}
    if policy.redactor("record") is not None:
        metadata |= _as_recorded(incoming, recorded)
    elif incoming.context:
        metadata["recorded_context"] = incoming.context
    return reply


def protocol_fields(reply: dict[str, Any], identity: str) -> dict[str, Any]:
    """What the protocol requires of a verdict, though our SDK needs none of it. A retry has the same `identity`."""
    fields = {
        "action": reply["verdict"],
        "governance_event_id": str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(identity))),
        "risk_score": 0.0,
        "fallback_used": False,
    }
    if "guardrails_result" in reply:
        fields["guardrails_result"] = reply["guardrails_result"] | {"reasons": [], "results": []}
    return fields


def _wants(policy: Policy) -> list[str]:
    """What our kernel should send beyond the protocol's fields."""
    wants = ["notes", "prompt"]
    if policy.redactor("prompt") is not None:
        wants.append("history")
    if policy.redactor("record") is not None:
        wants.append("masked_errors")
    # A kernel that cannot see these kinds of work gives a warning.
    return wants + [f"{kind}_events" for kind in OPERATIONS if kind in policy.events]


def _screening(policy: Policy, incoming: Incoming) -> dict[str, Any]:
    if incoming.kind == "tool":
        judged = policy.judges("tool_result", incoming.name)
        vouches = policy.vouches and TRUSTED in policy.labels(str(incoming.name))
        awaited = {"await_completion": True} if judged or vouches or policy.redactor("tool_result") else {}
        return awaited | ({"repeat_args": True} if judged or policy.vouches else {})
    if incoming.kind != "model":
        return {}
    if policy.judges("reply", None) or policy.redactor("reply") is not None:
        return {"await_completion": True}
    # The next gate needs this call's tokens. Its text is not judged, so a stream can flow.
    return {"await_completion": True, "usage_only": True} if policy.needs_usage else {}


def _as_recorded(incoming: Incoming, recorded: dict[str, Any]) -> dict[str, Any]:
    """The masked copies that listeners and spans may show."""
    if "clipped" in recorded.get("metadata", ()):
        return {"recorded": {}}
    shown = {"recorded_context": recorded.get("metadata", {}).get("context", {})}
    if incoming.kind in ("tool", "model"):
        return shown | {"recorded": read_event(recorded).input}
    return shown | {"recorded": recorded["spans"][0]} if incoming.spans else shown

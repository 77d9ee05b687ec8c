"""Tool results in the shape that Agent-RT gives its own errors."""

from collections.abc import Sequence
from typing import Any

from agent_rt import ApprovalRequest, ApprovalRequiredError, ModelMessage, ToolCall, ToolTimeoutError

from ...errors import Refusal
from ...run.pending_call import Paused


def refusal_result(call: ToolCall, refusal: Refusal) -> dict[str, Any]:
    """What the model is told. A refusal that must end the run is raised."""
    if not refusal.told:
        raise refusal
    return {"error": {"type": "governance_refusal", "tool": call.name, "message": str(refusal)}}


def interrupt(call: ToolCall, paused: Paused) -> ApprovalRequiredError:
    """What makes the loop return with `waiting_for_approval`."""
    return ApprovalRequiredError(ApprovalRequest(paused.approval_id, call, "consequential", paused.reason))


def timeout_result(timeout: ToolTimeoutError) -> dict[str, Any]:
    """The loop would report the infinite limit that it was shown, so this carries the real one."""
    return {
        "error": {
            "type": "tool_timeout",
            "tool": timeout.tool_name,
            "timeout_seconds": timeout.timeout_seconds,
        }
    }


def unanswered_calls(messages: Sequence[ModelMessage]) -> list[str]:
    """The ids of the calls for which the loop left a placeholder when it paused."""
    return [
        message.tool_call_id
        for message in messages
        for part in message.content
        if message.tool_call_id and isinstance(part.data, dict) and isinstance(error := part.data.get("error"), dict)
        if error.get("reason") == "waiting_for_approval"
    ]

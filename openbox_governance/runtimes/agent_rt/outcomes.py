"""What the loop is given for a tool call that did not run to its end."""

from typing import Any

from agent_rt import ApprovalRequest, ApprovalRequiredError, ToolArgumentValidationError, ToolCall, ToolTimeoutError

from .. import kit
from ..kit import Paused, Refusal


def refusal_result(call: ToolCall, refusal: Refusal) -> dict[str, Any]:
    """The refusal in the shape that Agent-RT gives its own errors."""
    return {"error": {"type": "governance_refusal", "tool": call.name, "message": kit.tell_model(refusal)}}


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


def invalid_result(fault: ToolArgumentValidationError) -> dict[str, Any]:
    """What the loop would have told the model, had it been shown the tool's own schema."""
    return {"error": {"type": "tool_argument_validation", "tool": fault.tool_name, "issues": list(fault.issues)}}

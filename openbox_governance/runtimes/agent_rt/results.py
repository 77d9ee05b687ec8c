"""Tool results in the shape that Agent-RT gives its own errors."""

from typing import Any

from agent_rt import ToolCall, ToolTimeoutError

from ...errors import Refusal


def refusal_result(call: ToolCall, refusal: Refusal) -> dict[str, Any]:
    """What the model is told. A refusal that must end the run is raised."""
    if not refusal.told:
        raise refusal
    return {"error": {"type": "governance_refusal", "tool": call.name, "message": str(refusal)}}


def timeout_result(timeout: ToolTimeoutError) -> dict[str, Any]:
    """The loop would report the infinite limit that it was shown, so this carries the real one."""
    return {
        "error": {
            "type": "tool_timeout",
            "tool": timeout.tool_name,
            "timeout_seconds": timeout.timeout_seconds,
        }
    }

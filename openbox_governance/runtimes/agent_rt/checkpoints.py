"""A stopped loop's state as JSON, and back. It is never pickled: a store must not be able to run code."""

import base64
from dataclasses import asdict, dataclass, fields
from typing import Any

from agent_rt import (
    AgentRunLimits,
    AgentRunResult,
    ContentPart,
    ModelMessage,
    ModelResponse,
    ToolCall,
    WorkflowState,
)

from ..kit import to_json

RUNTIME = "agentrt"


@dataclass(frozen=True, eq=False)
class GovernedRunResult(AgentRunResult):
    """An `AgentRunResult` that also names its run and, when it is paused, the approvals that it waits for."""

    run_id: str = ""
    approval_ids: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        """Governing a loop does not change what its result equals."""
        return isinstance(other, AgentRunResult) and loop_fields(self) == loop_fields(other)

    __hash__ = AgentRunResult.__hash__


def loop_fields(result: AgentRunResult) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in fields(AgentRunResult)}


def saved(result: AgentRunResult, settings: dict[str, Any]) -> dict[str, Any]:
    workflow = settings.get("workflow_state")
    return {
        "reason": result.termination_reason,
        "messages": [_saved_message(message) for message in result.messages],
        "counts": [result.turns, result.tool_calls, result.total_tokens],
        "structured_output": to_json(result.structured_output),
        "limits": asdict(settings.get("limits") or AgentRunLimits()),
        "workflow_state": None if workflow is None else workflow.to_json_value(),
        "task_id": settings.get("task_id"),
    }


def restored(state: dict[str, Any]) -> tuple[AgentRunResult, dict[str, Any]]:
    """The result that the loop stopped with, and the settings that could be saved."""
    messages = tuple(map(_restored_message, state["messages"]))
    last = next((ModelResponse(message) for message in reversed(messages) if message.role == "assistant"), None)
    turns, tool_calls, tokens = state["counts"]
    result = AgentRunResult(messages, last, state["reason"], turns, tool_calls, tokens, state["structured_output"])
    settings = {"limits": AgentRunLimits(**state["limits"]), "task_id": state["task_id"]}
    if state["workflow_state"] is not None:
        settings["workflow_state"] = WorkflowState.from_json_value(state["workflow_state"])
    return result, settings


def _saved_message(message: ModelMessage) -> dict[str, Any]:
    return {
        "role": message.role,
        "content": [_saved_part(part) for part in message.content],
        "tool_calls": [
            [call.id, call.name, to_json(call.arguments), call.argument_error] for call in message.tool_calls
        ],
        "tool_call_id": message.tool_call_id,
    }


def _saved_part(part: ContentPart) -> dict[str, Any]:
    plain = {"type": part.type, "text": part.text, "mime_type": part.mime_type}
    if isinstance(part.data, bytes | bytearray):
        return plain | {"bytes": base64.b64encode(part.data).decode()}
    return plain | {"data": part.data if type(part.data) is str else to_json(part.data)}


def _restored_message(saved: dict[str, Any]) -> ModelMessage:
    parts = [
        ContentPart(p["type"], p["text"], base64.b64decode(p["bytes"]) if "bytes" in p else p["data"], p["mime_type"])
        for p in saved["content"]
    ]
    calls = [ToolCall(*call) for call in saved["tool_calls"]]
    return ModelMessage(saved["role"], tuple(parts), tuple(calls), saved["tool_call_id"])

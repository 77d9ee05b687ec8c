"""Warnings for a callback that changes a result or a reply after the policy has read it."""

from typing import Any

from google.adk.models.llm_response import LlmResponse
from google.adk.tools.tool_context import ToolContext

from .. import kit
from .invocation import current
from .messages import text_in
from .unsupported import warn


def note_result(context: ToolContext, result: object) -> None:
    if (run := current.get()) and context.function_call_id:
        run.screened_results[context.function_call_id] = _snapshot(result)


def watch_result(original: Any) -> Any:
    def build_event(tool: Any, function_result: object, tool_context: ToolContext, *rest: Any, **options: Any) -> Any:
        judged = run.screened_results.pop(tool_context.function_call_id or "", None) if (run := current.get()) else None
        if judged is not None and judged != _snapshot(function_result):
            warn(
                f"A callback changed the result of {tool.name!r} after its verdict. The model gets it masked, but "
                "no rule about results has read it, and the record has the first one. Make the change in the tool."
            )
        return original(tool, function_result, tool_context, *rest, **options)

    return build_event


def watch_reply(original: Any) -> Any:
    async def after_model(flow: Any, context: Any, llm_response: LlmResponse, *rest: Any, **options: Any) -> Any:
        judged = text_in(llm_response.content)
        altered = await original(flow, context, llm_response, *rest, **options)
        if (run := current.get()) and run.screens_replies and text_in((altered or llm_response).content) != judged:
            warn(
                f"A callback changed the reply of agent {context.agent.name!r} after its verdict, so your caller gets "
                "text that no rule or mask for replies has read. Keep sensitive values out of what it adds."
            )
        return altered

    return after_model


def _snapshot(result: object) -> object:
    """As the model gets it. A copy, since a callback may change the result in place."""
    try:
        return kit.to_json(result if isinstance(result, dict) else {"result": result})
    except ValueError:
        return None

"""The gate of a tool call. It stands behind every `before_tool_callback`, so it judges what the tool gets."""

from collections.abc import Mapping
from typing import Any

import wrapt
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool
from google.adk.tools.tool_context import ToolContext
from pydantic import ValidationError

from ...governance import Governance
from .. import kit
from ..kit import Paused, Refusal, ToolFailed
from . import _compat, callbacks
from .pausing import Confirmations


async def call_tool(
    governance: Governance, tool: BaseTool, args: dict[str, Any], context: ToolContext, pauses: Confirmations | None
) -> Any:
    """Run the tool if its verdict allows. Without `pauses`, a call that needs approval waits in place."""
    # The first only hands over the reply, which was screened. The second does nothing: ADK starts the task elsewhere.
    if isinstance(tool, SetModelResponseTool | _compat.TaskAgentTool):
        return await tool.run_async(args=args, tool_context=context)
    if pauses is not None and not pauses.take_answer(context):
        return {"error": "This tool call is rejected."}

    def as_judged(judged: Mapping[str, Any]) -> dict[str, Any]:
        received = _compat.as_received(tool, judged, context)
        kit.require_as_judged(judged, received)
        return received

    schema, given = _compat.schema_of(tool), _compat.as_received(tool, args, context)
    if kit.awaits_values(governance, given):
        # A model that holds a placeholder may not convert yet, and will gain its defaults when it does.
        filled = kit.with_defaults(given, schema)
        given = {name: filled[name] for name in given}
    call = governance.activity(
        tool.name,
        given,
        subagent_name=tool.agent.name if isinstance(tool, AgentTool) else None,
        key=context.function_call_id if pauses else None,
        validate=as_judged,
        schema=schema or None,
    )
    try:
        async with call:
            is_screened = kit.is_screened(call)
            try:
                received = given if call.args is given else as_judged(call.args)
            except ValidationError as fault:
                call.result, call.failure = {"error": kit.faults_in(fault)}, ToolFailed("its arguments are not valid")
            else:
                call.result = await tool.run_async(args=received, tool_context=context)
                call.failure = ToolFailed("it returned an error") if _compat.is_error(tool, call.result) else None
    except Paused as paused:
        assert pauses is not None
        return pauses.request(context, kit.run_id_of(call), paused)
    except Refusal as refusal:
        return {"error": kit.tell_model(refusal)}
    if is_screened:
        callbacks.note_result(context, call.result)
    return call.result


class GovernedTool(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """For a workflow's tool node, which calls its tool itself."""

    def __init__(self, tool: BaseTool, governance: Governance) -> None:
        super().__init__(tool)
        self._self_governance = governance

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        return await call_tool(self._self_governance, self.__wrapped__, args, tool_context, None)

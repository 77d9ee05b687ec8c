"""The private names of ADK that the adapter needs."""

from collections.abc import Mapping
from typing import Any

from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.flows.llm_flows.context import _fencing
from google.adk.flows.llm_flows.tools import _caller, _confirmation
from google.adk.models import BaseLlm, FallbackModel
from google.adk.tools.agent_tool import _TaskAgentTool as TaskAgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext
from google.adk.workflow._tool_node import _ToolNode

__all__ = ["TaskAgentTool"]

GET_MODEL = BaseLlmFlow, "_get_llm"
CALL_TOOL = _caller, "_call_tool_async"
AFTER_MODEL = BaseLlmFlow, "_handle_after_model_callback"
BUILD_RESULT = _caller, "_build_response_event"
RUN_TOOL_NODE = _ToolNode, "_run_tool_with_plugin_callbacks"
RUN_CONFIRMED_CALLS = _confirmation._RequestConfirmationLlmRequestProcessor, "run_async"


def is_relayed(text: str) -> bool:
    """Whether ADK wrote this under the user's role, to pass on an instruction or another agent's turn."""
    return text.startswith(_fencing.OTHER_AGENT_CONTEXT_PREAMBLE) or _fencing._INSTRUCTION_BEGIN in text


def delegates_of(model: FallbackModel) -> list[BaseLlm]:
    return [model._delegate(entry) for entry in model.models]


def schema_of(tool: BaseTool) -> dict[str, Any]:
    declared = tool._get_declaration()
    if declared is not None and declared.parameters is not None:
        return declared.parameters.json_schema.model_dump(mode="json", exclude_none=True, by_alias=True)
    return dict((declared and declared.parameters_json_schema) or {})


def as_received(tool: BaseTool, args: Mapping[str, Any], context: ToolContext) -> dict[str, Any]:
    """The arguments as a plain function gets them: converted, with its defaults, and without unknown names."""
    if type(tool).run_async is not FunctionTool.run_async:
        return dict(args)
    assert isinstance(tool, FunctionTool)
    converted, _ = tool._preprocess_args_with_validation(dict(args))
    parameters = tool._spec.signature.parameters.values() if tool._spec.has_signature else ()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    received = tool._prepare_invocation_args(defaults | converted, context)
    return {name: value for name, value in received.items() if name not in tool._ignore_params}


def is_error(tool: BaseTool, result: object) -> bool:
    detect = getattr(tool, "_detect_error_in_response", None)
    return bool(detect and detect(result))

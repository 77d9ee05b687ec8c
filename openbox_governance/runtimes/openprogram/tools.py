"""A tool whose calls are governed."""

from collections.abc import Mapping
from typing import Any

from openprogram.providers.types import ToolCall
from openprogram.providers.utils.validation import validate_tool_arguments

from ...governance import Governance
from .. import kit
from ..kit import Blocked, Refusal, ToolFailed
from . import _compat
from .messages import text_of, with_text

_UNSUPPORTED = (
    "a sub-agent would run it in another process, where its model and tools have no gate; "
    "give it to the governed agent as a tool of its own"
)


def governed_tool(tool: Any, governance: Governance) -> Any:
    """The gate stands outside OpenProgram's own approval, cache and timeout, and after its coercion of arguments."""
    # The loop validates before the gate, where a restored argument is still a placeholder.
    is_loosened = kit.restores(governance)

    def as_declared(args: Mapping[str, Any]) -> Any:
        return validate_tool_arguments(tool, ToolCall(id="call", name=tool.name, arguments=dict(args)))

    def validate(args: Mapping[str, Any]) -> None:
        if as_declared(args) != args:
            raise ValueError("a value is not of the type that the tool declares")

    async def execute(call_id: str, args: dict[str, Any], cancel: Any = None, on_update: Any = None) -> Any:
        result, awaits_values = None, is_loosened and kit.awaits_values(governance, args)
        if is_loosened and not awaits_values:
            as_declared(args)
        async with governance.activity(tool.name, args, validate=validate, schema=tool.parameters) as call:
            if _compat.runs_in_new_process(tool):
                raise Blocked(tool.name, _UNSUPPORTED)
            if cancel is not None and cancel.is_set():
                raise ToolFailed("The run was stopped before this call began.")
            try:
                if awaits_values:
                    validate(call.args)
                # Progress reaches listeners before the result is judged.
                result = await tool.execute(
                    call_id, dict(call.args), cancel, _ignore if kit.is_screened(call) else on_update
                )
            except Refusal:
                raise
            except Exception as error:
                call.failure, call.result = error, str(error)
            else:
                call.result = text_of(result)
                if isinstance(result.details, dict) and result.details.get("is_error"):
                    call.failure = ToolFailed("the tool reported an error")
        if result is None:
            raise ToolFailed(call.result) from call.failure
        screened = with_text(result, str(call.result))
        if screened is not result:
            # The details may repeat what was masked.
            screened.details = {"is_error": True} if call.failure else {}
        return screened

    if not is_loosened:
        return tool.model_copy(update={"execute": execute})
    return tool.model_copy(update={"execute": execute, "parameters": _Loosened(tool.parameters)})


class _Loosened(dict[str, Any]):
    def __init__(self, declared: dict[str, Any]) -> None:
        super().__init__(kit.loosened(declared))
        self.declared = declared


def as_offered(tool: Any) -> Any:
    """The tool with its own schema, which is the one that a model is shown."""
    while isinstance(tool.parameters, _Loosened):
        tool = tool.model_copy(update={"parameters": tool.parameters.declared})
    return tool


def _ignore(_: Any) -> None:
    pass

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

    def validate(args: Mapping[str, Any]) -> None:
        if validate_tool_arguments(tool, ToolCall(id="edit", name=tool.name, arguments=dict(args))) != args:
            raise ValueError("a value is not of the type that the tool declares")

    async def execute(call_id: str, args: dict[str, Any], cancel: Any = None, on_update: Any = None) -> Any:
        result = None
        async with governance.activity(tool.name, args, validate=validate, schema=tool.parameters) as call:
            if _compat.runs_in_new_process(tool):
                raise Blocked(tool.name, _UNSUPPORTED)
            if cancel is not None and cancel.is_set():
                raise ToolFailed("The run was stopped before this call began.")
            try:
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

    return tool.model_copy(update={"execute": execute})


def _ignore(_: Any) -> None:
    pass

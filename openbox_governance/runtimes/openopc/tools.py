"""The hooks that gate a tool call: one opens it before the tool, and one closes it afterwards."""

import copy
import functools
import inspect
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from ...governance import Governance
from .. import kit
from ..kit import Refusal, ToolCall, ToolFailed
from . import _compat

_HOOK = "openbox_governance"
# The chat is saved, and only `tell_model` lets a model hear a refusal's reason.
_ENDED = "This call or its result was refused, and the run has ended."

# The call between the two hooks. OpenOPC runs both, and the tool, in one task.
running_call: ContextVar[ToolCall | None] = ContextVar("openbox_openopc_call", default=None)


def add_gates(runtime: Any, governance: Governance) -> None:
    """The gates stand next to the tool: after every other hook on the way in, and before them on the way out."""
    registry = runtime.tools
    runtime.register_pre_tool_hook(_HOOK, functools.partial(_open, governance, registry))
    runtime.register_post_tool_hook(_HOOK, _close)
    _compat.run_newest_post_hook_first(runtime)
    runtime.tools = copy.copy(registry)
    runtime.tools.execute = functools.partial(_execute, registry)
    _compat.wrap_own_tools(runtime, _execute_own)


async def _open(governance: Governance, registry: Any, context: Any) -> dict[str, Any] | None:
    if context.result is not None or context.call.get("arguments_parse_error"):
        return None  # OpenOPC will run neither the tool nor the other hook
    tool, args = context.tool, context.arguments
    if tool is None:
        return _failure(f"Unknown tool: {context.tool_name}")

    def validate(edited: Mapping[str, Any]) -> None:
        if changed := kit.changed_arguments(edited, _as_called(registry, tool, edited)):
            raise ValueError(f"the tool would add or rename {', '.join(changed)}")

    try:
        args = _as_called(registry, tool, args)
    except ValueError as fault:
        return _failure(str(fault))
    try:
        call = await governance.activity(tool.name, args, validate=validate, schema=tool.parameters).open()
    except Refusal as refusal:
        return _refused(refusal)
    running_call.set(call)
    # The tool gets `call.args` in `_execute`. Returned here, restored values would go to OpenOPC's events and store.
    return None


async def _execute(registry: Any, name: str, _: Any, *, on_progress: Any = None, **options: Any) -> Any:
    """Only the tool runs inside the call. What OpenOPC writes to its own store between the hooks is not its work."""
    call = _allowed_call(name)
    with call.bound():
        # Progress reaches listeners before the result is judged.
        progress = None if kit.is_screened(call) else on_progress
        return await registry.execute(name, dict(call.args), on_progress=progress, **options)


async def _execute_own(handle: Any, *, tool_name: str, **options: Any) -> Any:
    """For the tools that the runtime carries out itself, such as `agent_spawn`."""
    return await handle(tool_name=tool_name, **(options | {"arguments": dict(_allowed_call(tool_name).args)}))


def _allowed_call(name: str) -> ToolCall:
    if (call := running_call.get()) is None:
        raise RuntimeError(
            f"{name} was not run, because a pre-tool hook kept it from its verdict. "
            "A hook that returns stop_execution must return a result too."
        )
    kit.recheck(call)
    return call


async def _close(context: Any) -> dict[str, Any]:
    call, outcome = running_call.get(), context.result
    assert call is not None
    running_call.set(None)
    has_succeeded = outcome.get("success", True)
    # A rule reads what the tool returned, as on any runtime. Other outcomes spread it over several keys.
    is_wrapped = has_succeeded and "result" in outcome and not context.tool.runtime_managed
    call.result = outcome["result"] if is_wrapped else outcome
    if not has_succeeded:
        call.failure = ToolFailed("the tool reported an error")
    try:
        await call.close()
    except Refusal as refusal:
        return _refused(refusal)
    if not is_wrapped and isinstance(call.result, Mapping):
        return {"result": {**call.result, "success": has_succeeded}}
    return {"result": {**(outcome if is_wrapped else {}), "result": call.result, "success": has_succeeded}}


def _as_called(registry: Any, tool: Any, args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that the tool will really get: under their own names, and with its defaults."""
    if tool.runtime_managed:
        return dict(args)
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(tool.func).parameters.items()
        if name not in ("task", "on_progress") and isinstance(parameter.default, str | int | float | None)
    }
    return defaults | _compat.without_aliases(registry, tool, args)


def _refused(refusal: Refusal) -> dict[str, Any]:
    """A raised error would leave the call's siblings running. A refusal that ends the run stops its next gate."""
    return _failure(str(refusal) if refusal.told else _ENDED)


def _failure(text: str) -> dict[str, Any]:
    return {"result": {"error": text, "success": False}, "stop_execution": True}

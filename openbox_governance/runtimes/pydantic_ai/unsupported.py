"""Warnings and errors for what the runtime would do where no gate stands."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from openbox_core.errors import OpenBoxConfigError
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, BatchModelRequests
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

_SERVER_STATE = ("previous_response_id", "conversation_id", "previous_interaction_id", "cached_content")
_REWRITING_HOOKS = ("get_wrapper_model", "get_wrapper_toolset", "before_output_process")


def capabilities_inside(ctx: RunContext[Any], ours: AbstractCapability[Any]) -> list[AbstractCapability[Any]]:
    every = _capabilities(ctx)
    return next((every[index + 1 :] for index, each in enumerate(every) if each is ours), [])


def check_run(ctx: RunContext[Any], inner: list[AbstractCapability[Any]]) -> None:
    if not isinstance(ctx.model, Model):
        raise OpenBoxConfigError("A realtime session cannot be governed: it has no model calls to gate. Use agent.run.")
    for each in _capabilities(ctx):
        is_durable = any(kind.__module__.startswith("pydantic_ai.durable_exec") for kind in type(each).__mro__)
        if is_durable or isinstance(each, BatchModelRequests):
            raise OpenBoxConfigError(
                f"{type(each).__name__} sends model requests past the gate. Remove it from the governed agent."
            )
    for each in inner:
        if any(getattr(type(each), hook) is not getattr(AbstractCapability, hook) for hook in _REWRITING_HOOKS):
            _warn(f"{type(each).__name__} can change a call after it is judged. List GovernanceCapability after it.")


def check_request(settings: Mapping[str, Any] | None, parameters: ModelRequestParameters) -> None:
    for tool in parameters.native_tools:
        _warn(f"The provider runs the native tool {tool.kind!r}, so no policy gates it. Use a function tool instead.")
    for name, value in (settings or {}).items():
        if value and name.endswith(_SERVER_STATE):
            _warn(f"With {name} the provider keeps earlier turns, which cannot be masked. Pass message_history.")
        elif value and name.endswith(("native_tools", "builtin_tools")):
            _warn(f"The provider runs the tools in {name}, so no policy gates them. Use function tools instead.")


def check_tools(tools: Iterable[ToolDefinition]) -> None:
    for tool in tools:
        if tool.kind == "external":
            _warn(f"{tool.name!r} is an external tool, so it is not gated here. Run it under governance.activity().")


def _capabilities(ctx: RunContext[Any]) -> list[AbstractCapability[Any]]:
    found: list[AbstractCapability[Any]] = []
    if ctx.root_capability is not None:
        ctx.root_capability.apply(found.append)
    return found


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)

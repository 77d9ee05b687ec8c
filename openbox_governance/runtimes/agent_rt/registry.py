"""A tool registry whose calls are governed."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_rt import (
    CancellationToken,
    RegisteredTool,
    Toolbase,
    ToolCall,
    ToolRegistry,
    ToolTimeoutError,
    tool_execution_limits_from_env,
    validate_tool_arguments,
)

from ...errors import Refusal
from ...governance import Governance
from ...run.pending_call import Paused
from ...run.tool_call import Validate
from .cancelling import raise_if_cancelled
from .layers import has_inner_layer
from .passage import Passage
from .results import interrupt, refusal_result, timeout_result


class GovernedToolRegistry:
    """A live view of a registry: a tool that is registered or loaded later is governed too."""

    def __init__(self, registry: Any, governance: Governance, *, times_executor: bool = False) -> None:
        if type(registry) is GovernedToolRegistry and registry._governance is governance:
            registry = registry._registry
        elif has_inner_layer(registry, GovernedToolRegistry, "_registry", governance):
            registry, governance = registry._registry, registry._governance
        self._registry: Any = registry
        self._governance: Governance = governance
        self._times_executor = times_executor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # AgentLoop binds a Toolbase's filter only when isinstance says that it has one.
        return self._registry.__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._registry, name)

    def get(self, name: str) -> RegisteredTool:
        """The tool as the loop must see it: without a timeout, which would count the wait for approval."""
        tool: RegisteredTool = self._registry.get(name)
        timed_by_us = self._times_executor or tool.handler or tool.contextual_handler
        if not timed_by_us or self.time_limit(name) is None:
            return tool
        return replace(tool, definition=replace(tool.definition, timeout_seconds=math.inf))

    def time_limit(self, name: str) -> float | None:
        own: float | None = self._registry.get(name).definition.timeout_seconds
        return tool_execution_limits_from_env().timeout_seconds if own is None else own

    def validator(self, name: str) -> Validate:
        return lambda edited: validate_tool_arguments(self._registry.get(name).definition, edited)

    async def execute(
        self,
        call: ToolCall,
        cancellation_token: CancellationToken | None = None,
        request_context: Mapping[str, Any] | None = None,
    ) -> Any:
        raise_if_cancelled()
        try:
            if _is_stock(self._registry):
                return await self._execute(call, cancellation_token, request_context, Passage(self._governance))
            # Its own `execute` may never reach the hook, so it is gated from outside as well.
            validate = self.validator(call.name)
            async with self._governance.activity(call.name, call.arguments, key=call.id, validate=validate) as outer:
                gated, passage = replace(call, arguments=outer.args), Passage(self._governance, outer)
                outer.result = await self._execute(gated, cancellation_token, request_context, passage)
            return outer.result
        except Paused as paused:
            raise interrupt(call, paused) from None
        except Refusal as refusal:
            return refusal_result(call, refusal)
        except ToolTimeoutError as timeout:
            called_by_loop = "user_prompt" in (request_context or ())
            if not called_by_loop:
                raise
            return timeout_result(timeout)

    async def _execute(
        self,
        call: ToolCall,
        token: CancellationToken | None,
        context: Mapping[str, Any] | None,
        passage: Passage,
    ) -> Any:
        try:
            result = await _rerouted(self._registry, call.name, passage).execute(call, token, context)
        except BaseException as error:
            await passage.fail(error)
            raise
        return await passage.finish(result)


def _layer_below(registry: Any) -> str | None:
    if type(registry) is GovernedToolRegistry:
        return "_registry"
    return "registry" if isinstance(registry, Toolbase) else None


def _is_stock(registry: Any) -> bool:
    stock = (ToolRegistry.execute, Toolbase.execute, GovernedToolRegistry.execute)
    if getattr(registry.execute, "__func__", None) not in stock:
        return False
    return (below := _layer_below(registry)) is None or _is_stock(getattr(registry, below))


def _rerouted(registry: Any, name: str, passage: Passage) -> Any:
    """A view for one call, with our hook and handler in it. The user's registry is not touched."""
    if type(registry) is GovernedToolRegistry:
        return GovernedToolRegistry(_rerouted(registry._registry, name, passage), registry._governance)
    if not isinstance(registry, ToolRegistry | Toolbase):
        return registry
    rerouted = _view_of(registry)
    if isinstance(registry, Toolbase):
        rerouted.registry = _rerouted(registry.registry, name, passage)
    else:
        rerouted.hooks = passage.hooks(registry.hooks)
        rerouted.get = lambda wanted: passage.tool(registry.get(name)) if wanted == name else registry.get(wanted)
    return rerouted


def _view_of(registry: Any) -> Any:
    """Shares the registry's attributes, so that what a subclass's `execute` sets is kept."""
    view: Any = object.__new__(_view_type(registry.__class__))
    view.__dict__ = registry.__dict__
    state = object.__getstate__(registry)
    for name, value in (state[1] if isinstance(state, tuple) else {}).items():  # its slots
        setattr(view, name, value)
    return view


@functools.cache
def _view_type(kind: type) -> type:
    # A slot hides the shared attribute of the same name.
    own = ("registry",) if issubclass(kind, Toolbase) else ("hooks", "get")
    return type(kind.__name__, (kind,), {"__slots__": own})

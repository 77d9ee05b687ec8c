"""A tool registry and a tool executor whose calls are governed."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Any

from agent_rt import (
    CancellationToken,
    RegisteredTool,
    ToolArgumentValidationError,
    Toolbase,
    ToolCall,
    ToolDefinition,
    ToolExecutor,
    ToolRegistry,
    ToolTimeoutError,
    tool_execution_limits_from_env,
    validate_tool_arguments,
)

from ...governance import Governance
from .. import kit
from ..kit import Paused, Refusal
from ._compat import raise_if_cancelled, view_of
from .interceptor import Interceptor, loosened
from .layers import has_inner_layer
from .outcomes import interrupt, invalid_result, refusal_result, timeout_result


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
        if kit.restores(self._governance):
            tool = loosened(tool)
        timed_by_us = self._times_executor or tool.handler or tool.contextual_handler
        if not timed_by_us or self.time_limit(name) is None:
            return tool
        return replace(tool, definition=replace(tool.definition, timeout_seconds=math.inf))

    def time_limit(self, name: str) -> float | None:
        own: float | None = self._registry.get(name).definition.timeout_seconds
        return tool_execution_limits_from_env().timeout_seconds if own is None else own

    def declared(self, name: str) -> ToolDefinition:
        below = self._registry
        return below.declared(name) if type(below) is GovernedToolRegistry else below.get(name).definition

    async def execute(
        self,
        call: ToolCall,
        cancellation_token: CancellationToken | None = None,
        request_context: Mapping[str, Any] | None = None,
    ) -> Any:
        raise_if_cancelled()
        awaits_values = kit.awaits_values(self._governance, call.arguments)
        try:
            if _is_stock(self._registry):
                interceptor = Interceptor(self._governance, awaits_values)
                return await self._execute(call, cancellation_token, request_context, interceptor)
            # Its own `execute` may never reach the hook, so it is gated from outside as well.
            async with _gate(self._governance, self, call) as outer:
                gated = replace(call, arguments=outer.args)
                interceptor = Interceptor(self._governance, awaits_values, outer)
                outer.result = await self._execute(gated, cancellation_token, request_context, interceptor)
            return outer.result
        except ToolArgumentValidationError as fault:
            if not (_is_from_loop(request_context) and kit.restores(self._governance)):
                raise
            return invalid_result(fault)
        except Paused as paused:
            raise interrupt(call, paused) from None
        except Refusal as refusal:
            return refusal_result(call, refusal)
        except ToolTimeoutError as timeout:
            if not _is_from_loop(request_context):
                raise
            return timeout_result(timeout)

    async def _execute(
        self,
        call: ToolCall,
        token: CancellationToken | None,
        context: Mapping[str, Any] | None,
        interceptor: Interceptor,
    ) -> Any:
        try:
            result = await _intercepted(self._registry, call.name, interceptor).execute(call, token, context)
        except BaseException as error:
            await interceptor.fail(error)
            raise
        return await interceptor.finish(result)


@contextlib.asynccontextmanager
async def _gate(
    governance: Governance, registry: GovernedToolRegistry | None, call: ToolCall
) -> AsyncIterator[kit.ToolCall]:
    """If the loop was shown a looser schema, the tool's own is applied here: after the gate, if that may restore."""

    def validate(args: Mapping[str, Any]) -> None:
        if registry is not None:
            validate_tool_arguments(registry.declared(call.name), args)

    def schema() -> Mapping[str, Any] | None:
        return None if registry is None else registry.declared(call.name).input_schema

    awaits_values = kit.awaits_values(governance, call.arguments)
    if kit.restores(governance) and not awaits_values:
        validate(call.arguments)
    async with governance.activity(call.name, call.arguments, key=call.id, validate=validate, schema=schema) as gated:
        if awaits_values:
            validate(gated.args)
        yield gated


def _is_from_loop(request_context: Mapping[str, Any] | None) -> bool:
    return "user_prompt" in (request_context or ())


def _layer_below(registry: Any) -> str | None:
    if type(registry) is GovernedToolRegistry:
        return "_registry"
    return "registry" if isinstance(registry, Toolbase) else None


def _is_stock(registry: Any) -> bool:
    stock = (ToolRegistry.execute, Toolbase.execute, GovernedToolRegistry.execute)
    if getattr(registry.execute, "__func__", None) not in stock:
        return False
    return (below := _layer_below(registry)) is None or _is_stock(getattr(registry, below))


def _intercepted(registry: Any, name: str, interceptor: Interceptor) -> Any:
    """A view for one call, with our hook and handler in it. The user's registry is not touched."""
    if type(registry) is GovernedToolRegistry:
        return GovernedToolRegistry(_intercepted(registry._registry, name, interceptor), registry._governance)
    if not isinstance(registry, ToolRegistry | Toolbase):
        return registry
    view = view_of(registry)
    if isinstance(registry, Toolbase):
        view.registry = _intercepted(registry.registry, name, interceptor)
    else:
        view.hooks = interceptor.hooks(registry.hooks)
        view.get = lambda wanted: interceptor.tool(registry.get(name)) if wanted == name else registry.get(wanted)
    return view


class GovernedToolExecutor:
    def __init__(
        self,
        executor: ToolExecutor,
        governance: Governance,
        registry: GovernedToolRegistry | None = None,
    ) -> None:
        """`registry` has the tools' schemas, and their own timeouts, of which the loop has not been told."""
        if isinstance(executor, GovernedToolExecutor) and executor._governance is governance:
            executor = executor._executor
        elif has_inner_layer(executor, GovernedToolExecutor, "_executor", governance):
            outer: Any = executor
            executor, governance, registry = outer._executor, outer._governance, registry or outer._registry
        self._executor: ToolExecutor = executor
        self._governance: Governance = governance
        self._registry = registry

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._executor, name)

    async def execute(self, call: ToolCall, cancellation_token: CancellationToken | None = None) -> Any:
        raise_if_cancelled()
        registry = self._registry
        limit = None if registry is None else registry.time_limit(call.name)
        # An executor need not accept a token unless the run has one.
        token = () if cancellation_token is None else (cancellation_token,)
        try:
            async with _gate(self._governance, registry, call) as gated:
                work = self._executor.execute(replace(call, arguments=gated.args), *token)
                gated.result = await asyncio.wait_for(work, limit)
        except Paused as paused:
            raise interrupt(call, paused) from None
        except Refusal as refusal:
            return refusal_result(call, refusal)
        except ToolArgumentValidationError as fault:
            if registry is None or not kit.restores(self._governance):
                raise
            return invalid_result(fault)
        except TimeoutError:
            if limit is None:
                raise
            return timeout_result(ToolTimeoutError(call.name, limit))
        return gated.result

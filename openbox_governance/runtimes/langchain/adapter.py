"""The middleware. It keeps nothing about a run, so one object serves any number at once."""

import warnings
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langgraph.prebuilt import ToolNode

from ...governance import Governance
from .. import kit
from ..kit import block_on
from ..langgraph.model import model_name
from ..langgraph.tools import ToolStep
from . import _compat
from ._compat import Graph
from .invocation import join, withdraw_dropped
from .model import ModelStep
from .state import save_masked, screen_hooks

_INJECTOR = ToolNode([])


class GovernanceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Governs an agent made by `create_agent`. List it last, so that it judges what really runs."""

    def __init__(self, governance: Governance) -> None:
        if not isinstance(governance, Governance):
            raise TypeError(f"GovernanceMiddleware needs a Governance, not {type(governance).__name__}")
        self._governance = governance
        self._has_seen_tools = False

    def before_agent(self, state: Any, runtime: object) -> dict[str, Any] | None:
        return block_on(self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: Any, runtime: object) -> dict[str, Any] | None:
        graph = Graph()
        await withdraw_dropped(self._governance, graph)
        graph.hide_current_node()
        screen_hooks(self._governance, graph)
        return None

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        step = self._model_step(request, handler)
        invocation = block_on(join(self._governance, request.messages, step.model))
        with invocation.scope.bound(), step.call, step.outgoing() as outgoing:
            step.record(handler(outgoing))
        save_masked(request, step.call)
        return step.screened()

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        step = self._model_step(request, handler)
        invocation = await join(self._governance, request.messages, step.model)
        async with invocation.scope.bound(), step.call:
            with step.outgoing() as outgoing:
                step.record(await handler(outgoing))
        save_masked(request, step.call)
        return step.screened()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        _warn_unless_last(handler)
        invocation = block_on(join(self._governance, request.state["messages"], None))
        step = ToolStep(invocation, request, _INJECTOR)
        with step.translating(), step.call, step.running() as judged:
            step.record(handler(judged))
        return step.outcome()

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        _warn_unless_last(handler)
        invocation = await join(self._governance, request.state["messages"], None)
        step = ToolStep(invocation, request, _INJECTOR)
        with step.translating():
            async with step.call:
                with step.running() as judged:
                    step.record(await handler(judged))
        return step.outcome()

    def _model_step(self, request: ModelRequest[Any], handler: object) -> ModelStep:
        _warn_unless_last(handler)
        if not self._has_seen_tools:
            self._has_seen_tools = True
            kit.warn_of_unknown_tools(self._governance, [t.name for t in request.tools if not isinstance(t, dict)])
        # Later middleware may swap the model, so then nobody can say which will answer.
        model = model_name(request.model, request.model_settings) if _compat.is_innermost(handler) else None
        return ModelStep(self._governance, request, model)


def _warn_unless_last(handler: object) -> None:
    if not _compat.is_innermost(handler):
        warnings.warn(
            "Middleware listed after GovernanceMiddleware can change or repeat a call after its verdict. "
            "List GovernanceMiddleware last.",
            stacklevel=2,
        )

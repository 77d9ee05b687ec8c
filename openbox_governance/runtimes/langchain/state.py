"""The chat in the graph's state: what other middleware's hooks read of it, and what is saved.

A prompt keeps its real text in the state until a model call has passed with it. The next turn judges a refused prompt
again, and its masked form might no longer match the rule that refused it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelCallLimitMiddleware, ModelRequest, PIIMiddleware
from langchain_core.messages import BaseMessage
from langgraph.types import Command

from ...governance import Governance
from ..kit import ModelCall
from ..langgraph.messages import CHAT
from ..langgraph.model import model_name
from ._compat import Graph
from .invocation import join


def screen_hooks(governance: Governance, graph: Graph) -> None:
    """Give the masked chat to each `before_model` hook that could pass it on, as a summariser does."""
    for name in _reading_hooks(graph):
        graph.wrap_node(name, lambda state: _masked_view(governance, state))


def save_masked(request: ModelRequest[Any], call: ModelCall) -> None:
    """Put the masked form of the messages that this call has sent into the state."""
    graph = Graph()
    # A graph that is resumed can reach a hook before it reaches us, so a hook needs the notice in the state.
    needs_notice = bool(_reading_hooks(graph))
    if not (needs_notice or graph.has_checkpointer):
        return
    pairs = zip(request.messages, CHAT.masked(request.messages, call, withholding=needs_notice), strict=True)
    if changed := [(real, masked) for real, masked in pairs if masked is not real and real.id]:
        graph.replace_in_state(changed)


def _reading_hooks(graph: Graph) -> list[str]:
    hooks = graph.before_model_hooks()
    return [name for name, owner in hooks.items() if type(owner) not in (PIIMiddleware, ModelCallLimitMiddleware)]


async def _masked_view(governance: Governance, state: dict[str, Any]) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    graph, real = Graph(), state["messages"]
    # The policy judges the prompt as `PIIMiddleware` leaves it, wherever that is listed, and so counts it once.
    for owner in graph.later_hooks():
        if type(owner) is PIIMiddleware:
            state = state | (owner.before_model(state, graph.runtime) or {})  # type: ignore[arg-type]
    model = graph.only_model()
    invocation = await join(governance, state["messages"], model and model_name(model, {}))
    masked = CHAT.masked(state["messages"], invocation.scope)
    return state | {"messages": masked}, _Unmask(real, masked)


class _Unmask:
    """Gives its real text back to each message that a hook returns as it got it."""

    def __init__(self, real: list[BaseMessage], masked: list[BaseMessage]) -> None:
        self._pairs = {new.id: (old, new) for old, new in zip(real, masked, strict=True) if new is not old}

    def __call__(self, update: Any) -> Any:
        if isinstance(update, Command):
            return replace(update, update=self(update.update))
        if isinstance(update, dict) and "messages" in update:
            return update | {"messages": self(update["messages"])}
        if isinstance(update, list):
            return list(map(self, update))
        if isinstance(update, BaseMessage) and update.id in self._pairs:
            real, masked = self._pairs[update.id]
            return real if update == masked else update
        return update

"""The runtime's `RunState`, into our store and back."""

import copy
from typing import Any

from agents import Agent, RunState

from ...governance import Governance
from .. import kit
from ..kit import CannotResume, ResumedScope
from . import _compat
from .tools import ToolGate

RUNTIME = "openai_agents"


def saved(state: RunState[Any]) -> dict[str, Any]:
    """The caller's context is left out: it may hold keys and connections."""
    has_context = _compat.context_of(state) is not None
    data = state.to_json(context_serializer=lambda _: {})
    if has_context:
        data["context"]["context"] = {}
    return {"has_context": has_context, "state": data}


async def rebuilt(state: RunState[Any], agent: Agent[Any], context: Any) -> RunState[Any]:
    """A state holds its agents and their tools, so a caller's own is rebuilt over the governed ones."""
    return await _restored(saved(state), agent, _compat.context_of(state) if context is None else context)


async def resumption(
    governance: Governance, run_id: str, agent: Agent[Any], context: Any
) -> tuple[ResumedScope, RunState[Any]]:
    """The state is restored before the run is claimed, so a run that does not fit this agent stays paused."""
    seen = await kit.paused_state(governance, run_id, RUNTIME, agent.name)

    def accept(found: dict[str, Any]) -> None:
        if found != seen:
            raise CannotResume(f"Run {run_id} was resumed elsewhere meanwhile, and has paused again. Resume it anew.")

    if seen["has_context"] and context is None:
        raise CannotResume(f"Run {run_id} had a context, which is not saved. Pass context= again.")
    return kit.resume_scope(governance, run_id, RUNTIME, agent.name, accept), await _restored(seen, agent, context)


async def release_decided(state: RunState[Any], scope: ResumedScope) -> None:
    """Lift the runtime's own interruption from each call that no longer waits. The gate still decides what runs."""
    gates, waiting = _compat.invokers_by_call(state), kit.waiting_calls(scope)
    for item in state.get_interruptions():
        key = item.call_id or ""
        gate = gates.get(key)
        if key in waiting and isinstance(gate, ToolGate) and not await gate.waits(key, item.arguments or ""):
            state.approve(item)


async def _restored(found: dict[str, Any], agent: Agent[Any], context: Any) -> RunState[Any]:
    state = await RunState.from_json(agent, copy.deepcopy(found["state"]), context_override=context)
    if context is None:
        _compat.clear_context(state)
    return state

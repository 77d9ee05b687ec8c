"""The runtime's `RunState`, into our store and back."""

import copy
from typing import Any

from agents import Agent, RunState

from ...governance import Governance
from ...run.checkpoint import CannotResume
from ...run.pause import ResumedScope
from .tools import ToolGate

_RUNTIME = "openai_agents"


class _Read(Exception):
    """Leaves the run paused, once its state has been seen."""


def saved(state: RunState[Any], agent: Agent[Any]) -> dict[str, Any]:
    """The caller's context is left out: it may hold keys and connections."""
    has_context = state._context is not None and state._context.context is not None
    data = state.to_json(context_serializer=lambda _: {})
    if has_context:
        data["context"]["context"] = {}
    return {"runtime": _RUNTIME, "agent": agent.name, "has_context": has_context, "state": data}


async def rebound(state: RunState[Any], agent: Agent[Any], context: Any) -> RunState[Any]:
    """A state holds its agents and their tools, so a caller's own is rebuilt over the governed ones."""
    if context is None and state._context is not None:
        context = state._context.context
    return await _restored(saved(state, agent), agent, context)


async def resumption(
    governance: Governance, run_id: str, agent: Agent[Any], context: Any
) -> tuple[ResumedScope, RunState[Any]]:
    """The state is restored before the run is claimed, so a run that does not fit this agent stays paused."""
    seen: dict[str, Any] = {}

    def read(found: dict[str, Any]) -> None:
        seen.update(found)
        raise _Read

    def accept(found: dict[str, Any]) -> None:
        if found != seen:
            raise CannotResume(f"Run {run_id} was resumed elsewhere meanwhile, and has paused again. Resume it anew.")

    try:
        await governance.resume_scope(run_id, read).open()
    except _Read:
        if seen.get("runtime") != _RUNTIME:
            raise CannotResume(f"Run {run_id} was paused by another runtime. Resume it there.") from None
    if seen["agent"] != agent.name:
        raise CannotResume(f'Run {run_id} began with agent "{seen["agent"]}". Resume it with that agent.')
    if seen["has_context"] and context is None:
        raise CannotResume(f"Run {run_id} had a context, which is not saved. Pass context= again.")
    return governance.resume_scope(run_id, accept), await _restored(seen, agent, context)


async def release_decided(state: RunState[Any], scope: ResumedScope) -> None:
    """The runtime does not ask twice about a call. Its flag only lets the call reach what the gate has decided."""
    calls = state._last_processed_response.functions if state._last_processed_response else []
    gates = {each.tool_call.call_id: each.function_tool.on_invoke_tool for each in calls}
    for item in state.get_interruptions():
        key = item.call_id or ""
        gate = gates.get(key)
        if (
            key in scope.run.pausing.calls
            and isinstance(gate, ToolGate)
            and not await gate.waits(key, item.arguments or "")
        ):
            state.approve(item)


async def _restored(found: dict[str, Any], agent: Agent[Any], context: Any) -> RunState[Any]:
    state = await RunState.from_json(agent, copy.deepcopy(found["state"]), context_override=context)
    if context is None and state._context is not None:
        state._context.context = None
    return state

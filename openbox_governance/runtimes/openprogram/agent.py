"""The governed copy of an agent."""

import asyncio
import copy
import warnings
from dataclasses import dataclass
from typing import Any, TypeVar

from openprogram.agent import Agent

from ...governance import Governance
from ...run.context import Binding
from .. import support
from . import loop

A = TypeVar("A")


def govern(agent: A, governance: Governance) -> A:
    """A governed copy of an `openprogram.agent.Agent`. Its `prompt()` raises the refusal that ends a run."""
    if not isinstance(agent, Agent):
        raise TypeError(
            f"govern() takes an openprogram.agent.Agent, not {type(agent).__name__}. For a session, pass session.agent."
        )
    support.refuse_pause(governance, "OpenProgram")
    governed = _copied(agent)
    governance._warn_of_unknown_tools([tool.name for tool in governed.state.tools])
    if governed._on_payload is not None:
        warnings.warn("on_payload changes the request after the gate, so its changes are not judged.", stacklevel=2)
    loop.install()
    earlier = vars(agent).get("_run_loop")
    governances = earlier.governances if isinstance(earlier, _Runner) else ()
    governed._run_loop = _Runner(governed, (*governances, governance))
    result: A = governed
    return result


@dataclass(frozen=True, slots=True)
class _Runner:
    """Stands in for the method through which `prompt` and `continue_from_context` start the loop."""

    agent: Any
    governances: tuple[Governance, ...]

    async def __call__(self, *args: Any, **kwargs: Any) -> None:
        agent, launch = self.agent, loop.Launch(self.governances)
        earlier = len(agent.state.messages)
        try:
            with Binding(loop.launching, launch):
                await type(agent)._run_loop(agent, *args, **kwargs)
        finally:
            # OpenProgram runs the loop in a task of its own, and leaves it running when the caller goes.
            if launch.task is not None and not launch.task.done():
                launch.task.cancel()
                await asyncio.wait([launch.task])
        if launch.refusal is not None:
            # A refused prompt would otherwise reach the model as the next prompt's history.
            kept = list(agent.state.messages)
            while len(kept) > earlier and getattr(kept[-1], "role", None) == "user":
                kept.pop()
            agent.replace_messages(kept)
            agent.state.error = str(launch.refusal)
            raise launch.refusal


def _copied(agent: Any) -> Any:
    if agent.state.is_streaming:
        raise RuntimeError("This agent is running. Call govern() before prompt(), or after wait_for_idle().")
    twin = copy.copy(agent)
    twin._state = copy.copy(agent.state)
    for owner in (twin, twin.state):
        for name, value in list(vars(owner).items()):
            if isinstance(value, list | set):
                setattr(owner, name, copy.copy(value))
    # The original's alias is bound to the original, which is not governed.
    setattr(twin, "continue", twin.continue_from_context)
    return twin

"""The governed copy of an agent."""

import asyncio
import warnings
from dataclasses import dataclass
from typing import Any, TypeVar

from openprogram.agent import Agent

from ...governance import Governance
from .. import kit
from ..kit import Binding
from . import _compat, loop

A = TypeVar("A")


def govern(agent: A, governance: Governance) -> A:
    """A governed copy of an `openprogram.agent.Agent`. Its `prompt()` raises the refusal that ends a run."""
    if not isinstance(agent, Agent):
        raise TypeError(
            f"govern() takes an openprogram.agent.Agent, not {type(agent).__name__}. For a session, pass session.agent."
        )
    kit.refuse_pause(governance, "OpenProgram")
    if agent.state.is_streaming:
        raise RuntimeError("This agent is running. Call govern() before prompt(), or after wait_for_idle().")
    governed = _compat.copy_agent(agent)
    kit.warn_of_unknown_tools(governance, [tool.name for tool in governed.state.tools])
    if _compat.has_payload_hook(governed):
        warnings.warn("on_payload changes the request after the gate, so its changes are not judged.", stacklevel=2)
    loop.install()
    earlier = vars(agent).get(_compat.START_LOOP)
    governances = earlier.governances if isinstance(earlier, _Runner) else ()
    setattr(governed, _compat.START_LOOP, _Runner(governed, (*governances, governance)))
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
                await getattr(type(agent), _compat.START_LOOP)(agent, *args, **kwargs)
        finally:
            # OpenProgram runs the loop in a task of its own, and leaves it running when the caller goes.
            if launch.task is not None and not launch.task.done():
                launch.task.cancel()
                await asyncio.wait([launch.task])
        agent.replace_messages(launch.masked(list(agent.state.messages), withholding=False))
        if launch.refusal is not None:
            # A refused prompt would otherwise reach the model as the next prompt's history.
            kept = list(agent.state.messages)
            while len(kept) > earlier and getattr(kept[-1], "role", None) == "user":
                kept.pop()
            agent.replace_messages(kept)
            agent.state.error = str(launch.refusal)
            raise launch.refusal

"""The private parts of OpenProgram that the adapter needs."""

import copy
import functools
import importlib
from collections.abc import Callable
from typing import Any

# The package gives the module's name to a function, so a plain import would not find the module.
agent_loop: Any = importlib.import_module("openprogram.agent.agent_loop")

# The method of `Agent` through which `prompt` and `continue_from_context` start the loop.
START_LOOP = "_run_loop"
# The dispatcher wraps a sub-agent's agentic functions with this module, which runs each in a new process.
_SPAWNER = "openprogram.agent.dispatcher.runtime_attach"


def wrap_loop(wrapper: Callable[..., Any]) -> None:
    """From now on every agent's loop runs as `wrapper(original, ...)`."""
    agent_loop._run_loop = functools.partial(wrapper, agent_loop._run_loop)


def default_stream() -> Any:
    return agent_loop._default_stream_simple


def has_payload_hook(agent: Any) -> bool:
    return agent._on_payload is not None


def runs_in_new_process(tool: Any) -> bool:
    return getattr(tool.execute, "__module__", None) == _SPAWNER


def copy_agent(agent: Any) -> Any:
    """A copy with a state, lists and sets of its own."""
    copied = copy.copy(agent)
    copied._state = copy.copy(agent.state)
    for owner in (copied, copied.state):
        for name, value in list(vars(owner).items()):
            if isinstance(value, list | set):
                setattr(owner, name, copy.copy(value))
    # The original's alias is bound to the original, which is not governed.
    setattr(copied, "continue", copied.continue_from_context)
    return copied

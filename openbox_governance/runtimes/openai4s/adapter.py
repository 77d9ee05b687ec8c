"""The governed agent that an application holds."""

import functools
import warnings
from typing import Any

from openai4s.agent import Agent, AgentEngine
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit
from ..kit import Binding
from . import patches
from .run import governing, require_local_executor


class GovernedAgent:
    """`run` is governed. Every other attribute is read from the agent itself."""

    # Setting `max_turns` here would do nothing, so it raises.
    __slots__ = ("_agent", "_governance")

    def __init__(self, agent: Any, governance: Governance) -> None:
        self._agent, self._governance = agent, governance

    def run(self, *args: Any, **kwargs: Any) -> Any:
        with Binding(governing, self._governance):
            return self._agent.run(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._agent, name)


def govern(agent: Agent | AgentEngine | GovernedAgent, governance: Governance) -> GovernedAgent:
    """Govern an `Agent` or an `AgentEngine`, and every child that it delegates to. `agent` does not change."""
    kit.refuse_pause(governance, "OpenAI4S")
    if isinstance(agent, GovernedAgent):
        if agent._governance is not governance:
            raise OpenBoxConfigError("This agent has another Governance. Pass govern() the agent that it wraps.")
        return agent
    if isinstance(agent, AgentEngine):
        require_local_executor(agent)
    elif not isinstance(agent, Agent):
        raise OpenBoxConfigError(f"govern() takes an OpenAI4S Agent or AgentEngine, not {type(agent).__name__}.")
    patches.install()
    _warn_of_unsupported()
    return GovernedAgent(agent, governance)


@functools.cache
def _warn_of_unsupported() -> None:
    warnings.warn(
        "OpenAI4S runs code cells in another process. A cell's code and its host calls are gated, but the files, "
        "sockets and processes that it opens itself are not: confine it with OpenAI4S's sandbox. The runtime's own "
        "summaries and safety screens are not gated as model calls either.",
        stacklevel=3,
    )

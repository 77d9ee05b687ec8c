"""Warnings and errors for what the runtime would do where no gate stands."""

import warnings
from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.workflow import Workflow
from google.genai.types import Tool
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit

LIVE = "A live session (run_live or support_cfc) has no model calls to gate, so it cannot be governed. Use run_async."
# By name, since importing them needs packages that may not be installed.
_ELSEWHERE = {"RemoteA2aAgent", "ManagedAgent", "LangGraphAgent"}


def check_agents(governance: Governance, root: object) -> None:
    """Warn of the agents that work past the gates, and of rules that name a tool which no agent has."""
    tools: list[Any] = []
    for node in _nodes(root, set()):
        check_executor(node)
        if _ELSEWHERE & {kind.__name__ for kind in type(node).__mro__}:
            _warn(f"Agent {node.name!r} calls its models and tools outside ADK, so they are not gated. Govern it too.")
        if isinstance(node, LlmAgent) and node.mode == "task" and node.parent_agent is not None:
            _warn(f"No rule gates handing a task to {node.name!r}, only what it then does. Use mode='single_turn'.")
        tools += getattr(node, "tools", [node.tool] if hasattr(node, "tool") else [])
    names = [tool.name if isinstance(tool, BaseTool) else getattr(tool, "__name__", "") for tool in tools]
    # A toolset has no name, and lists its tools only during a run.
    kit.warn_of_unknown_tools(governance, [*names, "transfer_to_agent"] if all(names) else None)


def check_executor(agent: Any) -> None:
    executor = getattr(agent, "code_executor", None)
    if executor is not None and not isinstance(executor, BuiltInCodeExecutor):
        raise OpenBoxConfigError(
            f"The code_executor of agent {agent.name!r} would run the model's code with no verdict. "
            "Remove it, and give the agent a tool that runs code."
        )


def check_request(request: LlmRequest, model: BaseLlm) -> None:
    for tool in request.config.tools or ():
        kinds = {name for name, value in tool if value is not None} if isinstance(tool, Tool) else {type(tool).__name__}
        # The client carries out the actions of `computer_use`, as calls to tools.
        for kind in sorted(kinds - {"function_declarations", "computer_use"}):
            _warn(f"The provider runs the built-in tool {kind!r}, so no policy gates it. Use a function tool instead.")
    if getattr(model, "use_interactions_api", False):
        _warn("With use_interactions_api the provider keeps earlier turns, which cannot be masked. Turn it off.")


def _nodes(node: Any, seen: set[int]) -> Iterator[Any]:
    if id(node) in seen:
        return
    seen.add(id(node))
    yield node
    below: list[Any] = [tool.agent for tool in getattr(node, "tools", ()) if isinstance(tool, AgentTool)]
    below += node.sub_agents if isinstance(node, BaseAgent) else []
    below += node.graph.nodes if isinstance(node, Workflow) and node.graph else []
    for each in below:
        yield from _nodes(each, seen)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)

"""Warnings and errors for what the runtime would do where no gate stands."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.runners import Runner
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.workflow import BaseNode, FunctionNode, Workflow
from google.genai.types import Tool
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit

LIVE = "A live session (run_live or support_cfc) has no model calls to gate, so it cannot be governed. Use run_async."
# By name, since importing them needs packages that may not be installed.
_ELSEWHERE = {"RemoteA2aAgent", "ManagedAgent", "LangGraphAgent"}


class AgentCheck:
    """Warns of the agents that work past the gates, and of rules that name a tool which no agent has."""

    def __init__(self, governance: Governance, runner: Runner) -> None:
        self._governance, self._names = governance, ["transfer_to_agent"]
        # The agents with a toolset, which lists its tools only as the agent calls its model.
        self._unlisted: set[str] = set()
        nodes = list(_nodes(runner.agent, set()))
        for node in nodes:
            _check_agent(node)
            tools = getattr(node, "tools", [node.tool] if hasattr(node, "tool") else [])
            names = [
                each.name if isinstance(each, BaseTool | BaseNode) else getattr(each, "__name__", "") for each in tools
            ]
            self._names += filter(None, names)
            if not all(names):
                self._unlisted.add(node.name)
        steps = [each for node in nodes if isinstance(node, Workflow) and node.graph for each in node.graph.nodes]
        for name in {each.name for each in steps if isinstance(each, FunctionNode)}.intersection(self._names):
            if not kit.is_governed_tool(governance, name):
                warn(f"The rules for the tool {name!r} do not gate the node of that name. Use FunctionTool({name}).")
        can_resume = runner.resumability_config is not None and runner.resumability_config.is_resumable
        has_steps = any(isinstance(node, SequentialAgent | ParallelAgent | LoopAgent | Workflow) for node in nodes)
        if governance.options.on_approval == "pause" and has_steps and not can_resume:
            warn(
                "After a pause ADK may go on with only the agent that paused, and skip those behind it. "
                "Give the App resumability_config=ResumabilityConfig(is_resumable=True)."
            )
        self._check_rules()

    def note_tools(self, agent: str, names: Iterable[str]) -> None:
        if agent in self._unlisted:
            self._unlisted.discard(agent)
            self._names += names
            self._check_rules()

    def _check_rules(self) -> None:
        kit.warn_of_unknown_tools(self._governance, None if self._unlisted else self._names)


def _check_agent(node: Any) -> None:
    check_executor(node)
    if _ELSEWHERE & {kind.__name__ for kind in type(node).__mro__}:
        warn(f"Agent {node.name!r} calls its models and tools outside ADK, so they are not gated. Govern it too.")
    if isinstance(node, LlmAgent) and node.mode == "task" and node.parent_agent is not None:
        warn(f"No rule gates handing a task to {node.name!r}, only what it then does. Use mode='single_turn'.")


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
            warn(f"The provider runs the built-in tool {kind!r}, so no policy gates it. Use a function tool instead.")
    if getattr(model, "use_interactions_api", False):
        warn("With use_interactions_api the provider keeps earlier turns, which cannot be masked. Turn it off.")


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


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)

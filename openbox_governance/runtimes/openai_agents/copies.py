"""Governed copies of an agent and of all that it can reach, made for one run."""

import copy
from dataclasses import replace
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunConfig, handoff

from ...governance import Governance
from ..kit import Binding
from . import _compat, filters
from .messages import CHAT, items_of
from .model import GovernedProvider, first_model_name, governed_model
from .tools import Arguments, EarlyVerdicts, HandoffGate, ToolGate
from .unsupported import admit_ungated, refuse_sandbox


class Copies:
    def __init__(self, governance: Governance) -> None:
        self._governance = governance
        # By the original's id. The original is kept too, so that its id is not used again.
        self._made: dict[int, tuple[Any, Any]] = {}
        # Shared, because an MCP server's tools are made anew each time they are listed.
        self._early: EarlyVerdicts = {}
        self._names: list[str] = []
        self._has_servers = False

    @property
    def tool_names(self) -> list[str] | None:
        """None if there are MCP servers, which name their tools only once the run has begun."""
        return None if self._has_servers else self._names

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) in self._made:
            known: Agent[Any] = self._made[id(agent)][1]
            return known
        refuse_sandbox(agent)
        made = copy.copy(agent)
        # Noted before its tools and handoffs, which may lead back to it.
        self._note(agent, made)
        self._has_servers |= bool(agent.mcp_servers)

        async def get_all_tools(context: Any) -> list[Any]:
            """MCP servers, hooks and subclasses add tools while the run goes on."""
            made.handoffs = [self._handoff(each) for each in made.handoffs]
            made.model = governed_model(made.model, self._governance)
            return [self._tool(tool, made) for tool in await type(made).get_all_tools(made, context)]

        vars(made)["get_all_tools"] = get_all_tools
        made.model = governed_model(agent.model, self._governance)
        made.tools = [self._tool(tool, agent) for tool in agent.tools]
        made.handoffs = [self._handoff(each) for each in agent.handoffs]
        return made

    def config(self, config: RunConfig | None) -> RunConfig:
        config = config or RunConfig()
        given = config.call_model_input_filter
        return replace(
            config,
            call_model_input_filter=None if given is None else filters.masking_model_filter(given, self._governance),
            model=governed_model(config.model, self._governance),
            model_provider=GovernedProvider(config.model_provider, self._governance),
            # The runtime's traces go to its vendor, and would hold text from before it was masked.
            trace_include_sensitive_data=False,
        )

    def _note(self, original: object, made: object) -> None:
        self._made[id(original)] = self._made[id(made)] = original, made

    def _tool(self, tool: Any, agent: Agent[Any]) -> Any:
        if id(tool) in self._made:
            return self._made[id(tool)][1]
        if not isinstance(tool, FunctionTool):
            admit_ungated(tool, agent.name)
            self._note(tool, tool)
            return tool
        gate, source = tool.on_invoke_tool, tool
        if isinstance(gate, ToolGate) and gate.governance is self._governance:
            if tool is not gate.governed:
                return tool  # someone changed a copy of ours, and it still holds its gate
            source = gate.tool
        behind = _compat.agent_behind(source)
        child = self.agent(behind) if behind else None
        body = _subagent_body(source, child, self._governance, self.config) if child else None
        made = ToolGate(source, self._governance, self._early, body).governed
        _compat.set_agent_behind(made, child)
        self._names.append(tool.qualified_name)
        self._note(tool, made)
        return made

    def _handoff(self, given: Any) -> Any:
        if isinstance(given, Handoff) and id(given) in self._made:
            return self._made[id(given)][1]
        source = given if isinstance(given, Handoff) else handoff(given)
        gate = source.on_invoke_handoff
        if isinstance(gate, HandoffGate) and gate.governance is self._governance:
            source = gate.handoff
        made = HandoffGate(source, self._governance, self.agent).governed
        self._note(given if isinstance(given, Handoff) else source, made)
        _compat.retarget(made, self.agent)
        self._names.append(source.tool_name)
        return made


def _subagent_body(tool: FunctionTool, child: Agent[Any], governance: Governance, govern: _compat.ResolveConfig) -> Any:
    """The body of an agent as a tool, which runs it as a governed sub-agent."""
    start, config_of, session = _compat.rebuild_agent_tool(tool, child, govern)

    async def run(context: Any, text: str) -> Any:
        prompt = Arguments(text).values.get("input")
        config = config_of(getattr(context, "run_config", None))
        model = first_model_name(child, config)
        earlier = await filters.filtered_session_items({"session": session, "run_config": config, "context": context})
        given = items_of(prompt if isinstance(prompt, str) else text)
        async with CHAT.run_scope(governance, [*earlier, *given], model=model, agent_name=child.name):
            with Binding(filters.run_config, config):
                return await start(context, text)

    return run

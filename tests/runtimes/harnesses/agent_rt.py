import json
from dataclasses import replace
from types import MappingProxyType

from agent_rt import AgentLoop, AgentRunLimits, ToolCall, ToolDefinition, ToolRegistry

from openbox_governance import GovernedAgentLoop
from openbox_governance.testing import ScriptedModel
from openbox_governance.testing.conformance import Pause, Seen
from tests.agents import AGENT, message

SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}}


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        messages = [message(turn.role, turn.text) for turn in [*scenario.history, Seen("user", scenario.prompt)]]
        limits = AgentRunLimits(concurrent_tool_calls=True)
        return outcome(await built(governance, scenario).run(AGENT, messages, limits=limits, **reading(scenario)))

    async def resume(self, governance, scenario, pause):
        return outcome(await built(governance, scenario).resume(AGENT, pause.run_id, **reading(scenario)))

    async def chat(self, governance, scenario, saved):
        """The application keeps the messages, and adds the prompt before it knows the verdict."""
        messages = saved.setdefault("messages", list(map(message_for, scenario.history)))
        messages.append(message("user", scenario.prompt))

        def summarise(context, tools):
            scenario.summarised += map(shown, context.messages)
            return [tool.name for tool in tools]

        result = await built(governance, scenario, tool_filter=summarise).run(AGENT, messages)
        saved["messages"] = [each for each in result.messages if each.role != "system"]
        return outcome(result)


def message_for(turn):
    calls = tuple(ToolCall(each, "pay", {}) for each in turn.calls)
    return replace(message(turn.role, turn.text), tool_calls=calls, tool_call_id=turn.answers)


class Model(ScriptedModel):
    """It gives each call the id that the scenario chose."""

    def __init__(self, scenario):
        super().__init__([self.step] * 20)
        self.scenario = scenario

    async def step(self, request):
        seen = [Seen(m.role, shown(m), [each.id for each in m.tool_calls], m.tool_call_id) for m in request.messages]
        self.turn = await self.scenario.turn(seen)
        return list(self.turn.calls) or self.turn.text

    async def complete(self, request):
        response = await super().complete(request)
        calls = (
            replace(made, id=each.id) for made, each in zip(response.message.tool_calls, self.turn.calls, strict=True)
        )
        return replace(response, message=replace(response.message, tool_calls=tuple(calls)))


def built(governance, scenario, **settings):
    registry = ToolRegistry()
    for name in scenario.tools:

        async def handler(args, context, name=name):
            scenario.tool_context = context
            return await scenario.run_tool(name, args)

        registry.register(ToolDefinition(name, name, SCHEMA), contextual_handler=handler)
    return GovernedAgentLoop(AgentLoop(Model(scenario), tool_registry=registry, **settings), governance)


def shown(turn):
    return "".join(part.text or json.dumps(part.data) for part in turn.content)


def reading(scenario):
    async def read(event):
        if event.type == "text_delta":
            scenario.chunks.append(event.text)

    return {"on_stream_event": read} if scenario.stream else {}


def outcome(result):
    return Pause(result.run_id, result.approval_ids) if result.approval_ids else shown(result.final_response.message)

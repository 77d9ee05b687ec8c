import asyncio
import json
import os
import re
from types import MappingProxyType
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from openbox_governance.runtimes.langchain import GovernanceMiddleware
from openbox_governance.testing.conformance import Pause, Seen

THREAD = {"configurable": {"thread_id": "1"}}
ROLES = {"human": "user", "ai": "assistant"}
USAGE = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5}

os.environ["LANGSMITH_TRACING_V2"] = "false"


class Model(BaseChatModel):
    scenario: Any
    offered: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        self.offered.append([getattr(tool, "name", tool) for tool in tools])
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return asyncio.run(self._agenerate(messages))

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        turn = await self.scenario.turn(list(map(seen_in, messages)))
        calls = [{"name": each.name, "args": dict(each.arguments), "id": each.id} for each in turn.calls]
        message = AIMessage(turn.text, tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        yield from chunks(self._generate(messages))

    async def _astream(self, messages, stop=None, run_manager=None, **_):
        for chunk in chunks(await self._agenerate(messages)):
            yield chunk


def chunks(result):
    message = result.generations[0].message
    for word in re.findall(r"\S+\s*", message.text):
        yield ChatGenerationChunk(message=AIMessageChunk(word))
    yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=message.tool_calls, usage_metadata=USAGE))


def seen_in(message):
    calls = [call["id"] for call in getattr(message, "tool_calls", ())]
    return Seen(ROLES.get(message.type, message.type), shown(message), calls, getattr(message, "tool_call_id", None))


def message_for(turn):
    if turn.role == "tool":
        return ToolMessage(turn.text, tool_call_id=turn.answers)
    calls = [{"name": "pay", "args": {}, "id": each} for each in turn.calls]
    return AIMessage(turn.text, tool_calls=calls) if turn.role == "assistant" else (turn.role, turn.text)


def shown(message):
    return message.text + "".join(json.dumps(call["args"]) for call in getattr(message, "tool_calls", ()))


def tool_of(scenario, name):
    async def run(runtime: ToolRuntime, text: str | None = None, amount: int | None = None):
        scenario.tool_context = runtime
        return await scenario.run_tool(name, {"text": text, "amount": amount})

    return StructuredTool.from_function(coroutine=run, name=name, description=name)


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        messages = [(turn.role, turn.text) for turn in [*scenario.history, Seen("user", scenario.prompt)]]
        saver = InMemorySaver() if governance.options.on_approval == "pause" else None
        return await self.drive(governance, scenario, {"messages": messages}, saver)

    async def resume(self, governance, scenario, pause):
        return await self.drive(governance, scenario, Command(resume=True), pause.state)

    async def chat(self, governance, scenario, saved):
        summariser = before_model(lambda state, _: scenario.summarised.extend(map(shown, state["messages"])))
        given = {"messages": [*map(message_for, scenario.history), ("user", scenario.prompt)]}
        return await self.drive(governance, scenario, given, saved.setdefault("saver", InMemorySaver()), summariser)

    async def drive(self, governance, scenario, given, saver, *others):
        tools = [tool_of(scenario, name) for name in scenario.tools]
        middleware = [*others, GovernanceMiddleware(governance)]
        agent = create_agent(Model(scenario=scenario), tools, middleware=middleware, checkpointer=saver)
        return await outcome(agent, scenario, given, saver)


async def outcome(agent, scenario, given, saver):
    if scenario.stream:
        async for mode, item in agent.astream(given, THREAD, stream_mode=["messages", "values"]):
            if mode == "values":
                state = item
            elif isinstance(item[0], AIMessage) and item[0].text:
                scenario.chunks.append(item[0].text)
    else:
        state = await agent.ainvoke(given, THREAD)
    if waiting := [each.value for each in state.get("__interrupt__", ())]:
        return Pause(waiting[0]["run_id"], [each["approval_id"] for each in waiting], saver)
    return str(state["messages"][-1].text)

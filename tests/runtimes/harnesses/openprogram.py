import contextlib
import json
import os
import tempfile
from types import MappingProxyType
from unittest import mock

from openprogram.agent import Agent, AgentOptions, AgentTool, AgentToolResult
from openprogram.providers import types

from openbox_governance.runtimes.openprogram import govern
from openbox_governance.testing.conformance import Seen

MODEL = types.Model(id="scripted", name="scripted", api="scripted", provider="scripted", base_url="")
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "amount": {"type": "integer"}}}


class Harness:
    cannot = MappingProxyType({"pause": 'OpenProgram has no interrupt, so `govern` refuses `on_approval="pause"`.'})
    _running = 0

    async def run(self, governance, scenario):
        with self._home():
            agent = govern(agent_for(scenario), governance)
            await agent.prompt(scenario.prompt)
        if agent.state.error:
            raise RuntimeError(agent.state.error)
        return shown(agent.state.messages[-1])

    async def resume(self, governance, scenario, pause):
        raise NotImplementedError(self.cannot["pause"])

    @contextlib.contextmanager
    def _home(self):
        """OpenProgram keeps its memory under HOME. Runs that overlap share one."""
        if not self._running:
            self._undo = contextlib.ExitStack()
            home = self._undo.enter_context(tempfile.TemporaryDirectory(dir=os.getcwd()))
            self._undo.enter_context(mock.patch.dict(os.environ, HOME=home))
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._undo.close()


def agent_for(scenario):
    history = [
        said([types.TextContent(text=turn.text)])
        if turn.role == "assistant"
        else types.UserMessage(content=turn.text, timestamp=0)
        for turn in scenario.history
    ]
    state = {"model": MODEL, "tools": [tool_for(scenario, name) for name in scenario.tools], "messages": history}
    agent = Agent(AgentOptions(initial_state=state, stream_fn=stream_for(scenario)))

    def read(event):
        if event.type == "message_update" and event.assistant_message_event.type == "text_delta":
            scenario.chunks.append(event.assistant_message_event.delta)

    agent.subscribe(read)
    return agent


def tool_for(scenario, name):
    async def execute(call_id, args, cancel, on_update):
        result = await scenario.run_tool(name, args)
        return AgentToolResult(
            content=[types.TextContent(text=result if isinstance(result, str) else json.dumps(result))]
        )

    return AgentTool(name=name, label=name, description=name, parameters=SCHEMA, execute=execute)


def stream_for(scenario):
    async def stream(model, context, options=None):
        seen = [Seen("tool" if each.role == "toolResult" else each.role, shown(each)) for each in context.messages]
        turn = await scenario.turn([Seen("system", context.system_prompt or ""), *seen])
        calls = [
            types.ToolCall(id=f"call-{len(seen)}-{n}", name=each.name, arguments=dict(each.arguments))
            for n, each in enumerate(turn.calls)
        ]
        yield types.EventStart(partial=said([]))
        for end in range(0, len(turn.text), 4):
            partial = said([types.TextContent(text=turn.text[: end + 4])])
            yield types.EventTextDelta(content_index=0, delta=turn.text[end : end + 4], partial=partial)
        message = said(calls or [types.TextContent(text=turn.text)])
        yield types.EventDone(reason="toolUse" if calls else "stop", message=message)

    return stream


def said(content, **more):
    usage = types.Usage(input=10, output=5, total_tokens=15)
    names = {"api": "scripted", "provider": "scripted", "model": "scripted"}
    return types.AssistantMessage(content=content, usage=usage, timestamp=0, **names, **more)


def shown(message):
    if isinstance(message.content, str):
        return message.content
    return "".join(getattr(part, "text", None) or part.model_dump_json() for part in message.content)

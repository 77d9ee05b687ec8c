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
NO_INTERRUPT = 'OpenProgram has no interrupt, so `govern` refuses `on_approval="pause"`.'


class Harness:
    cannot = MappingProxyType(
        dict.fromkeys(("pause", "chat_during_pause", "restored_after_pause"), NO_INTERRUPT)
        | {"decorated_tool_in_chat": "The runtime gives a tool no context object, so there is nothing to leave out."}
    )
    _running = 0

    async def run(self, governance, scenario):
        return await self.chat(governance, scenario, {})

    async def chat(self, governance, scenario, saved):
        with self._home():
            agent = govern(agent_for(scenario, saved.get("messages")), governance)
            try:
                await agent.prompt(scenario.prompt)
            finally:
                saved["messages"] = agent.state.messages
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


def message_for(turn):
    text = [types.TextContent(text=turn.text)]
    if turn.role == "tool":
        return types.ToolResultMessage(tool_call_id=turn.answers, tool_name="pay", content=text, timestamp=0)
    if turn.role == "assistant":
        return said([types.ToolCall(id=each, name="pay") for each in turn.calls] or text)
    return types.UserMessage(content=turn.text, timestamp=0)


def seen_in(message):
    calls = [part.id for part in message.content if getattr(part, "type", None) == "toolCall"]
    role = "tool" if message.role == "toolResult" else message.role
    return Seen(role, shown(message), calls, getattr(message, "tool_call_id", None))


def agent_for(scenario, history=None):
    async def summarise(messages, cancel):
        scenario.summarised += map(shown, messages)
        return messages

    history = list(history or map(message_for, scenario.history))
    state = {"model": MODEL, "tools": [tool_for(scenario, name) for name in scenario.tools], "messages": history}
    agent = Agent(AgentOptions(initial_state=state, stream_fn=stream_for(scenario), transform_context=summarise))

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
        seen = list(map(seen_in, context.messages))
        turn = await scenario.turn([Seen("system", context.system_prompt or ""), *seen])
        calls = [types.ToolCall(id=each.id, name=each.name, arguments=dict(each.arguments)) for each in turn.calls]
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

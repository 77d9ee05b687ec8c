"""A real OpenOPC runtime, with its own provider and LiteLLM, whose model is a scenario on a loopback port."""

import contextlib
import json
import tempfile
from pathlib import Path
from types import MappingProxyType

from aiohttp import web
from opc.core.config import LLMConfig, OPCConfig
from opc.core.events import EventBus
from opc.core.models import Task, TaskStatus
from opc.database.store import OPCStore
from opc.layer3_agent.runtime_v2 import NativeRuntimeV2
from opc.layer4_tools.registry import ToolDefinition, ToolRegistry
from opc.layer5_memory.memory_manager import MemoryManager
from opc.llm.provider import LLMProvider

from openbox_governance.runtimes.openopc import govern
from openbox_governance.testing.conformance import Seen

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "amount": {"type": "integer"}}}
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
NO_RESUME = 'OpenOPC cannot resume a run at a tool call, so `govern` refuses `on_approval="pause"`.'


class Harness:
    cannot = MappingProxyType(dict.fromkeys(("pause", "chat_during_pause", "restored_after_pause"), NO_RESUME))

    async def run(self, governance, scenario):
        async with runtime_for(scenario) as runtime:
            history = list(map(message_for, scenario.history))
            return text_in(await govern(runtime, governance).run("Be brief.", scenario.prompt, history))

    async def chat(self, governance, scenario, saved):
        """OpenOPC keeps the chat in its store, and its memory summarises it after every reply."""
        saved.setdefault("home", Path(tempfile.mkdtemp(dir=Path.cwd())))
        history = saved.setdefault("history", list(map(message_for, scenario.history)))
        async with memory_in(saved["home"]) as memory, runtime_for(scenario, memory_manager=memory) as runtime:
            runtime.config.system.native_runtime.background_session_memory.update_interval_messages = 1
            task = Task(session_id="chat", context_snapshot={"runtime_resume": {"runtime_session_id": "chat"}})
            return text_in(await govern(runtime, governance).run("Be brief.", scenario.prompt, history, task=task))

    async def resume(self, governance, scenario, pause):
        raise NotImplementedError(NO_RESUME)


def text_in(result):
    if result.status is not TaskStatus.DONE:
        raise RuntimeError(result.content)
    return result.content


@contextlib.asynccontextmanager
async def memory_in(home):
    store = OPCStore(home / "opc.db")
    await store.initialize()
    try:
        yield MemoryManager(home, store=store)
    finally:
        await store.close()


@contextlib.asynccontextmanager
async def runtime_for(scenario, *tools, **options):
    async def read(event):
        if event.payload.get("type") == "assistant_delta":
            scenario.chunks.append(event.payload["text"])

    registry, events, config = ToolRegistry(), EventBus(), OPCConfig()
    for tool in (*(tool_for(scenario, name) for name in scenario.tools), *tools):
        registry.register(tool)
    events.subscribe_all(read)
    config.system.native_runtime.verification_contract.enabled = False  # it adds a line to each answer
    async with provider_for(scenario) as llm:
        yield NativeRuntimeV2(llm=llm, tool_registry=registry, event_bus=events, config=config, **options)


def tool_for(scenario, name):
    async def run(task, **args):
        scenario.tool_context = task
        return await scenario.run_tool(name, args)

    return ToolDefinition(name, name, SCHEMA, run, concurrency_safe=True, read_only=True)


@contextlib.asynccontextmanager
async def provider_for(scenario):
    """`scenario.bodies` gets each request, and `scenario.thinking`, if set, is streamed before each reply."""

    async def complete(request):
        asked = await request.json()
        scenario.bodies.append(asked)
        about = {"id": "1", "created": 1, "model": asked["model"]}
        if not asked.get("stream"):  # only the memory asks in this way
            scenario.summarised += [each["content"] for each in asked["messages"]]
            choice = {"index": 0, "message": {"role": "assistant", "content": "{}"}, "finish_reason": "stop"}
            return web.json_response(about | {"object": "chat.completion", "choices": [choice], "usage": USAGE})
        try:
            turn = await scenario.turn(list(map(seen_in, asked["messages"])))
        except Exception as error:
            return web.json_response({"error": {"message": str(error)}}, status=400)
        chunks = [
            {"choices": [{"index": 0, **choice}]} for choice in choices_for(turn, getattr(scenario, "thinking", ""))
        ]
        if asked.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": USAGE})
        lines = [*(json.dumps(about | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
        return web.Response(text="".join(f"data: {line}\n\n" for line in lines), content_type="text/event-stream")

    scenario.bodies, app = [], web.Application()
    app.router.add_post("/chat/completions", complete)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        address = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield LLMProvider(
            LLMConfig(default_model="openai/scripted", api_base=address, api_key="none", context_window=100_000)
        )
    finally:
        await runner.cleanup()


def choices_for(turn, thinking):
    if thinking:
        yield {"delta": {"reasoning_content": thinking}}
    for start in range(0, len(turn.text), 4):
        yield {"delta": {"content": turn.text[start : start + 4]}}
    for index, made in enumerate(turn.calls):
        yield {"delta": {"tool_calls": [{"index": index, **call_for(made.id, made.name, made.arguments)}]}}
    yield {"delta": {}, "finish_reason": "tool_calls" if turn.calls else "stop"}


def call_for(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def message_for(turn):
    message = {"role": turn.role, "content": turn.text}
    if turn.calls:
        message["tool_calls"] = [call_for(each, "pay", {}) for each in turn.calls]
    return message | ({"tool_call_id": turn.answers} if turn.answers else {})


def seen_in(message):
    calls = message.get("tool_calls") or ()
    text = str(message.get("content") or "") + "".join(call["function"]["arguments"] for call in calls)
    return Seen(message["role"], text, [call["id"] for call in calls], message.get("tool_call_id"))

import asyncio
import concurrent.futures
import json
import threading
import warnings
from types import MappingProxyType, SimpleNamespace

from openai4s.agent import AgentEngine, RunState
from openai4s.agent.events import TextDelta
from openai4s.agent.runtime import LocalActionExecutor
from openai4s.tools.base import Tool

from openbox_governance.runtimes.openai4s import govern
from openbox_governance.testing.conformance import Seen


class Harness:
    cannot = MappingProxyType(
        dict.fromkeys(
            ("pause", "chat_during_pause", "restored_after_pause"),
            "OpenAI4S has no interrupt that a run could be resumed from.",
        )
        | {"decorated_tool_in_chat": "The runtime gives a tool no context object, so there is nothing to leave out."}
    )

    async def run(self, governance, scenario):
        return await self.chat(governance, scenario, {})

    async def chat(self, governance, scenario, saved):
        """The engine changes a `RunState` in place, however its run ends."""
        state = RunState([*saved.get("messages", map(message_for, scenario.history))])
        state.messages.append({"role": "user", "content": scenario.prompt})
        saved["messages"] = state.messages
        loop, waiting, over = asyncio.get_running_loop(), [], threading.Event()

        def wait_for(work):
            waiting.append(future := asyncio.run_coroutine_threadsafe(work, loop))
            if over.is_set():  # the work can begin, and be cancelled, before this thread has listed it
                future.cancel()
            try:
                return future.result()
            except concurrent.futures.CancelledError:
                raise KeyboardInterrupt from None  # how a synchronous run is cancelled

        def run():
            try:
                return agent.run(state)
            except KeyboardInterrupt:
                return None

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "OpenAI4S runs code cells")
            agent = govern(engine_for(scenario, wait_for), governance)
        try:
            return (await asyncio.to_thread(run)).completion["output"]["summary"]
        finally:
            over.set()
            for future in waiting:
                future.cancel()


def seen_in(message):
    calls = [call["id"] for call in message.get("tool_calls") or ()]
    return Seen(message["role"], message["content"], calls, message.get("tool_call_id"))


def message_for(turn):
    calls = {"tool_calls": [{"id": each, "name": "pay", "arguments": {}} for each in turn.calls]} if turn.calls else {}
    return {
        "role": turn.role,
        "content": turn.text,
        **calls,
        **({"tool_call_id": turn.answers} if turn.answers else {}),
    }


def engine_for(scenario, wait_for):
    def complete(messages, on_delta):
        turn = wait_for(scenario.turn(list(map(seen_in, messages))))
        for character in turn.text if scenario.stream else "":
            on_delta(character)
        made = reply(turn.text, [(call.name, dict(call.arguments)) for call in turn.calls] or [final(turn.text)])
        for call, each in zip(made["tool_calls"], turn.calls, strict=False):
            call["id"] = call["wire_id"] = each.id
        return made

    def summarise(state):
        scenario.summarised += [each["content"] for each in state.messages]
        return state.messages

    def emit(event):
        if isinstance(event, TextDelta):
            scenario.chunks.append(event.text)

    def dispatch(method, args):
        return wait_for(scenario.run_tool(method, args[0]))

    catalog = {name: tool(name) for name in scenario.tools}
    executor = LocalActionExecutor(None, dispatch, lambda *_: None, None, tool_catalog=catalog)
    hooks = {"event_sink": SimpleNamespace(emit=emit), "context_policy": SimpleNamespace(prepare=summarise)}
    return AgentEngine(SimpleNamespace(complete=complete), executor, **hooks)


def tool(name):
    parameters = {"properties": {"text": {"type": "string"}, "amount": {"type": "integer"}}, "required": []}
    fields = {"name": name, "host_method": name, "parameters": parameters}
    return type("Scripted", (Tool,), fields | {"resource_keys": lambda _, args: (f"call:{args}",)})()


def final(text):
    return "finalize_response", {"summary": text, "completion_bullets": ["Answered the question"]}


def reply(text="", calls=()):
    made = [
        {"id": f"c{n}", "wire_id": f"c{n}", "name": name, "ordinal": n, "raw_arguments": json.dumps(args)}
        | {"arguments": args}
        for n, (name, args) in enumerate(calls)
    ]
    return {"content": text, "tool_calls": made, "usage": {"input_tokens": 3, "output_tokens": 2}}

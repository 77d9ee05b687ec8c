from types import MappingProxyType

from agents import (
    Agent,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    SQLiteSession,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from openbox_governance.runtimes.openai_agents import GovernedRunner
from openbox_governance.testing.conformance import Pause, Seen

set_tracing_disabled(True)


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        runner = GovernedRunner(governance)
        turns = [{"role": turn.role, "content": turn.text} for turn in scenario.history]
        given = [*turns, {"role": "user", "content": scenario.prompt}] if turns else scenario.prompt
        if not scenario.stream:
            return outcome(await runner.run(built(scenario), given))
        result = runner.run_streamed(built(scenario), given)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                scenario.chunks.append(event.data.delta)
        return outcome(result)

    async def resume(self, governance, scenario, pause):
        return outcome(await GovernedRunner(governance).resume(built(scenario), pause.run_id, session=pause.state))

    async def chat(self, governance, scenario, saved):
        if "session" not in saved:
            saved["session"] = SQLiteSession("chat")
            await saved["session"].add_items([item for turn in scenario.history for item in items_for(turn)])

        def summarise(request):
            scenario.summarised.append(str(request.model_data.input))
            return request.model_data

        options = {"session": saved["session"], "run_config": RunConfig(call_model_input_filter=summarise)}
        result = await GovernedRunner(governance).run(built(scenario), scenario.prompt, **options)
        return outcome(result, saved["session"])


def items_for(turn):
    if turn.role == "tool":
        return [{"type": "function_call_output", "call_id": turn.answers, "output": turn.text}]
    calls = [{"type": "function_call", "call_id": each, "name": "pay", "arguments": "{}"} for each in turn.calls]
    return calls or [{"role": turn.role, "content": turn.text}]


class Scripted(Model):
    def __init__(self, scenario):
        self.scenario, self.offered = scenario, []

    async def get_response(self, system_instructions, input, model_settings, tools, output_schema, handoffs, **_):
        self.offered = [tool.name for tool in tools] + [each.tool_name for each in handoffs]
        turn = await self.scenario.turn(seen_in(input))
        calls = [function_call(each.name, dict(each.arguments), call_id=each.id) for each in turn.calls]
        usage = Usage(requests=1, input_tokens=3, output_tokens=2, total_tokens=5)
        return ModelResponse(calls or [assistant_message(turn.text)], usage, None)

    async def stream_response(self, **request):
        response = await self.get_response(**request)
        step = ModelStep(output=response.output, usage=response.usage)
        async for event in ScriptedModel([step]).stream_response(**request):
            if event.type == "response.output_text.delta":
                for letter in event.delta:
                    yield event.model_copy(update={"delta": letter})
            else:
                yield event


def seen_in(items):
    seen, replies = [], set()
    for item in items:
        if item.get("type") == "function_call":
            reply = item["call_id"].split("_")[1]
            seen.append(Seen("system" if reply in replies else "assistant", item["arguments"], [item["call_id"]]))
            replies.add(reply)
        elif item.get("type") == "function_call_output":
            seen.append(Seen("tool", str(item["output"]), answers=item["call_id"]))
        else:
            seen.append(Seen(item["role"], str(item["content"])))
    return seen


def built(scenario, name="agent", **settings):
    def tool(name):
        async def body(context: RunContextWrapper, text: str | None = None, amount: int | None = None):
            scenario.tool_context = context
            return await scenario.run_tool(name, {"text": text, "amount": amount})

        return function_tool(body, name_override=name)

    return Agent(name, **{"model": Scripted(scenario), "tools": list(map(tool, scenario.tools)), **settings})


def outcome(result, session=None):
    return Pause(result.run_id, result.approval_ids, session) if result.approval_ids else result.final_output

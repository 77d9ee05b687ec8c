import json
from types import MappingProxyType

from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool, capture_run_messages
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
    repair_messages,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from openbox_governance import OpenBoxError
from openbox_governance.runtimes.pydantic_ai import GovernanceCapability
from openbox_governance.testing.conformance import Pause, Seen


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        history = list(map(message_for, scenario.history))
        return outcome(
            await built(governance, scenario).run(scenario.prompt, message_history=history, **read(scenario))
        )

    async def resume(self, governance, scenario, pause):
        messages, requests = pause.state
        result = await built(governance, scenario).run(
            message_history=ModelMessagesTypeAdapter.validate_json(messages),
            deferred_tool_results=requests.build_results(approve_all=True),
            **read(scenario),
        )
        return outcome(result)

    async def chat(self, governance, scenario, saved):
        """The application saves the messages of a run that failed too, and adds a prompt that never became one."""

        def summarise(messages):
            scenario.summarised += [each.text for each in seen(messages)]
            return messages

        agent = built(governance, scenario, also=[ProcessHistory(summarise)])
        history = repair_messages(saved.get("messages") or list(map(message_for, scenario.history)))
        with capture_run_messages() as messages:
            try:
                result = await agent.run(scenario.prompt, message_history=history)
            except OpenBoxError:
                has_prompt = scenario.prompt in str(messages)
                saved["messages"] = messages if has_prompt else [*history, message_for(Seen("user", scenario.prompt))]
                raise
        saved["messages"] = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
        return outcome(result)


def message_for(turn):
    if turn.role == "assistant":
        return ModelResponse([ToolCallPart("pay", {}, each) for each in turn.calls] or [TextPart(turn.text)])
    return ModelRequest([ToolReturnPart("pay", turn.text, turn.answers) if turn.answers else UserPromptPart(turn.text)])


def built(governance, scenario, also=(), **settings):
    def tool(name):
        async def body(context: RunContext, text: str | None = None, amount: int | None = None):
            scenario.tool_context = context
            return await scenario.run_tool(name, {"text": text, "amount": amount})

        return Tool(body, name=name)

    settings = {"tools": [tool(name) for name in scenario.tools], "output_type": [str, DeferredToolRequests]} | settings
    return Agent(model_of(scenario), capabilities=[GovernanceCapability(governance), *also], **settings)


def model_of(scenario):
    async def whole(messages, _):
        turn = await scenario.turn(list(seen(messages)))
        return ModelResponse(
            [ToolCallPart(c.name, dict(c.arguments), c.id) for c in turn.calls] or [TextPart(turn.text)]
        )

    async def pieces(messages, _):
        turn = await scenario.turn(list(seen(messages)))
        for index, each in enumerate(turn.calls):
            yield {index: DeltaToolCall(each.name, json.dumps(each.arguments), tool_call_id=each.id)}
        for start in range(0, len(turn.text), 4):
            yield turn.text[start : start + 4]

    return FunctionModel(whole, stream_function=pieces)


def seen(messages):
    for message in messages:
        if isinstance(message, ModelResponse):
            text = "".join(str(getattr(p, "content", None) or getattr(p, "args", "")) for p in message.parts)
            yield Seen("assistant", text, [call.tool_call_id for call in message.tool_calls])
        else:
            for part in message.parts:
                role = "user" if isinstance(part, UserPromptPart) else "tool"
                yield Seen(role, str(getattr(part, "content", "")), answers=getattr(part, "tool_call_id", None))


def read(scenario):
    async def reader(_, events):
        async for event in events:
            if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                scenario.chunks.append(event.part.content)
            elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                scenario.chunks.append(event.delta.content_delta)

    return {"event_stream_handler": reader} if scenario.stream else {}


def outcome(result):
    if not isinstance(requests := result.output, DeferredToolRequests):
        return result.output
    waiting = list(requests.metadata.values())
    return Pause(
        waiting[0]["run_id"], [each["approval_id"] for each in waiting], (result.all_messages_json(), requests)
    )

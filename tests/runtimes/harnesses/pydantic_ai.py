import json
from types import MappingProxyType

from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from openbox_governance.runtimes.pydantic_ai import GovernanceCapability
from openbox_governance.testing.conformance import Pause, Seen


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        history = [
            ModelRequest([UserPromptPart(turn.text)]) if turn.role == "user" else ModelResponse([TextPart(turn.text)])
            for turn in scenario.history
        ]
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


def built(governance, scenario, also=(), **settings):
    def tool(name):
        async def body(text: str | None = None, amount: int | None = None):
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
            yield Seen(
                "assistant", "".join(str(getattr(p, "content", None) or getattr(p, "args", "")) for p in message.parts)
            )
        else:
            for part in message.parts:
                yield Seen("user" if isinstance(part, UserPromptPart) else "tool", str(getattr(part, "content", "")))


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

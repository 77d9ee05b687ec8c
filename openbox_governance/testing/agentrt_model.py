"""An Agent-RT model provider that plays a script."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable

from agent_rt import (
    ContentPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelStreamEvent,
    ModelUsage,
    ToolCall,
)

from .script import Script, Step


class ScriptedModel:
    """Plays `steps`, such as `[call("lookup", id=1), [call("a"), call("b")], "final text"]`.

    A request with N assistant messages gets the step at index N - `offset`. So concurrent runs can share
    one model, and a run can resume in another process. Usage is one token for every four characters.
    """

    name = "scripted"

    def __init__(self, steps: Iterable[Step], *, offset: int = 0, chunk_size: int = 4) -> None:
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be 1 or more, not {chunk_size}.")
        self.requests: list[ModelRequest] = []
        self._script = Script(steps, offset)
        self._chunk_size = chunk_size

    async def complete(self, request: ModelRequest) -> ModelResponse:
        self.requests.append(request)
        await asyncio.sleep(0)  # A real model lets other runs, and a cancellation, in.
        turn = await self._script.play(sum(m.role == "assistant" for m in request.messages), request)
        message = ModelMessage(
            role="assistant",
            content=() if turn.calls else (ContentPart(type="text", text=turn.text),),
            tool_calls=tuple(ToolCall(each.id, each.name, each.arguments) for each in turn.calls),
        )
        read, written = sum(map(_tokens, request.messages)), _tokens(message)
        return ModelResponse(
            message=message,
            model=request.model or self.name,
            usage=ModelUsage(input_tokens=read, output_tokens=written, total_tokens=read + written),
            finish_reason="tool_calls" if turn.calls else "stop",
        )

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelStreamEvent]:
        response = await self.complete(request)
        for chunk in self._chunks(_text(response.message)):
            yield ModelStreamEvent(type="text_delta", text=chunk)
            await asyncio.sleep(0)
        for each in response.message.tool_calls:
            for chunk in self._chunks(_arguments(each)):
                yield ModelStreamEvent(
                    type="tool_call_delta", tool_call_id=each.id, tool_name=each.name, arguments_delta=chunk
                )
                await asyncio.sleep(0)
        yield ModelStreamEvent(type="completed", response=response)

    def _chunks(self, text: str) -> list[str]:
        return [text[at : at + self._chunk_size] for at in range(0, len(text), self._chunk_size)]


def _text(message: ModelMessage) -> str:
    return "".join(part.text or "" for part in message.content)


def _arguments(tool_call: ToolCall) -> str:
    return json.dumps(dict(tool_call.arguments), default=repr)


def _tokens(message: ModelMessage) -> int:
    characters = len(_text(message)) + sum(len(c.name + _arguments(c)) for c in message.tool_calls)
    return max(1, (characters + 3) // 4)

"""A model provider whose calls are governed."""

import contextlib
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from opc.core.models import RuntimeLLMEvent

from ...governance import Governance
from .. import kit
from ..kit import GatedStream, Json, ModelCall, Reply
from . import _compat
from .messages import CHAT

_TEXT, _THINKING = "assistant_delta", "thinking_delta"
# OpenOPC's streams have no last event, as usage can follow `message_stop`. This one never leaves the module.
_WHOLE = "whole_reply"


def governed_provider(provider: Any, governance: Governance) -> Any:
    """A copy of the provider. Its `simple_chat`, which OpenOPC's memory uses, goes through `chat`."""

    async def chat(*args: Any, **kwargs: Any) -> dict[str, Any]:
        request = _Request(provider, governance, *args, **kwargs)
        async with request.call as call:
            answer = await request.send(provider.chat)
            usage = answer.get("usage") or {}
            tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
            call.reply = Reply(answer["content"], (), answer.get("model"), *tokens, cost_usd=answer.get("cost") or None)
        return {**answer, "content": call.reply.text}

    async def chat_stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        async with contextlib.aclosing(_Stream(_Request(provider, governance, *args, **kwargs)).events()) as events:
            async for event in events:
                if event.event_type != _WHOLE:
                    yield event

    governed = copy.copy(provider)
    governed.chat, governed.chat_stream = chat, chat_stream
    return governed


class _Request:
    """The arguments of `chat` or `chat_stream`, and their model call."""

    def __init__(
        self, provider: Any, governance: Governance, /, messages: list[Json], tools: Any = None, **settings: Any
    ) -> None:
        self.provider, self._governance = provider, governance
        self._messages, self._tools, self._settings = messages, tools, settings
        model = kit.overriding_model(settings) or _compat.selected_model(provider, settings.get("task_type"))
        self.call: ModelCall = CHAT.model_call(governance, messages, model=model)

    def send(self, method: Any, **more: Any) -> Any:
        tools = self._tools and kit.offered(self._governance, self._tools, lambda tool: tool["function"]["name"])
        return method(CHAT.outgoing(self._messages, self.call), tools=tools, **(more | self._settings))


class _Stream(GatedStream[Any]):
    def __init__(self, request: _Request) -> None:
        super().__init__(request.call)
        self._request = request

    async def begin(self) -> AsyncIterator[Any]:
        request, seen = self._request, list[Any]()
        # OpenOPC does not ask for usage, and without that LiteLLM leaves it out of a stream.
        stream = request.send(request.provider.chat_stream, stream_options={"include_usage": True})
        async with contextlib.aclosing(stream):
            async for event in stream:
                if event.event_type == "error":
                    # OpenOPC would raise this itself, and leave the stream and its row open.
                    self.call.is_answering = any(each.event_type != "message_start" for each in seen)
                    raise RuntimeError(event.payload.get("message", "The model's stream failed."))
                seen.append(event)
                yield event
        yield RuntimeLLMEvent(_WHOLE, {"reply": _reply_in(seen)})

    def is_final(self, event: Any) -> bool:
        return bool(event.event_type == _WHOLE)

    def reply_in(self, final: Any) -> Reply:
        reply: Reply = final.payload["reply"]
        return reply

    def with_reply(self, final: Any, reply: Reply) -> Any:
        return RuntimeLLMEvent(_WHOLE, {"reply": reply})

    def replay(self, final: Any, held: list[Any]) -> Iterator[Any]:
        reply = self.reply_in(final)
        yield from (event for event in held if event.event_type == "message_start")
        for kind, text in (*((_THINKING, thought) for thought in reply.data), (_TEXT, reply.text)):
            yield RuntimeLLMEvent(kind, {"text": text}, reply.model or "")
        yield from (event for event in held if event.event_type not in ("message_start", _TEXT, _THINKING))

    def unfinished(self) -> Exception:
        return RuntimeError("The model's stream ended without a reply.")


def _reply_in(events: list[Any]) -> Reply:
    def each(kind: str, key: str) -> list[Any]:
        return [event.payload[key] for event in events if event.event_type == kind and event.payload.get(key)]

    thinking = "".join(each(_THINKING, "text"))
    return Reply(
        "".join(each(_TEXT, "text")),
        [thinking] if thinking else [],
        next((event.model for event in events if event.model), None),
        sum(each("usage", "prompt_tokens")) or None,
        sum(each("usage", "completion_tokens")) or None,
        cost_usd=sum(each("usage", "estimated_cost_delta")) or None,
    )

"""A stream function whose calls are governed."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from openprogram.providers import types

from ...governance import Governance
from .. import kit
from ..kit import GatedStream, Reply
from .messages import CHAT, chat_of, parts_of, text_of, with_text
from .tools import as_offered

# The events that end a stream, and the field in which each has the whole message.
_MESSAGE_FIELDS = {"done": "message", "error": "error"}


class ModelError(Exception):
    """A failure that the provider reported as an event."""


def governed_stream(inner: Callable[..., Any], governance: Governance) -> Callable[..., AsyncIterator[Any]]:
    return lambda model, context, options=None: _Stream(inner, governance, model, context, options).events()


class _Stream(GatedStream[Any]):
    stops_at_final = True

    def __init__(self, inner: Callable[..., Any], governance: Governance, model: Any, context: Any, options: Any):
        super().__init__(CHAT.model_call(governance, chat_of(context), model=model_name(model, options)))
        self._governance, self._context = governance, context
        self._inner, self._model, self._options = inner, model, options

    def begin(self) -> Any:
        system_prompt, *messages = CHAT.outgoing(chat_of(self._context), self.call)
        tools = kit.offered(self._governance, list(map(as_offered, self._context.tools)), lambda tool: tool.name)
        changes = {"system_prompt": system_prompt, "messages": messages, "tools": tools}
        return self._inner(self._model, self._context.model_copy(update=changes), self._options)

    def is_final(self, event: Any) -> bool:
        return event.type in _MESSAGE_FIELDS

    def reply_in(self, final: Any) -> Reply:
        message = _message_in(final)
        if final.type == "error":
            self.call.failure = ModelError(message.error_message or final.reason)
            # A request that the provider turned away is reported as an event too.
            has_begun = bool(text_of(message) or parts_of(message, "thinking"))
            self.call.is_answering = has_begun or final.reason == "aborted"
        return _reply_in(message)

    def with_reply(self, final: Any, reply: Reply) -> Any:
        """Thinking is signed, and a provider rejects an altered block, so a masked one is left out."""
        message = _message_in(final)
        content = [part for part in message.content if part.type != "thinking" or part.thinking in reply.data]
        masked = with_text(message.model_copy(update={"content": content}), reply.text)
        return final.model_copy(update={_MESSAGE_FIELDS[final.type]: masked})

    def replay(self, final: Any, held: list[Any]) -> Iterator[Any]:
        message = _message_in(final)
        yield types.EventStart(partial=message.model_copy(update={"content": []}))
        for index, part in enumerate(message.content):
            if part.type == "text":
                yield types.EventTextStart(content_index=index, partial=message)
                yield types.EventTextDelta(content_index=index, delta=part.text, partial=message)
                yield types.EventTextEnd(content_index=index, content=part.text, partial=message)
        yield final

    def unfinished(self) -> Exception:
        # The loop would act on the partial message, which nothing has judged.
        return ModelError("The model's stream ended without a final message.")


def model_name(model: Any, options: Any) -> str | None:
    """None with an `on_payload` hook, which can put another model in the request after its verdict."""
    return None if getattr(options, "on_payload", None) else model.id


def _message_in(final: Any) -> Any:
    return getattr(final, _MESSAGE_FIELDS[final.type])


def _reply_in(message: Any) -> Reply:
    usage = message.usage
    given = usage.input + usage.cache_read + usage.cache_write
    return Reply(
        text_of(message),
        [part.thinking for part in parts_of(message, "thinking")],
        message.model,
        given,
        usage.output,
        max(usage.total_tokens, given + usage.output) or None,
        # OpenProgram gives 0 for a price that it does not know.
        usage.cost.total or None,
        usage.cache_read,
    )

"""A stream function whose calls are governed."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from openprogram.providers import types

from ...governance import Governance
from ...run.model_call import ModelCall, Reply
from .messages import history_of, masked_message, parts_of, prompt_of, text_of, with_text


class ModelError(Exception):
    """A failure that the provider reported as an event."""


def governed_stream(inner: Callable[..., Any], governance: Governance) -> Callable[..., AsyncIterator[Any]]:
    async def stream(model: Any, context: Any, options: Any = None) -> AsyncIterator[Any]:
        name = model_name(model, options)
        call = governance.model_call(prompt_of(context.messages), model=name, history=history_of(context))
        await call.open()
        held = call.holds_text
        try:
            source = call.steps(lambda: inner(model, _outgoing(context, call, governance), options))
            async with contextlib.aclosing(source) as steps:
                async for last in steps:
                    if last.type in ("done", "error"):
                        break
                    if not held:
                        yield last
                else:
                    # The loop would act on the partial message, which nothing has judged.
                    raise ModelError("The model's stream ended without a final message.")
            slot = "message" if last.type == "done" else "error"
            message = getattr(last, slot)
            call.reply = _reply_in(message)
            if last.type == "error":
                call.failure = ModelError(message.error_message or last.reason)
                # A request that the provider turned away is reported as an event too.
                call.is_answering = last.reason == "aborted" or bool(text_of(message) or parts_of(message, "thinking"))
        except BaseException as error:
            await call.close(error)
            raise
        # The loop stops reading at the last event, so the row closes first.
        await call.close()
        message = _as_screened(message, call.reply)
        for event in _judged_events(message) if held else ():
            yield event
        yield last.model_copy(update={slot: message})

    return stream


def model_name(model: Any, options: Any) -> str | None:
    """None with an `on_payload` hook, which can put another model in the request after its verdict."""
    return None if getattr(options, "on_payload", None) else model.id


def _outgoing(context: Any, call: ModelCall, governance: Governance) -> Any:
    offered = set(governance.offered_tools(tool.name for tool in context.tools))
    changes = {"tools": [tool for tool in context.tools if tool.name in offered]}
    if call.run.masks:
        changes["system_prompt"] = call.masked(context.system_prompt)
        changes["messages"] = [masked_message(message, call.masked) for message in context.messages]
    return context.model_copy(update=changes)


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


def _as_screened(message: Any, reply: Reply) -> Any:
    """Thinking is signed, and a provider rejects an altered block, so a masked one is left out."""
    content = [part for part in message.content if part.type != "thinking" or part.thinking in reply.data]
    return with_text(message.model_copy(update={"content": content}), reply.text)


def _judged_events(message: Any) -> Iterator[Any]:
    yield types.EventStart(partial=message.model_copy(update={"content": []}))
    for index, part in enumerate(message.content):
        if part.type == "text":
            yield types.EventTextStart(content_index=index, partial=message)
            yield types.EventTextDelta(content_index=index, delta=part.text, partial=message)
            yield types.EventTextEnd(content_index=index, content=part.text, partial=message)

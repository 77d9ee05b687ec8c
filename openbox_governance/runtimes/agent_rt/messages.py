"""Agent-RT's messages as the text and data that the kernel screens, and back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from agent_rt import ContentPart, ModelMessage

# The system message is the application's own, and a tool's result is screened when the tool returns.
_TURNS = ("user", "assistant")


def text_of(message: ModelMessage) -> str:
    return "\n".join(part.text or "" for part in message.content if part.type == "text")


def data_of(message: ModelMessage) -> list[Any]:
    return [_data(part) for part in message.content if _holds_data(part)]


def prompt_of(messages: Sequence[ModelMessage]) -> str:
    return next((text for turn in reversed(messages) if turn.role == "user" and (text := text_of(turn))), "")


def history_of(messages: Sequence[ModelMessage]) -> Iterator[Any]:
    for message in messages:
        if message.role in _TURNS:
            if text := text_of(message):
                yield text
            yield from data_of(message)


def masked_messages(messages: Sequence[ModelMessage], mask: Callable[[Any], Any]) -> tuple[ModelMessage, ...]:
    return tuple(
        rewritten(message, mask(text_of(message)), [mask(value) for value in data_of(message)])
        if message.role in _TURNS
        else message
        for message in messages
    )


def rewritten(message: ModelMessage, text: str, data: Sequence[Any]) -> ModelMessage:
    """The message with this text and data. Text that has changed takes the place of all the text parts."""
    text_changed = text != text_of(message)
    if not text_changed and all(new is old for new, old in zip(data, data_of(message), strict=True)):
        return message
    values = iter(data)
    texts = [ContentPart(type="text", text=text)]
    parts: list[ContentPart] = []
    for part in message.content:
        if part.type == "text" and text_changed:
            parts, texts = parts + texts, []
        elif _holds_data(part):
            value = next(values)
            parts.append(replace(part, data=value) if part.type == "json" else replace(part, text=value))
        else:
            parts.append(part)
    return replace(message, content=tuple(parts))


def _holds_data(part: ContentPart) -> bool:
    # A vendor's own state is signed, and must go back to it untouched.
    if (part.mime_type or "").startswith("application/vnd.anthropic."):
        return False
    return part.type == "json" or (part.type != "text" and bool(part.text))


def _data(part: ContentPart) -> Any:
    return part.data if part.type == "json" else part.text

"""Pydantic AI's messages as the text and data that the kernel screens, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelMessage, TextContent, TextPart, ThinkingPart, ToolCallPart, UserPromptPart

from ..kit import MessageFormat


def text_in(content: str | Sequence[Any]) -> str:
    items = [content] if isinstance(content, str) else content
    return "\n".join(item if isinstance(item, str) else item.content for item in items if _is_text(item))


class _Messages(MessageFormat[ModelMessage]):
    # The runtime changes its messages in place, and a tool's result in one can be any object.
    is_cached = False

    def prompt_in(self, message: ModelMessage) -> str:
        texts = (text_in(part.content) for part in reversed(message.parts) if isinstance(part, UserPromptPart))
        return next(filter(None, texts), "")

    def values_of(self, message: ModelMessage) -> list[Any]:
        return list(filter(None, map(_turn_value, message.parts)))

    def with_values(self, message: ModelMessage, values: list[Any]) -> ModelMessage:
        rest = iter(values)
        parts: Any = [with_value(part, next(rest)) if _turn_value(part) else part for part in message.parts]
        return replace(message, parts=parts)


CHAT = _Messages()


def value_of(part: Any) -> Any:
    if isinstance(part, ToolCallPart):
        return part.args_as_dict()
    return text_in(part.content)


def with_value(part: Any, value: Any) -> Any:
    if value == value_of(part):
        return part
    if isinstance(part, ToolCallPart):
        return replace(part, args=value)
    if isinstance(part, UserPromptPart):
        files = [] if isinstance(part.content, str) else [item for item in part.content if not _is_text(item)]
        return replace(part, content=[value, *files] if files else value)
    # A provider's id, signature and details stand for the text as it was, and may repeat it.
    unsigned: dict[str, Any] = {"signature": None} if isinstance(part, ThinkingPart) else {}
    return replace(part, content=value, id=None, provider_details=None, **unsigned)


def _turn_value(part: Any) -> Any:
    """The system prompt is the application's own, and a tool's result is screened when the tool returns."""
    return value_of(part) if isinstance(part, UserPromptPart | TextPart | ToolCallPart) else None


def _is_text(item: object) -> bool:
    return isinstance(item, str | TextContent)

"""Pydantic AI's messages as the text and data that the kernel screens, and back."""

import contextlib
import json
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ..kit import WITHHELD, MessageFormat, WithheldPrompts


def text_in(content: str | Sequence[Any]) -> str:
    items = [content] if isinstance(content, str) else content
    return "\n".join(item if isinstance(item, str) else item.content for item in items if _is_text(item))


class _Messages(MessageFormat[ModelMessage]):
    # The runtime changes its messages in place, and a tool's result in one can be any object.
    is_cached = False
    has_ungated_results = True

    def prompts_in(self, message: ModelMessage) -> list[str]:
        return [text_in(part.content) for part in message.parts if isinstance(part, UserPromptPart)]

    def is_reply(self, message: ModelMessage) -> bool:
        return isinstance(message, ModelResponse)

    def values_of(self, message: ModelMessage) -> list[Any]:
        return list(filter(None, map(_turn_value, message.parts)))

    def with_values(self, message: ModelMessage, values: list[Any]) -> ModelMessage:
        rest = iter(values)
        parts: Any = [with_value(part, next(rest)) if _turn_value(part) else part for part in message.parts]
        return replace(message, parts=parts)

    def results_of(self, message: ModelMessage) -> list[Any]:
        return [_result_of(part) for part in message.parts if isinstance(part, ToolReturnPart)]

    def with_results(self, message: ModelMessage, results: list[Any]) -> ModelMessage:
        rest = iter(results)
        parts: Any = [_with_result(p, next(rest)) if isinstance(p, ToolReturnPart) else p for p in message.parts]
        return replace(message, parts=parts)


CHAT = _Messages()


def prompt_parts(messages: Sequence[ModelMessage]) -> list[UserPromptPart]:
    return [part for message in messages for part in message.parts if isinstance(part, UserPromptPart)]


def put_back(messages: Sequence[ModelMessage], withheld: WithheldPrompts[UserPromptPart]) -> None:
    """In place, as a streamed result shares these messages. By parts, as the runtime merges requests in a row."""
    prompts = iter(withheld.put_back(prompt_parts(messages)))
    for message in messages:
        parts: Any = [next(prompts) if isinstance(part, UserPromptPart) else part for part in message.parts]
        if not all(map(operator.is_, parts, message.parts)):
            message.parts = parts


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
        return replace(part, content=[value, *files] if files and value != WITHHELD else value)
    # A provider's id, signature and details stand for the text as it was, and may repeat it.
    unsigned: dict[str, Any] = {"signature": None} if isinstance(part, ThinkingPart) else {}
    return replace(part, content=value, id=None, provider_details=None, **unsigned)


def _result_of(part: ToolReturnPart) -> Any:
    """The result as the model reads it, without its files."""
    text = part.model_response_str(wrap_if_error=False)
    with contextlib.suppress(ValueError):
        return text if isinstance(part.content, str) else json.loads(text)
    return text


def _with_result(part: ToolReturnPart, result: Any) -> ToolReturnPart:
    return (
        part if result == _result_of(part) else replace(part, content=[result, *part.files] if part.files else result)
    )


def _turn_value(part: Any) -> Any:
    """The system prompt is the application's own, and a tool's result is read by `results_of`."""
    return value_of(part) if isinstance(part, UserPromptPart | TextPart | ToolCallPart) else None


def _is_text(item: object) -> bool:
    return isinstance(item, str | TextContent)

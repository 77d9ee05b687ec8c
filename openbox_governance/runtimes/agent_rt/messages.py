"""Agent-RT's messages as the text and data that the kernel screens, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agent_rt import ContentPart, ModelMessage

from ..kit import WITHHELD, MessageFormat

# The system message is the application's own, and is not screened.
_TURNS = ("user", "assistant")


def text_of(message: ModelMessage) -> str:
    return "\n".join(part.text or "" for part in message.content if part.type == "text")


def data_of(message: ModelMessage) -> list[Any]:
    return [getattr(part, field) for part in message.content for field in _data_fields(part)]


class _Messages(MessageFormat[ModelMessage]):
    def prompts_in(self, message: ModelMessage) -> list[str]:
        return [text_of(message)] if message.role == "user" else []

    def is_reply(self, message: ModelMessage) -> bool:
        return message.role == "assistant"

    def values_of(self, message: ModelMessage) -> list[Any]:
        if message.role not in _TURNS:
            return []
        text = text_of(message)
        return [*([text] if text else ()), *data_of(message), *(call.arguments for call in message.tool_calls)]

    def with_values(self, message: ModelMessage, values: list[Any]) -> ModelMessage:
        text, rest = (values[0], values[1:]) if text_of(message) else ("", values)
        if text == WITHHELD:
            return replace(message, content=(ContentPart(type="text", text=text),))
        split = len(rest) - len(message.tool_calls)
        calls = (replace(call, arguments=args) for call, args in zip(message.tool_calls, rest[split:], strict=True))
        return replace(rewritten(message, text, rest[:split]), tool_calls=tuple(calls))

    def mutable_in(self, message: ModelMessage) -> list[Any]:
        if message.role not in _TURNS:
            return []
        lists = [items for items in (message.content, message.tool_calls) if not isinstance(items, tuple)]
        data = [part.data for part in message.content if part.type == "json"]
        return [*lists, *data, *(call.arguments for call in message.tool_calls)]

    def results_of(self, message: ModelMessage) -> list[Any]:
        return [text_of(message), *data_of(message)] if message.role == "tool" else []

    def with_results(self, message: ModelMessage, results: list[Any]) -> ModelMessage:
        return rewritten(message, results[0], results[1:])

    def calls_in(self, message: ModelMessage) -> list[str]:
        return [call.id for call in message.tool_calls]

    def call_answered_by(self, message: ModelMessage) -> str | None:
        return message.tool_call_id

    def has_fixed_calls(self, message: ModelMessage) -> bool:
        return isinstance(message.tool_calls, tuple)

    def error_result(self, reply: ModelMessage, call_id: str, text: str) -> ModelMessage:
        tool = next(call.name for call in reply.tool_calls if call.id == call_id)
        error = {"error": {"type": "no_result", "tool": tool, "message": text}}
        return ModelMessage("tool", (ContentPart(type="json", data=error),), tool_call_id=call_id)


CHAT = _Messages()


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
        else:
            parts.append(replace(part, **{field: next(values) for field in _data_fields(part)}))
    return replace(message, content=tuple(parts))


def unanswered_calls(messages: Sequence[ModelMessage]) -> list[str]:
    """The ids of the calls for which the loop left a placeholder when it paused."""
    return [
        message.tool_call_id
        for message in messages
        for part in message.content
        if message.tool_call_id and isinstance(part.data, dict) and isinstance(error := part.data.get("error"), dict)
        if error.get("reason") == "waiting_for_approval"
    ]


def _data_fields(part: ContentPart) -> list[str]:
    # A vendor's own state is signed, and must go back to it untouched.
    if part.type == "text" or (part.mime_type or "").startswith("application/vnd.anthropic."):
        return []
    return (["data"] if part.type == "json" else []) + (["text"] if part.text else [])

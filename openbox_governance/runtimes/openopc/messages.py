"""OpenOPC's messages, which are in the Chat Completions format, as the values that are screened, and back."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from ..kit import WITHHELD, MessageFormat

Message = Mapping[str, Any]


class _Messages(MessageFormat[Message]):
    def prompts_in(self, message: Message) -> list[str]:
        return [_text_of(message)] if message.get("role") == "user" else []

    def is_reply(self, message: Message) -> bool:
        return message.get("role") == "assistant"

    def values_of(self, message: Message) -> list[Any]:
        # System messages are screened too, since OpenOPC fills them with what it remembers of earlier turns.
        if message.get("role") == "tool":
            return []
        text, calls = _text_of(message), message.get("tool_calls") or ()
        return [*([text] if text else ()), *(_parsed(call["function"]["arguments"]) for call in calls)]

    def with_values(self, message: Message, values: list[Any]) -> Message:
        masked, rest = dict(message), iter(values)
        if _text_of(message):
            masked["content"] = _content_with(message["content"], next(rest))
        if calls := message.get("tool_calls"):
            masked["tool_calls"] = [
                {**call, "function": {**call["function"], "arguments": _as_text(next(rest))}} for call in calls
            ]
        return masked

    def results_of(self, message: Message) -> list[Any]:
        return [_parsed(_text_of(message))] if message.get("role") == "tool" else []

    def with_results(self, message: Message, results: list[Any]) -> Message:
        return {**message, "content": _content_with(message["content"], _as_text(results[0]))}

    def calls_in(self, message: Message) -> list[str]:
        return [call["id"] for call in message.get("tool_calls") or ()]

    def call_answered_by(self, message: Message) -> str | None:
        return message.get("tool_call_id")

    def error_result(self, reply: Message, call_id: str, text: str) -> Message:
        return {"role": "tool", "tool_call_id": call_id, "content": text}


CHAT = _Messages()


def _text_of(message: Message) -> str:
    content = message.get("content") or []
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _content_with(content: Any, text: str) -> Any:
    if isinstance(content, str) or text == WITHHELD:
        return text
    return [{"type": "text", "text": text}, *(part for part in content if "text" not in part)]


def _parsed(text: str) -> Any:
    """An object in place of its JSON, whose escapes could hide a value from a mask."""
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return text


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

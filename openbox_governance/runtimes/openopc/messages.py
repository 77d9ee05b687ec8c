"""OpenOPC's messages, which are in the Chat Completions format, as the values that are screened, and back."""

import contextlib
import json
from typing import Any

from ..kit import Json, MessageFormat, text_of, with_text


class _Messages(MessageFormat[Json]):
    has_ungated_results = True

    def prompts_in(self, message: Json) -> list[str]:
        return [text_of(message)] if message.get("role") == "user" else []

    def is_reply(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def values_of(self, message: Json) -> list[Any]:
        # System messages are screened too, since OpenOPC fills them with what it remembers of earlier turns.
        if message.get("role") == "tool":
            return []
        text, calls = text_of(message), message.get("tool_calls") or ()
        return [*([text] if text else ()), *(_parsed(call["function"]["arguments"]) for call in calls)]

    def with_values(self, message: Json, values: list[Any]) -> Json:
        rest = iter(values)
        masked = with_text(message, next(rest)) if text_of(message) else dict(message)
        if calls := message.get("tool_calls"):
            masked["tool_calls"] = [
                {**call, "function": {**call["function"], "arguments": _as_text(next(rest))}} for call in calls
            ]
        return masked

    def results_of(self, message: Json) -> list[Any]:
        return [_parsed(text_of(message))] if message.get("role") == "tool" else []

    def with_results(self, message: Json, results: list[Any]) -> Json:
        return with_text(message, _as_text(results[0]))

    def calls_in(self, message: Json) -> list[str]:
        return [call["id"] for call in message.get("tool_calls") or ()]

    def call_answered_by(self, message: Json) -> str | None:
        return message.get("tool_call_id")

    def error_result(self, reply: Json, call_id: str, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}


CHAT = _Messages()


def _parsed(text: str) -> Any:
    """An object in place of its JSON, whose escapes could hide a value from a mask."""
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return text


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""The runtime's input and output items as the text and data that the kernel screens, and back."""

import json
from typing import Any

from ..kit import WITHHELD, MessageFormat, ModelCall, PausableScope

Input = str | list[Any]

# System and developer messages are the application's own, and are not screened.
_TURNS = ("user", "assistant")
_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}


def items_of(given: Input) -> list[Any]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else [_plain(item) for item in given]


class _Items(MessageFormat[Any]):
    is_itemized = True
    has_ungated_results = True

    def prompts_in(self, message: Any) -> list[str]:
        return [_text_of(message)] if message.get("role") == "user" else []

    def is_reply(self, message: Any) -> bool:
        return bool(message.get("role") == "assistant" or message.get("type") == "function_call")

    def values_of(self, message: Any) -> list[Any]:
        if message.get("type") == "function_call":
            try:
                return [json.loads(message["arguments"])]
            except ValueError:
                return [message["arguments"]]
        return [text] if message.get("role") in _TURNS and (text := _text_of(message)) else []

    def with_values(self, message: Any, values: list[Any]) -> Any:
        (value,) = values
        if message.get("type") == "function_call":
            return {**message, "arguments": json.dumps(value)}
        if isinstance(message["content"], str) or value == WITHHELD:
            return {**message, "content": value}
        text = {"type": "input_text"} if message["role"] == "user" else {"type": "output_text", "annotations": []}
        others = [part for part in map(_plain, message["content"]) if part.get("type") not in _TEXT_FIELDS]
        return {**message, "content": [{**text, "text": value}, *others]}

    def results_of(self, message: Any) -> list[Any]:
        return [_text_of({"content": message.get("output")})] if self.call_answered_by(message) is not None else []

    def with_results(self, message: Any, results: list[Any]) -> Any:
        masked = self.with_values({"role": "user", "content": message["output"]}, results)
        return {**message, "output": masked["content"]}

    def calls_in(self, message: Any) -> list[str]:
        # The provider lets an `async` call stay open over later turns.
        is_call = message.get("type") == "function_call" and not message.get("async")
        return [message["call_id"]] if is_call else []

    def call_answered_by(self, message: Any) -> str | None:
        return message.get("call_id") if message.get("type") == "function_call_output" else None

    def error_result(self, reply: Any, call_id: str, text: str) -> Any:
        return {"type": "function_call_output", "call_id": call_id, "output": text}


CHAT = _Items()


def masked_input(given: Input, scope: ModelCall | PausableScope) -> Input:
    """The input with the run's masks. For a model call, each tool call in it also has a result."""
    items = items_of(given)
    masked = CHAT.outgoing(items, scope) if isinstance(scope, ModelCall) else CHAT.masked(items, scope)
    if masked == items:
        return given
    return str(masked[0]["content"]) if isinstance(given, str) else masked


def reply_text(output: list[Any]) -> str:
    return "\n".join(text for item in output if item.type == "message" and (text := _text_of(_plain(item))))


def with_reply_text(output: list[Any], text: str) -> list[Any]:
    """The last message takes the whole text, since the runtime reads its final output there."""
    messages = [item for item in output if item.type == "message" and item.content]
    if not messages:
        return output
    last = messages[-1]
    part = last.content[0]
    changes = {_TEXT_FIELDS[part.type]: text}
    # Both would spell out the text that was masked.
    extras: dict[str, Any] = {"annotations": [], "logprobs": None} if part.type == "output_text" else {}
    masked = last.model_copy(update={"content": [part.model_copy(update=changes | extras)]})
    return [masked if item is last else item for item in output if item is last or item.type != "message"]


def _plain(item: Any) -> Any:
    return item.model_dump(exclude_unset=True) if hasattr(item, "model_dump") else item


def _text_of(item: Any) -> str:
    content = item.get("content") or ""
    if isinstance(content, str):
        return content
    parts = map(_plain, content)
    return "\n".join(part[_TEXT_FIELDS[part["type"]]] for part in parts if part.get("type") in _TEXT_FIELDS)

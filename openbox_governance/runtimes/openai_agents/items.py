"""The runtime's input and output items as the text and data that the kernel screens, and back."""

import json
from typing import Any

from ...run.conversation import History, Masks

Input = str | list[Any]

# System and developer messages are the application's own, and a tool's result is screened when the tool returns.
_TURNS = ("user", "assistant")
_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}


def prompt_of(given: Input) -> str:
    turns = reversed(history_of(given).turns)
    return next((text for item in turns if item.get("role") == "user" and (text := _text_of(item))), "")


def history_of(given: Input) -> History:
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return History([_plain(item) for item in items], _values_of, lambda item: [item])


def masked_input(given: Input, masks: Masks) -> Input:
    if isinstance(given, str):
        return str(masks.apply(given))
    return list(masks.turns(history_of(given), _with_values)) if masks else given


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


def _values_of(item: Any) -> list[Any]:
    if item.get("type") == "function_call":
        try:
            return [json.loads(item["arguments"])]
        except ValueError:
            return [item["arguments"]]
    return [text] if item.get("role") in _TURNS and (text := _text_of(item)) else []


def _with_values(item: Any, values: list[Any]) -> Any:
    (value,) = values
    if item.get("type") == "function_call":
        return {**item, "arguments": json.dumps(value)}
    if isinstance(item["content"], str):
        return {**item, "content": value}
    text = {"type": "input_text"} if item["role"] == "user" else {"type": "output_text", "annotations": []}
    others = [part for part in map(_plain, item["content"]) if part.get("type") not in _TEXT_FIELDS]
    return {**item, "content": [{**text, "text": value}, *others]}

"""The Messages API as the text and data that the kernel screens, and back.

Tool results are blocks of a user's message here. The kernel gets each as a message of its own, with the role `tool`.
"""

import copy
from collections.abc import Iterator
from typing import Any

from ..kit import Json, ModelApi, Reply, TextField, objects_in, text_of, with_text

_RUN_HERE = ("custom", "bash_", "browser_", "computer_", "memory_", "text_editor_")


class Messages(ModelApi):
    unscreened = (
        ("mcp_servers", "the provider calls tools that are not gated or recorded"),
        ("thread", "the provider holds earlier turns, so they are not screened"),
    )

    def messages_in(self, body: Json) -> Any:
        given = body.get("messages")
        return [each for message in given for each in _split(message)] if isinstance(given, list) else None

    def with_messages(self, body: Json, messages: list[Json]) -> Json:
        joined: list[Json] = []
        follows_result = False
        for message in messages:
            is_result = message.get("role") == "tool"
            if follows_result and (is_result or message.get("role") == "user"):
                content = message["content"]
                joined[-1]["content"] += [{"type": "text", "text": content}] if isinstance(content, str) else content
            else:
                joined.append(message | {"role": "user", "content": [*message["content"]]} if is_result else message)
            follows_result = is_result
        return body | {"messages": joined}

    def model_in(self, body: Json) -> str | None:
        # With fallbacks, the provider chooses among several.
        return None if body.get("fallbacks") else super().model_in(body)

    def values_of(self, message: Json) -> list[Any]:
        # System messages are the application's own, and are not screened.
        text = text_of(_said(message)) if message.get("role") in ("user", "assistant") else ""
        return [*([text] if text else []), *(call.get("input") for call in _blocks(message, "tool_use"))]

    def with_values(self, message: Json, values: list[Any]) -> Json:
        if not self.is_reply(message) or isinstance(message["content"], str):
            return with_text(message, values[0])
        masked = copy.deepcopy(message)
        calls, texts = _blocks(masked, "tool_use"), _blocks(masked, "text")
        for call, value in zip(calls, values[len(values) - len(calls) :], strict=True):
            call["input"] = value
        if len(values) > len(calls):
            said = with_text({"content": texts}, values[0])["content"]
            for block, other in zip(texts, objects_in(said) or [{"text": said}] * len(texts), strict=True):
                block["text"] = other["text"]
        return masked

    def results_of(self, message: Json) -> list[Any]:
        return [text_of(block) for block in _blocks(message, "tool_result")]

    def with_results(self, message: Json, results: list[Any]) -> Json:
        return message | {"content": [with_text(message["content"][0], results[0])]}

    def calls_in(self, message: Json) -> list[str]:
        return [call["id"] for call in _blocks(message, "tool_use") if "id" in call]

    def call_answered_by(self, message: Json) -> str | None:
        return next((block.get("tool_use_id") for block in _blocks(message, "tool_result")), None)

    def error_result(self, reply: Json, call_id: str, text: str) -> Json:
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": True}
        return {"role": "tool", "content": [result]}

    def tool_name(self, tool: Json) -> str | None:
        return None if self.is_hosted(tool) else tool.get("name")

    def is_hosted(self, tool: Json) -> bool:
        return not str(tool.get("type") or "custom").startswith(_RUN_HERE)

    def is_ending(self, event: Json) -> bool:
        return event.get("type") == "message_stop" or bool((event.get("delta") or {}).get("stop_reason"))

    def text_fields(self, event: Json) -> Iterator[TextField]:
        for part in objects_in([event.get("content_block"), event.get("delta")]):
            yield TextField(event.get("index"), part, "text", is_delta=True)
        for index, block in enumerate(objects_in((event.get("message") or event).get("content"))):
            yield TextField(index, block, "text", is_delta=True)

    def usage_in(self, events: list[Json]) -> Reply:
        usage: Json = {}
        for event in events:
            counts = (event.get("message") or event).get("usage") or {}
            usage |= {name: count for name, count in counts.items() if count is not None}
        inputs = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        return Reply(
            input_tokens=sum(usage.get(name, 0) for name in inputs) or None,
            output_tokens=usage.get("output_tokens"),
            cached_input_tokens=usage.get("cache_read_input_tokens"),
        )


def _blocks(message: Json, kind: str) -> list[Json]:
    return [block for block in objects_in(message.get("content")) if block.get("type") == kind]


def _said(message: Json) -> Json:
    """A reply's other blocks hold what a hosted tool found, which the provider wants back as it was."""
    is_mixed = message.get("role") == "assistant" and not isinstance(message.get("content"), str)
    return {"content": _blocks(message, "text")} if is_mixed else message


def _split(message: Any) -> list[Any]:
    if not isinstance(message, dict) or not (results := _blocks(message, "tool_result")):
        return [message]
    rest = [block for block in message["content"] if block not in results]
    alone = [message | {"role": "tool", "content": [block]} for block in results]
    return [*alone, message | {"content": rest}] if rest else alone

"""OpenAI4S's messages as the text and data that the kernel screens, and back."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from openai4s.agent import ModelReply
from openai4s.agent.actions import FINALIZE_RESPONSE_NAME

from ..kit import WITHHELD, MessageFormat, Reply

Message = Mapping[str, Any]


class _Messages(MessageFormat[Message]):
    def prompts_in(self, message: Message) -> list[str]:
        return [_text_of(message)] if message.get("role") == "user" else []

    def is_reply(self, message: Message) -> bool:
        return message.get("role") == "assistant"

    def values_of(self, message: Message) -> list[Any]:
        # The system message is the application's own, and is not screened.
        if message.get("role") not in ("user", "assistant"):
            return []
        text = _text_of(message)
        return [*([text] if text else ()), *(call.get("arguments") for call in message.get("tool_calls") or ())]

    def with_values(self, message: Message, values: list[Any]) -> Message:
        # A provider is sent `wire_state` in the message's place, and that holds the original.
        masked = {key: value for key, value in message.items() if key != "wire_state"}
        rest = iter(values)
        if _text_of(message):
            masked["content"] = _content_with(message["content"], next(rest))
        if calls := message.get("tool_calls"):
            masked["tool_calls"] = [{**call, **_arguments(next(rest))} for call in calls]
        return masked

    def results_of(self, message: Message) -> list[Any]:
        return [_text_of(message)] if message.get("role") == "tool" else []

    def with_results(self, message: Message, results: list[Any]) -> Message:
        return {**message, "content": _content_with(message["content"], results[0])}

    def calls_in(self, message: Message) -> list[str]:
        return [call["id"] for call in message.get("tool_calls") or ()]

    def call_answered_by(self, message: Message) -> str | None:
        return message.get("tool_call_id")

    def error_result(self, reply: Message, call_id: str, text: str) -> Message:
        made = next(each for each in reply["tool_calls"] if each["id"] == call_id)
        names = {"tool_call_id": call_id, "wire_id": made.get("wire_id"), "name": made.get("name")}
        return {"role": "tool", **names, "content": text, "is_error": True}


CHAT = _Messages()


def reply_in(reply: Any) -> Reply:
    """The arguments of `finalize_response` are the answer that the caller gets, so they count as the reply."""
    usage = reply.usage
    return Reply(
        reply.content,
        [call.arguments for call in reply.tool_calls if call.name == FINALIZE_RESPONSE_NAME],
        reply.extra.get("model"),
        usage.get("input_tokens", usage.get("prompt_tokens")),
        usage.get("output_tokens", usage.get("completion_tokens")),
        usage.get("total_tokens"),
        cached_input_tokens=usage.get("cache_read"),
    )


def as_screened(reply: Any, screened: Reply) -> Any:
    """A new reply, without the provider's own copies of the original."""
    data = iter(screened.data)
    calls = tuple(
        replace(call, **_arguments(next(data))) if call.name == FINALIZE_RESPONSE_NAME else call
        for call in reply.tool_calls
    )
    message = {"role": "assistant", "content": screened.text} | ({"tool_calls": [*map(asdict, calls)]} if calls else {})
    return ModelReply(
        screened.text, usage=reply.usage, finish_reason=reply.finish_reason, tool_calls=calls, assistant_message=message
    )


def _text_of(message: Message) -> str:
    content = message.get("content") or []
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _content_with(content: Any, text: str) -> Any:
    if isinstance(content, str) or text == WITHHELD:
        return text
    return [{"type": "text", "text": text}, *(part for part in content if "text" not in part)]


def _arguments(arguments: Any) -> dict[str, Any]:
    return {"arguments": arguments, "raw_arguments": json.dumps(arguments)}

"""The Responses API as the text and data that the kernel screens, and back."""

import json
from collections.abc import Iterator
from typing import Any

from ..kit import Json, ModelApi, Reply, TextField, objects_in, parsed_arguments, text_of, with_text

# For each kind of call that the application answers with text, the field that holds its arguments.
_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
_RESULTS = {"function_call": "function_call_output", "custom_tool_call": "custom_tool_call_output"}
_NAMED = ("function", "custom")
_RUN_HERE = (*_NAMED, "namespace", "apply_patch", "computer", "computer_use_preview", "local_shell")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_HELD_BY_PROVIDER = "the provider holds earlier turns, so they are not screened"


class Responses(ModelApi):
    is_itemized = True
    unscreened = (
        ("previous_response_id", _HELD_BY_PROVIDER),
        ("conversation", _HELD_BY_PROVIDER),
        ("prompt", "the provider adds a stored prompt, whose text, variables and tools are not screened"),
    )

    def messages_in(self, body: Json) -> Any:
        given = body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def with_messages(self, body: Json, messages: list[Json]) -> Json:
        return body | {"input": messages[0]["content"] if isinstance(body["input"], str) else messages}

    def is_reply(self, message: Json) -> bool:
        return super().is_reply(message) or message.get("type") in _CALLS

    def values_of(self, message: Json) -> list[Any]:
        if message.get("type") in _CALLS:
            return [parsed_arguments(message.get(_CALLS[message["type"]]))]
        # System and developer messages are the application's own, and are not screened.
        return [text] if message.get("role") in ("user", "assistant") and (text := text_of(message)) else []

    def with_values(self, message: Json, values: list[Any]) -> Json:
        (value,) = values
        if message.get("type") in _CALLS:
            return message | {_CALLS[message["type"]]: value if isinstance(value, str) else json.dumps(value)}
        return with_text(message, value)

    def results_of(self, message: Json) -> list[Any]:
        return [text_of(message, "output")] if str(message.get("type")).endswith("call_output") else []

    def with_results(self, message: Json, results: list[Any]) -> Json:
        return with_text(message, results[0], "output")

    def calls_in(self, message: Json) -> list[str]:
        # The provider lets an `async` call stay open over later turns.
        is_call = message.get("type") in _CALLS and "call_id" in message and not message.get("async")
        return [message["call_id"]] if is_call else []

    def call_answered_by(self, message: Json) -> str | None:
        return message.get("call_id") if self.results_of(message) else None

    def error_result(self, reply: Json, call_id: str, text: str) -> Json:
        return {"type": _RESULTS[reply["type"]], "call_id": call_id, "output": text}

    def tool_name(self, tool: Json) -> str | None:
        return tool.get("name") if tool.get("type") in _NAMED else None

    def is_hosted(self, tool: Json) -> bool:
        if tool.get("type") == "shell":
            return bool((tool.get("environment") or {}).get("type", "local") != "local")
        return tool.get("type") not in _RUN_HERE

    def is_ending(self, event: Json) -> bool:
        return event.get("type") in _ENDINGS

    def is_error(self, event: Json) -> bool:
        return super().is_error(event) or event.get("type") == "response.failed"

    def text_fields(self, event: Json) -> Iterator[TextField]:
        kind, index = str(event.get("type")), event.get("output_index")
        key = (index, event.get("content_index"))
        if kind.startswith(("response.output_text.", "response.refusal.")):
            yield TextField(key, event, "delta", is_delta=True)
            yield from _whole(key, event)
        elif (part := event.get("part")) and part.get("type") in ("output_text", "refusal"):
            yield from _whole(key, part)
        output = objects_in((event.get("response") or event).get("output"))
        for place, item in [(index, event["item"])] if event.get("item") else enumerate(output):
            for number, part in enumerate(objects_in(item.get("content")) if item.get("type") == "message" else ()):
                yield from _whole((place, number), part)

    def usage_in(self, events: list[Json]) -> Reply:
        counts = ((event.get("response") or event).get("usage") for event in reversed(events))
        usage: Json = next(filter(None, counts), {})
        return Reply(
            input_tokens=usage.get("input_tokens"),
            output_tokens=usage.get("output_tokens"),
            total_tokens=usage.get("total_tokens"),
            cached_input_tokens=(usage.get("input_tokens_details") or {}).get("cached_tokens"),
        )


def _whole(key: tuple[Any, Any], holder: Json) -> list[TextField]:
    return [TextField(key, holder, name) for name in ("text", "refusal")]

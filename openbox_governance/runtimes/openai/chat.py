"""The Chat Completions API as the text and data that the kernel screens, and back."""

import copy
import json
from collections.abc import Iterator
from typing import Any

from ..kit import Json, ModelApi, Reply, TextField, objects_in, parsed_arguments, text_of, with_text

# System and developer messages are the application's own, and are not screened.
_TURNS = ("user", "assistant")


class ChatCompletions(ModelApi):
    unscreened = (
        ("audio", "the spoken reply and its transcript are not screened"),
        ("prediction", "the model gets text that is not screened"),
        ("web_search_options", "the provider searches the web, which is not gated or recorded"),
    )

    def values_of(self, message: Json) -> list[Any]:
        text = text_of(message) if message.get("role") in _TURNS else ""
        return [*([text] if text else []), *(parsed_arguments(call[name]) for call, name in _arguments(message))]

    def with_values(self, message: Json, values: list[Any]) -> Json:
        places = len(list(_arguments(message)))
        masked = copy.deepcopy(with_text(message, values[0]) if len(values) > places else message)
        for (call, name), value in zip(_arguments(masked), values[len(values) - places :], strict=True):
            if value != parsed_arguments(call[name]):
                call[name] = value if isinstance(value, str) else json.dumps(value)
        return masked

    def results_of(self, message: Json) -> list[Any]:
        return [text_of(message)] if message.get("role") in ("tool", "function") else []

    def with_results(self, message: Json, results: list[Any]) -> Json:
        return with_text(message, results[0])

    def calls_in(self, message: Json) -> list[str]:
        return [call["id"] for call in objects_in(message.get("tool_calls")) if "id" in call]

    def call_answered_by(self, message: Json) -> str | None:
        return message.get("tool_call_id")

    def error_result(self, reply: Json, call_id: str, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def tool_name(self, tool: Json) -> str | None:
        return (tool.get("function") or tool.get("custom") or {}).get("name")

    def is_hosted(self, tool: Json) -> bool:
        return tool.get("type", "function") not in ("function", "custom")

    def asking_for_usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if not body.get("stream") or options.get("include_usage"):
            return body
        return body | {"stream_options": options | {"include_usage": True}}

    def is_only_usage(self, event: Json) -> bool:
        return bool(event.get("usage") and not event.get("choices"))

    def is_ending(self, event: Json) -> bool:
        return any(choice.get("finish_reason") for choice in objects_in(event.get("choices")))

    def text_fields(self, event: Json) -> Iterator[TextField]:
        for place, choice in enumerate(objects_in(event.get("choices"))):
            for said in objects_in([choice.get("delta"), choice.get("message")]):
                for name in ("content", "refusal"):
                    key, is_delta = (choice.get("index", place), name), said is choice.get("delta")
                    yield TextField(key, said, name, is_delta)
                    # Some compatible servers answer with a list of parts.
                    for number, part in enumerate(objects_in(said.get(name))):
                        yield TextField((key, number), part, "text", is_delta)

    def usage_in(self, events: list[Json]) -> Reply:
        usage: Json = next((event["usage"] for event in reversed(events) if event.get("usage")), {})
        return Reply(
            input_tokens=usage.get("prompt_tokens"),
            output_tokens=usage.get("completion_tokens"),
            total_tokens=usage.get("total_tokens"),
            cached_input_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        )


def _arguments(message: Json) -> Iterator[tuple[Json, str]]:
    calls = [call.get("function") or call.get("custom") for call in objects_in(message.get("tool_calls"))]
    for call in objects_in([*calls, message.get("function_call")]):
        yield from ((call, name) for name in ("arguments", "input") if name in call)

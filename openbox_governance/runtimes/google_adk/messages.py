"""ADK's contents as the text and data that the kernel screens, and back."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from google.genai.types import Content, Part

from ..kit import WITHHELD, MessageFormat
from . import _compat

# How ADK tells an agent what another agent's tool returned.
_RELAYED_RESULT = re.compile(r"\[[^\]\n]*\] `[^\n]*` tool returned result:\n")


def text_in(content: Content | None) -> str:
    return "\n".join(part.text for part in (content and content.parts) or () if part.text)


def value_of(part: Part) -> Any:
    if part.function_call:
        return part.function_call.args
    return part.function_response.response if part.function_response else part.text


def with_value(part: Part, value: Any) -> Part:
    if value == value_of(part):
        return part
    if call := part.function_call:
        return part.model_copy(update={"function_call": call.model_copy(update={"args": value})})
    if result := part.function_response:
        return part.model_copy(update={"function_response": result.model_copy(update={"response": value})})
    # A signature stands for the text as it was, and may repeat it.
    return Part(text=value, thought=part.thought)


def replaced(content: Content, is_chosen: Callable[[Part], object], values: Iterable[Any]) -> Content:
    """A copy in which the chosen parts hold these values."""
    rest = iter(values)
    parts = [with_value(part, next(rest)) if is_chosen(part) else part for part in content.parts or ()]
    return Content(role=content.role, parts=parts)


def with_text(content: Content, is_chosen: Callable[[Part], object], text: str) -> Content:
    """A copy in which the first of the chosen parts holds the whole text, and the others are gone."""
    first = next(filter(is_chosen, content.parts or ()), None)
    kept = (part for part in content.parts or () if part is first or not is_chosen(part))
    return Content(role=content.role, parts=[with_value(part, text) if part is first else part for part in kept])


class _Contents(MessageFormat[Content]):
    # ADK builds the contents anew for each request, and leaves out the calls that have no result.
    is_cached = False
    has_ungated_results = True

    def prompts_in(self, message: Content) -> list[str]:
        text = text_in(message)
        return [text] if text and message.role == "user" and not _compat.is_relayed(text) else []

    def is_reply(self, message: Content) -> bool:
        return message.role == "model"

    def values_of(self, message: Content) -> list[Any]:
        return self.prompts_in(message) or [value_of(part) for part in message.parts or () if _is_written(part)]

    def with_values(self, message: Content, values: list[Any]) -> Content:
        if not self.prompts_in(message):
            return replaced(message, _is_written, values)
        if values == [WITHHELD]:
            return Content(role=message.role, parts=[Part(text=WITHHELD)])
        return with_text(message, lambda part: part.text, values[0])

    def results_of(self, message: Content) -> list[Any]:
        return [value_of(part) for part in message.parts or () if _is_result(part)]

    def with_results(self, message: Content, results: list[Any]) -> Content:
        return replaced(message, _is_result, results)


CHAT = _Contents()


def _is_result(part: Part) -> bool:
    return bool(value_of(part) and (part.function_response or _RELAYED_RESULT.match(part.text or "")))


def _is_written(part: Part) -> bool:
    return bool(value_of(part)) and not part.function_response

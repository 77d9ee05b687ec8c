"""OpenProgram's messages as the values that are screened, and back."""

from typing import Any

from openprogram.providers.types import TextContent, ToolResultMessage

from ..kit import WITHHELD, MessageFormat


def parts_of(message: Any, kind: str) -> list[Any]:
    # An application's own messages need have no content.
    return [part for part in getattr(message, "content", None) or () if getattr(part, "type", None) == kind]


def text_of(message: Any) -> str:
    content = getattr(message, "content", None)
    return content if isinstance(content, str) else "\n".join(part.text for part in parts_of(message, "text"))


def chat_of(context: Any) -> list[Any]:
    """The system prompt, then the messages. OpenProgram adds to the first what it remembers of earlier prompts."""
    return [context.system_prompt, *context.messages]


class _Messages(MessageFormat[Any]):
    # An application's own messages can be of any class, and need not be comparable.
    is_cached = False

    def prompts_in(self, message: Any) -> list[str]:
        return [text_of(message)] if _role(message) == "user" else []

    def is_reply(self, message: Any) -> bool:
        return _role(message) == "assistant"

    def values_of(self, message: Any) -> list[Any]:
        text = message if isinstance(message, str) else text_of(message)
        return [*([text] if text else ()), *(part.arguments for part in parts_of(message, "toolCall"))]

    def with_values(self, message: Any, values: list[Any]) -> Any:
        if isinstance(message, str):
            return values[0]
        if values == [WITHHELD]:
            return message.model_copy(update={"content": [TextContent(text=WITHHELD)]})
        rest = iter(values)
        message = with_text(message, next(rest)) if text_of(message) else message
        if not parts_of(message, "toolCall"):
            return message
        content = [
            part.model_copy(update={"arguments": next(rest)}) if part.type == "toolCall" else part
            for part in message.content
        ]
        return message.model_copy(update={"content": content})

    def results_of(self, message: Any) -> list[Any]:
        return [text_of(message)] if _role(message) == "toolResult" else []

    def with_results(self, message: Any, results: list[Any]) -> Any:
        # The details may repeat what was masked.
        return with_text(message, results[0]).model_copy(update={"details": None})

    def calls_in(self, message: Any) -> list[str]:
        # OpenProgram leaves a reply that broke off out of a request, so its calls must get no result.
        is_sent = getattr(message, "stop_reason", None) not in ("error", "aborted")
        return [part.id for part in parts_of(message, "toolCall") if is_sent]

    def call_answered_by(self, message: Any) -> str | None:
        return getattr(message, "tool_call_id", None)

    def error_result(self, reply: Any, call_id: str, text: str) -> Any:
        tool = next(part.name for part in parts_of(reply, "toolCall") if part.id == call_id)
        content = [TextContent(text=text)]
        return ToolResultMessage(tool_call_id=call_id, tool_name=tool, content=content, is_error=True, timestamp=0)


CHAT = _Messages()


def _role(message: Any) -> object:
    return getattr(message, "role", None)


def with_text(message: Any, text: str) -> Any:
    """The message with `text` in place of its first text part, and no other."""
    if text == text_of(message):
        return message
    if isinstance(message.content, str):
        return message.model_copy(update={"content": text})
    first = next((index for index, part in enumerate(message.content) if part.type == "text"), 0)
    content = [part for part in message.content if part.type != "text"]
    content.insert(first, TextContent(text=text))
    return message.model_copy(update={"content": content})

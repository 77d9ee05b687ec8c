"""OpenProgram's messages as the values that are screened, and back."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from openprogram.providers.types import TextContent


def parts_of(message: Any, kind: str) -> list[Any]:
    # An application's own messages need have no content.
    return [part for part in getattr(message, "content", None) or () if getattr(part, "type", None) == kind]


def text_of(message: Any) -> str:
    content = getattr(message, "content", None)
    return content if isinstance(content, str) else "\n".join(part.text for part in parts_of(message, "text"))


def prompt_of(messages: Sequence[Any]) -> str:
    return next((text_of(each) for each in reversed(messages) if getattr(each, "role", None) == "user"), "")


def history_of(context: Any) -> Iterator[Any]:
    """The system prompt counts, because OpenProgram adds to it what it remembers of earlier prompts."""
    values = [context.system_prompt]
    for message in context.messages:
        values += [text_of(message), *(part.arguments for part in parts_of(message, "toolCall"))]
    return filter(None, values)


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


def masked_message(message: Any, mask: Callable[[Any], Any]) -> Any:
    message = with_text(message, mask(text_of(message)))
    if not parts_of(message, "toolCall"):
        return message
    content = [
        part.model_copy(update={"arguments": mask(part.arguments)}) if part.type == "toolCall" else part
        for part in message.content
    ]
    return message.model_copy(update={"content": content})

"""What a tool gave back, as the value that the kernel screens, and back."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.types import Command


def messages_in(outcome: Any) -> list[ToolMessage]:
    found: list[ToolMessage] = []

    def keep(message: ToolMessage) -> ToolMessage:
        found.append(message)
        return message

    _mapped(outcome, keep)
    return found


def value_of(outcome: Any) -> Any:
    values = [_value(message) for message in messages_in(outcome)]
    return values[0] if len(values) == 1 else values


def with_value(outcome: Any, value: Any) -> Any:
    values = iter([value] if len(messages_in(outcome)) == 1 else value)

    def rewrite(message: ToolMessage) -> ToolMessage:
        content = next(values)
        if not isinstance(content, str) and not (isinstance(content, list) and isinstance(message.content, list)):
            content = json.dumps(content, ensure_ascii=False)
        return message.model_copy(update={"content": content})

    return _mapped(outcome, rewrite)


def _value(message: ToolMessage) -> Any:
    """LangChain has already turned a dict or a list into JSON, and a rule may read its fields."""
    content = message.content
    if isinstance(content, str) and content.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            # Otherwise parsing could hide something that the model would read, such as a repeated key.
            if json.dumps(value := json.loads(content), ensure_ascii=False) == content:
                return value
    return content


def _mapped(outcome: Any, change: Callable[[ToolMessage], ToolMessage]) -> Any:
    if isinstance(outcome, dict) and outcome.get("role", outcome.get("type")) == "tool":
        outcome = convert_to_messages([outcome])[0]
    if isinstance(outcome, ToolMessage):
        return change(outcome)
    if isinstance(outcome, list):
        return [_mapped(each, change) for each in outcome]
    if isinstance(outcome, Command) and isinstance(outcome.update, dict) and "messages" in outcome.update:
        return replace(outcome, update=outcome.update | {"messages": _mapped(outcome.update["messages"], change)})
    return outcome

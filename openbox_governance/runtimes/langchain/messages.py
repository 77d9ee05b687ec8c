"""LangChain's messages as the text and data that the kernel screens, and back."""

from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, ToolMessage

from ..kit import MessageFormat

M = TypeVar("M", bound=BaseMessage)


class _Messages(MessageFormat[Any]):
    def prompt_in(self, message: BaseMessage) -> str:
        return str(message.text) if isinstance(message, HumanMessage) else ""

    def values_of(self, message: BaseMessage) -> list[Any]:
        if not _is_screened(message):
            return []
        return [*([str(message.text)] if message.text else ()), *(call["args"] for call in _calls_of(message))]

    def with_values(self, message: BaseMessage, values: list[Any]) -> BaseMessage:
        text, arguments = (values[0], values[1:]) if message.text else ("", values)
        return with_arguments(with_text(message, text), arguments)

    def mutable_in(self, message: BaseMessage) -> list[Any]:
        return [vars(message)] if _is_screened(message) else []


CHAT = _Messages()


def unanswered_calls(messages: Sequence[BaseMessage]) -> list[str]:
    answered = {turn.tool_call_id for turn in messages if isinstance(turn, ToolMessage)}
    return [call["id"] for turn in messages for call in _calls_of(turn) if call["id"] and call["id"] not in answered]


def with_text(message: M, text: str) -> M:
    """Text that has changed takes the place of all the text blocks."""
    if text == message.text:
        return message
    if isinstance(message.content, str):
        return message.model_copy(update={"content": text})
    texts = [{"type": "text", "text": text}]
    blocks: list[Any] = []
    for block in message.content:
        if isinstance(block, str) or block.get("type") == "text":
            blocks, texts = blocks + texts, []
        else:
            blocks.append(block)
    return message.model_copy(update={"content": blocks})


def with_arguments(message: M, arguments: Sequence[Any]) -> M:
    calls = _calls_of(message)
    changed = {call["id"] for call, args in zip(calls, arguments, strict=True) if args != call["args"]}
    if not changed:
        return message
    # Providers keep their own copies of a call, and rebuild them from `tool_calls` when they are gone.
    extras = {key: value for key, value in message.additional_kwargs.items() if key not in _RAW_CALLS}
    content = message.content
    if not isinstance(content, str):
        content = [b for b in content if isinstance(b, str) or b.get("call_id", b.get("id", "")) not in changed]
    calls = [call | {"args": args} for call, args in zip(calls, arguments, strict=True)]
    return message.model_copy(update={"tool_calls": calls, "additional_kwargs": extras, "content": content})


_RAW_CALLS = ("tool_calls", "function_call")


def _is_screened(message: BaseMessage) -> bool:
    """The system message is the application's own, and a tool's result is screened when the tool returns."""
    return isinstance(message, HumanMessage | AIMessage | ChatMessage)


def _calls_of(message: BaseMessage) -> list[Any]:
    return message.tool_calls if isinstance(message, AIMessage) else []

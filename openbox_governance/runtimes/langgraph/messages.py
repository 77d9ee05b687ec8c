"""LangChain's messages as the text and data that the kernel screens, and back."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from ..kit import WITHHELD, MessageFormat

M = TypeVar("M", bound=BaseMessage)


class _Messages(MessageFormat[Any]):
    has_ungated_results = True

    def __init__(self, *screened: type[BaseMessage]) -> None:
        """`screened` has the kinds of message that hold a user's or a model's text. `results_of` reads a tool's."""
        self._screened = screened

    def prompts_in(self, message: BaseMessage) -> list[str]:
        is_users = isinstance(message, HumanMessage) or getattr(message, "role", None) in ("user", "human")
        return [str(message.text)] if is_users else []

    def is_reply(self, message: BaseMessage) -> bool:
        return isinstance(message, AIMessage)

    def values_of(self, message: BaseMessage) -> list[Any]:
        if not isinstance(message, self._screened):
            return []
        return [*([str(message.text)] if message.text else ()), *(call["args"] for call in _calls_of(message))]

    def with_values(self, message: BaseMessage, values: list[Any]) -> BaseMessage:
        text, arguments = (values[0], values[1:]) if message.text else ("", values)
        if text == WITHHELD:
            return message.model_copy(update={"content": text})
        return with_arguments(with_text(message, text), arguments)

    def mutable_in(self, message: BaseMessage) -> list[Any]:
        return [vars(message)] if isinstance(message, self._screened) else []

    def results_of(self, message: BaseMessage) -> list[Any]:
        if not isinstance(message, ToolMessage):
            return []
        return [result_of(message) if isinstance(message.content, str) else str(message.text)]

    def with_results(self, message: ToolMessage, results: list[Any]) -> ToolMessage:
        return (with_result if isinstance(message.content, str) else with_text)(message, results[0])

    def calls_in(self, message: BaseMessage) -> list[str]:
        return [call["id"] for call in _calls_of(message) if call["id"]]

    def call_answered_by(self, message: BaseMessage) -> str | None:
        return message.tool_call_id if isinstance(message, ToolMessage) else None

    def error_result(self, reply: BaseMessage, call_id: str, text: str) -> ToolMessage:
        tool = next(call["name"] for call in _calls_of(reply) if call["id"] == call_id)
        return ToolMessage(text, name=tool, tool_call_id=call_id, status="error")


# An agent's system message is the application's own. A node often builds one from the graph's state.
CHAT = _Messages(HumanMessage, AIMessage, ChatMessage)
NODE_CHAT = _Messages(HumanMessage, AIMessage, ChatMessage, SystemMessage)


def unanswered_calls(messages: Sequence[BaseMessage]) -> list[str]:
    answered = {turn.tool_call_id for turn in messages if isinstance(turn, ToolMessage)}
    return [call["id"] for turn in messages for call in _calls_of(turn) if call["id"] and call["id"] not in answered]


def result_of(message: ToolMessage) -> Any:
    """LangChain has already turned a dict or a list into JSON, and a rule may read its fields."""
    content = message.content
    if isinstance(content, str) and content.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            # Otherwise parsing could hide something that the model would read, such as a repeated key.
            if json.dumps(value := json.loads(content), ensure_ascii=False) == content:
                return value
    return content


def with_result(message: ToolMessage, content: Any) -> ToolMessage:
    if not isinstance(content, str) and not (isinstance(content, list) and isinstance(message.content, list)):
        content = json.dumps(content, ensure_ascii=False)
    return message.model_copy(update={"content": content})


def abandoned_replies(messages: Sequence[BaseMessage]) -> list[str]:
    """The ids of the replies that a paused run may still hold, though a new prompt has come after them.

    Each has a call with no result, or is the last with calls, since the application may have answered those itself.
    """
    abandoned: list[str | None] = []
    last_with_calls = passed = None
    waiting: dict[str, str | None] = {}
    for message in messages:
        waiting.pop(CHAT.call_answered_by(message) or "", None)
        waiting |= dict.fromkeys(CHAT.calls_in(message), message.id)
        if CHAT.calls_in(message):
            last_with_calls = message.id
        elif isinstance(message, HumanMessage):
            abandoned += waiting.values()
            waiting.clear()
            passed = last_with_calls
    return list(filter(None, dict.fromkeys([*abandoned, passed])))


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


def _calls_of(message: BaseMessage) -> list[Any]:
    return message.tool_calls if isinstance(message, AIMessage) else []

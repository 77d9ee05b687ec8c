"""One tool call: its arguments on the way to the gate, and its result on the way back."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import Command

from ...governance import Governance
from .. import kit
from ..kit import Abandoned, Binding, Blocked, Paused, Refusal, ToolFailed
from . import _compat
from .invocation import Invocation
from .messages import result_of, with_result

# The key under which the current call pauses, if that is not its id. It is empty for a call that cannot pause.
call_key: ContextVar[str | None] = ContextVar("openbox_call_key", default=None)
_running: ContextVar[tuple[Governance, object] | None] = ContextVar("openbox_running_tool", default=None)


def is_gated(tool: object, governance: Governance | None = None) -> bool:
    """Whether this very tool has just passed a gate, of this `Governance` if one is given."""
    running = _running.get()
    return running is not None and running[1] is tool and governance in (None, running[0])


class ToolStep:
    """Under `translating`, `call` and `running`, run the tool and `record` it. After them, return `outcome()`."""

    def __init__(self, invocation: Invocation, request: ToolCallRequest, node: ToolNode | None) -> None:
        """`node` injects the graph's state into the arguments. It is None for a tool that is called directly."""
        self._invocation, self._request, governance = invocation, request, invocation.governance
        with kit.rebound(governance, invocation.scope):
            self._arguments = _Arguments(request, node, governance)
        self._name, self._id = request.tool_call["name"], request.tool_call["id"] or ""
        self._key = self._id if (own_key := call_key.get()) is None else own_key
        self._gives_text = node is None and not self._id
        self._told: ToolMessage | None = None
        self._hands_over = False
        arguments, key = self._arguments, self._key or None
        self.call = governance.activity(
            self._name, arguments.given, key=key, validate=arguments.validate, schema=arguments.schema
        )

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        self._invocation.resume_call(self._key)
        try:
            with kit.rebound(self._invocation.governance, self._invocation.scope):
                yield
        except Paused as paused:
            self._invocation.interrupt(self._key, self._name, paused, self._request.state)
        except _Interrupted as interrupted:
            raise interrupted.signal from None
        except Refusal as refusal:
            self._told = ToolMessage(kit.tell_model(refusal), name=self._name, tool_call_id=self._id, status="error")

    @contextlib.contextmanager
    def running(self) -> Iterator[ToolCallRequest]:
        try:
            request = self._arguments.request_with(self.call.args)
        except Exception:  # the fault may quote the arguments
            raise Blocked(self._name, "its schema rejects or changes the masked arguments; loosen it") from None
        try:
            with Binding(_running, (self._invocation.governance, request.tool)):
                yield request
        except ParentCommand as handover:
            self._hands_over = True
            self.record(handover.args[0])
        except GraphBubbleUp as signal:
            raise _Interrupted(signal) from None

    def record(self, outcome: Any) -> None:
        self._outcome = outcome
        self.call.result = self._value = _value_of(outcome)
        if any(message.status == "error" for message in _messages_in(outcome)):
            self.call.failure = ToolFailed("the tool returned an error")

    def outcome(self) -> Any:
        if self._told is not None:
            return self._told.content if self._gives_text else self._told
        outcome = self._outcome if self.call.result is self._value else _with_value(self._outcome, self.call.result)
        if self._hands_over:
            raise ParentCommand(outcome)
        return outcome


class _Interrupted(Abandoned):
    """Wraps an interrupt that the tool raised, so that its row closes as cancelled and not as failed."""

    def __init__(self, signal: GraphBubbleUp) -> None:
        super().__init__("the graph was interrupted")
        self.signal = signal


class _Arguments:
    """The arguments that a tool will really get.

    A tool coerces its input, fills in defaults and runs validators after the last middleware. So that is done once,
    before the gate, and the tool is then held to the outcome.
    """

    def __init__(self, request: ToolCallRequest, node: ToolNode | None, governance: Governance) -> None:
        self._request, self._node = request, node
        # The graph's state, store and runtime: the model cannot set them, and the policy does not see them.
        self._injected: dict[str, Any] = {}
        self._fault: Exception | None = None
        self.given: Mapping[str, Any] = copy.deepcopy(request.tool_call["args"])
        self._awaits_values = kit.awaits_values(governance, self.given)
        try:
            self.given = self._parsed(self.given)
        except Exception as fault:
            self._fault = fault
            if self._awaits_values:
                with contextlib.suppress(Exception):  # a tool need not have a JSON Schema
                    self.given = kit.with_defaults(self.given, _compat.own_schema(request.tool))

    def schema(self) -> Mapping[str, Any] | None:
        tool = self._request.tool
        return None if tool is None else convert_to_openai_tool(tool)["function"].get("parameters")

    def validate(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """Edited or masked arguments in the tool's own types. Raises unless the tool takes them as they are."""
        parsed = self._parsed(args)
        if changed := kit.changed_arguments(args, parsed):
            raise ValueError(f"its schema would add, drop or change {', '.join(changed)}")
        return parsed

    def request_with(self, args: Mapping[str, Any]) -> ToolCallRequest:
        request, fault = self._request, self._fault
        if args is not self.given:
            request = request.override(tool_call={**request.tool_call, "args": dict(args)})
            args, fault = self._restored(args) if self._awaits_values else (self.validate(args), None)
        if (tool := request.tool) is None:
            return request

        def parse(*_: object) -> dict[str, Any]:
            if fault is not None:
                raise fault
            return {**args, **self._injected}

        return request.override(tool=_compat.with_parser(tool, parse))

    def _restored(self, args: Mapping[str, Any]) -> tuple[Mapping[str, Any], Exception | None]:
        """A fault is the tool's to raise, as for any arguments that it rejects."""
        try:
            kit.require_as_judged(args, parsed := self._parsed(args))
        except Exception as fault:
            return args, fault
        return parsed, None

    def _parsed(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        if (tool := self._request.tool) is None:
            return args
        parsed, self._injected = _compat.parse_arguments(self._node, self._request, tool, args)
        return parsed


def _messages_in(outcome: Any) -> list[ToolMessage]:
    found: list[ToolMessage] = []

    def keep(message: ToolMessage) -> ToolMessage:
        found.append(message)
        return message

    _mapped(outcome, keep)
    return found


def _is_plain(outcome: Any) -> bool:
    """Whether it is the tool's own value, as a call that has no id returns it."""
    parts = outcome if isinstance(outcome, list) else [outcome]
    return not any(isinstance(part, ToolMessage | Command) for part in parts)


def _value_of(outcome: Any) -> Any:
    if _is_plain(outcome):
        return outcome
    values = [result_of(message) for message in _messages_in(outcome)]
    return values[0] if len(values) == 1 else values


def _with_value(outcome: Any, value: Any) -> Any:
    if _is_plain(outcome):
        return value
    values = iter([value] if len(_messages_in(outcome)) == 1 else value)
    return _mapped(outcome, lambda message: with_result(message, next(values)))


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

"""One tool call's way through the gate."""

import contextlib
from collections.abc import Iterator
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, ParentCommand

from ...errors import Blocked, Refusal
from ...governance import Governance
from ...run.endings import Abandoned
from ...run.pending_call import Paused
from ..support import ToolFailed
from .arguments import Arguments
from .invocation import Invocation
from .results import messages_in, value_of, with_value


class ToolStep:
    """Under `translating`, `call` and `running`, run the tool and `record` it. After them, return `outcome()`."""

    def __init__(self, governance: Governance, invocation: Invocation, request: ToolCallRequest) -> None:
        self._invocation, self._arguments = invocation, Arguments(request)
        self._name, self._key = request.tool_call["name"], request.tool_call["id"] or ""
        self._told: ToolMessage | None = None
        self._hands_over = False
        self.call = governance.activity(
            self._name, self._arguments.given, key=self._key or None, validate=self._arguments.validate
        )

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        self._invocation.take_up(self._key)
        try:
            with self._invocation.scope.bound():
                yield
        except Paused as paused:
            self._invocation.interrupt(self._key, self._name, paused)
        except _Interrupted as interrupted:
            raise interrupted.signal from None
        except Refusal as refusal:
            if not refusal.told:
                raise
            self._told = ToolMessage(str(refusal), name=self._name, tool_call_id=self._key, status="error")

    @contextlib.contextmanager
    def running(self) -> Iterator[ToolCallRequest]:
        try:
            request = self._arguments.request_with(self.call.args)
        except Exception:  # the fault may quote the arguments
            raise Blocked(self._name, "its schema rejects or changes the masked arguments; loosen it") from None
        try:
            yield request
        except ParentCommand as handover:
            self._hands_over = True
            self.record(handover.args[0])
        except GraphBubbleUp as signal:
            raise _Interrupted(signal) from None

    def record(self, outcome: Any) -> None:
        self._outcome = outcome
        self.call.result = self._value = value_of(outcome)
        if any(message.status == "error" for message in messages_in(outcome)):
            self.call.failure = ToolFailed("the tool returned an error")

    def outcome(self) -> Any:
        if self._told is not None:
            return self._told
        outcome = self._outcome if self.call.result is self._value else with_value(self._outcome, self.call.result)
        if self._hands_over:
            raise ParentCommand(outcome)
        return outcome


class _Interrupted(Abandoned):
    """Carries another's interrupt past the row, which closes as cancelled and not as failed."""

    def __init__(self, signal: GraphBubbleUp) -> None:
        super().__init__("the graph was interrupted")
        self.signal = signal

"""The answers that a test can ask of the fake core."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Self

from .events import COMPLETED, EventFilter, RawEvent
from .loopback import HttpReply, Silence, error


@dataclass(frozen=True)
class ScriptedApproval:
    """How an approval ends, from poll number `on_poll` on."""

    outcome: Literal["pending", "approved", "rejected", "expired"] = "pending"
    on_poll: int = 1
    reason: str | None = None

    def __post_init__(self) -> None:
        if self.on_poll < 1:
            raise ValueError(f"on_poll counts from 1, so it cannot be {self.on_poll}.")


class ReplyRule:
    """Says how to answer what a filter matches. It has one answer, the last one set, and may have a delay."""

    def __init__(self, matching: EventFilter, times: int | None = None) -> None:
        if times is not None and times < 1:
            raise ValueError(f"times must be 1 or more, not {times}.")
        self.seconds = 0.0
        self.decision = ScriptedApproval()
        self._filter = matching
        self._left = times
        self._answer: HttpReply | Silence | Callable[[RawEvent], object] | None = None

    def allow(self, **fields: object) -> Self:
        """Allow, with any further fields of a verdict, such as `metadata=`."""
        return self.reply({"verdict": "allow", **fields})

    def block(self, reason: str = "Blocked by the fake core.", **fields: object) -> Self:
        return self.reply({"verdict": "block", "reason": reason, **fields})

    def halt(self, reason: str = "Halted by the fake core.", **fields: object) -> Self:
        return self.reply({"verdict": "halt", "reason": reason, **fields})

    def redact(self, old: str, new: str, **fields: object) -> Self:
        """Allow, with `old` replaced throughout the input, or throughout the output of a completion."""

        def verdict(event: RawEvent) -> RawEvent:
            side = "activity_output" if event.get("event_type") == COMPLETED else "activity_input"
            sent = event.get(side, event.get("signal_args"))
            masked = _replace(sent, old, new)
            result = {"validation_passed": True, "input_type": side, "redacted_input": masked}
            return {"verdict": "allow", "guardrails_result": result, **fields}

        return self.answer(verdict)

    def fail_guardrail(self, reason: str = "A guardrail of the fake core failed.") -> Self:
        """Say `allow` with a failed guardrail, which must refuse the action all the same."""
        return self.allow(guardrails_result={"validation_passed": False, "reasons": [{"reason": reason}]})

    def approve(self, on_poll: int = 2) -> Self:
        """Require approval, and give it on that poll."""
        return self._require(ScriptedApproval("approved", on_poll))

    def reject(self, reason: str = "Rejected by the fake core.", on_poll: int = 1) -> Self:
        """Require approval, and refuse it on that poll."""
        return self._require(ScriptedApproval("rejected", on_poll, reason))

    def expire(self, on_poll: int = 1) -> Self:
        """Require approval, and let it expire on that poll."""
        return self._require(ScriptedApproval("expired", on_poll))

    def keep_pending(self) -> Self:
        """Require an approval that nobody decides."""
        return self._require(ScriptedApproval())

    def reply(self, body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Self:
        """Send exactly this: any JSON value, or raw bytes."""
        return self._set(HttpReply(body, status, headers or {}))

    def down(self) -> Self:
        """Answer 503."""
        return self._set(error(503, "The fake core is down."))

    def reset(self) -> Self:
        """Drop the connection without a reply."""
        return self._set(Silence.RESET)

    def hang(self) -> Self:
        """Keep the connection open and never reply."""
        return self._set(Silence.HANG)

    def answer(self, function: Callable[[RawEvent], object]) -> Self:
        """Reply with `function(event)`, or allow if that is None.

        It runs on the server's thread, so one that waits should be async.
        """
        return self._set(function)

    def delay(self, seconds: float) -> Self:
        """Reply late. A rule with only a delay leaves the answer to earlier rules."""
        self.seconds = seconds
        return self

    def remove(self) -> None:
        self._left = 0

    @property
    def answers(self) -> bool:
        return self._answer is not None

    @property
    def fails(self) -> bool:
        """Whether the answer is a fault in front of the server, not a verdict."""
        answer = self._answer
        return isinstance(answer, Silence) or (isinstance(answer, HttpReply) and answer.status >= 300)

    def take(self, event: RawEvent) -> bool:
        """Whether the rule applies to `event`. If so, that is one of its `times`."""
        if self._left == 0 or not (self.answers or self.seconds) or not self._filter.matches(event):
            return False
        if self._left:
            self._left -= 1
        return True

    async def respond(self, event: RawEvent) -> HttpReply | Silence:
        if not callable(self._answer):
            return self._answer or HttpReply({"verdict": "allow"})
        body = self._answer(event)
        if inspect.isawaitable(body):
            body = await body
        return HttpReply({"verdict": "allow"} if body is None else body)

    def _require(self, decision: ScriptedApproval) -> Self:
        self.decision = decision
        return self.reply({"verdict": "require_approval", "reason": "A person must approve this."})

    def _set(self, answer: HttpReply | Silence | Callable[[RawEvent], object]) -> Self:
        self._answer = answer
        return self


def _replace(value: object, old: str, new: str) -> object:
    if isinstance(value, str):
        return value.replace(old, new)
    if isinstance(value, list):
        return [_replace(item, old, new) for item in value]
    if isinstance(value, dict):
        return {key: _replace(item, old, new) for key, item in value.items()}
    return value

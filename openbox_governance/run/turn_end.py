"""The application's say when an agent thinks that it is done."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from .state import RunState

MAX_CONTINUATIONS = 25


@dataclass(frozen=True, slots=True)
class NextStep:
    kind: Literal["accept", "stop", "pause", "continue", "limit"]
    text: str = ""


@dataclass(frozen=True, slots=True)
class TurnEnd:
    """What a turn-end check is given. It returns what one of these methods gives, or None to accept."""

    run_id: str
    reply: str
    result: Any
    continuations: int

    def accept(self) -> NextStep:
        return NextStep("accept")

    def stop(self, reason: str = "") -> NextStep:
        """End the run without accepting its work."""
        return NextStep("stop", reason)

    def pause(self, reason: str = "") -> NextStep:
        """Save the run. Resuming it runs the check again."""
        return NextStep("pause", reason)

    def continue_with(self, instruction: str) -> NextStep:
        """Give the agent another turn. The instruction is screened like any prompt."""
        if not isinstance(instruction, str) or not instruction.strip():
            raise ValueError("continue_with needs an instruction for the agent")
        return NextStep("continue", instruction)


Check = Callable[[TurnEnd], NextStep | Awaitable[NextStep | None] | None]


@dataclass(frozen=True, slots=True)
class TurnEndHook:
    check: Check
    max_continuations: int = MAX_CONTINUATIONS

    def __post_init__(self) -> None:
        if not callable(self.check):
            raise TypeError("on_turn_end must be a function that takes the turn")
        if type(self.max_continuations) is not int or self.max_continuations < 0:
            raise ValueError(f"max_continuations must be a whole number from 0 up, not {self.max_continuations!r}")

    async def next_step(self, run: RunState, reply: str, result: Any) -> NextStep:
        turn = TurnEnd(run.run_id, reply, result, run.continuations)
        answer = self.check(turn)
        step = await answer if inspect.isawaitable(answer) else answer
        if step is None:
            step = turn.accept()
        if not isinstance(step, NextStep):
            raise TypeError(
                f"on_turn_end returned a {type(step).__name__}. Return None, turn.accept(), turn.stop(), "
                "turn.pause() or turn.continue_with(instruction)."
            )
        if step.kind == "continue" and run.continuations >= self.max_continuations:
            step = NextStep("limit", f"max_continuations ({self.max_continuations}) is used up")
        run.continuations += step.kind == "continue"
        run.note("turn_end", step=step.kind, text=step.text)
        return step

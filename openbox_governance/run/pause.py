"""A run that can leave the process and come back."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ..blocking import settled
from ..errors import Blocked
from ..protocol.events import RunIdentity
from .checkpoint import CannotResume, OutcomeUnknown, taken_over
from .context import Frame, open_frame
from .kernel import Kernel
from .pending_call import PendingCall, chat_marks
from .run_scope import RunScope
from .state import RunState
from .tool_call import ToolCall


class PausableScope(RunScope):
    """For a runtime that can save its own state as JSON, and go on from it."""

    _runtime_state: dict[str, Any] | None = None
    _shelved = False

    @property
    def approval_ids(self) -> tuple[str, ...]:
        """The requests that its calls wait for. If there are any when the runtime stops, call `pause`."""
        return tuple(held.approval_id for held in self.run.held.values())

    async def open(self) -> RunState:
        run = await super().open()
        # Not in `RunScope`: a lone call's own run must go on to that call's gate, which records the attempt.
        if (verdict := run.blocked_start()) is not None:
            refusal = Blocked("The run", verdict.reason, verdict.rule_id)
            await self.close(refusal)
            raise refusal
        return run

    def pause(self, runtime_state: dict[str, Any]) -> None:
        """Make `close` save the run. Its record stays open."""
        if self.run.parent is not None:
            raise RuntimeError("a sub-agent cannot pause, because resuming it would repeat its parent's tool")
        self._runtime_state = runtime_state

    async def close(self, error: BaseException | None = None) -> None:
        run = self.run
        if run.is_uncommitted and not run.ended and self._kernel.checkpoints.is_lost(run.run_id):
            # Saving or ending the run now would undo the work of whoever holds it.
            run.suspend("failed")
            if error is None:
                raise taken_over(run.run_id)
        if self._runtime_state is not None and error is None and run.standing_refusal() is None and not run.ended:
            try:
                await self._suspend(self._runtime_state)
                return
            except BaseException as fault:
                await self._end(fault)
                raise
        await self._end(error)

    async def _end(self, error: BaseException | None) -> None:
        try:
            if self._shelved and not self.run.suspended:
                self._shelved = False
                self._kernel.checkpoints.drop(self.run.run_id)
        finally:
            await super().close(error)

    async def _suspend(self, runtime_state: dict[str, Any]) -> None:
        run = self.run
        waiting = {held.activity_id for held in run.held.values()}
        for row in list(run.rows.values()):
            if row.activity_id not in waiting:
                row.cut_off()
        run.note("paused")
        # Whoever resumes the run must not overtake these events.
        if (flushed := run.flushed()) is not None:
            await settled(flushed)
        run.check("The pause")
        state = {
            "origin": dataclasses.asdict(run.identity),
            "context": run.current_context(),
            "prompt": run.prompt,
            "masks": run.masks.saved(),
            "wanted": list(run.wanted),
            "unchecked": run.unchecked,
            "continuations": run.continuations,
            "held": {key: held.saved() for key, held in run.held.items()},
            "runtime": runtime_state,
        }
        marks = {held.approval_id: chat_marks(run, [key], held.tool, held.given) for key, held in run.held.items()}
        self._kernel.checkpoints.put(run.identity, state, marks)
        run.suspend()


class ResumedScope(PausableScope):
    """A paused run, going on. `runtime_state` is what its runtime saved."""

    runtime_state: dict[str, Any]

    def __init__(self, kernel: Kernel, run_id: str, accept: Callable[[dict[str, Any]], None]) -> None:
        """`accept` sees the runtime's state first. If it raises, the run stays paused."""
        super().__init__(kernel)
        self._run_id = run_id
        self._accept = accept

    async def open(self) -> RunState:
        if open_frame() is not None:
            raise CannotResume(f"Run {self._run_id} cannot be resumed inside another run. Resume it from outside.")
        state, died = self._kernel.checkpoints.claim(self._run_id)
        try:
            if not died:
                self._accept(state["runtime"])
            run = self.run = _restored(self._kernel, state)
            run.check("The run")
        except BaseException:
            self._kernel.checkpoints.release(self._run_id)
            raise
        self.runtime_state, self._shelved = state["runtime"], True
        self.frame, self.watch = Frame(run, None, None), run.watch
        run.resume()
        if died:
            await self._report_death()
        return run

    async def _report_death(self) -> None:
        run = self.run
        calls = ", ".join(f"{held.tool} (call id {held.call_id})" for held in run.held.values()) or "its next step"
        error = OutcomeUnknown(
            f"The process that resumed run {run.run_id} died, so the outcome of {calls} is unknown. "
            "Nothing is retried: check whether it took effect, then start a new run."
        )
        for row in run.rows.values():
            row.started = True
        if "notes" in run.wanted:
            run.rows.clear()  # our engine knows which rows are still open, and closes them itself
        await self.close(error)
        raise error


async def cancel_paused(kernel: Kernel, run_id: str, why: str) -> None:
    scope = ResumedScope(kernel, run_id, lambda _: None)
    await scope.open()
    scope.stopped(why, "cancelled")
    await scope.close()


def _restored(kernel: Kernel, state: dict[str, Any]) -> RunState:
    run = RunState(kernel, None, None)
    run.identity = RunIdentity(**state["origin"])
    run.run_id, run.workflow_id, run.agent_name = run.identity.run_id, run.identity.workflow_id, run.identity.agent
    # Whoever resumes the run does not change on whose behalf it acts.
    run.context = run.pinned_context = state["context"]
    run.set_prompt(state["prompt"])
    run.masks.restore(state["masks"])
    run.wanted, run.unchecked, run.continuations = state["wanted"], state["unchecked"], state["continuations"]
    run.can_pause = run.is_uncommitted = True
    run.held = {key: PendingCall.restored(saved) for key, saved in state["held"].items()}
    for held in run.held.values():
        # It stands in for the open row until the runtime makes the call again, or the run ends without it.
        row = run.rows[held.activity_id] = ToolCall(kernel, held.tool, {})
        row.run, row.activity_id = run, held.activity_id
    return run

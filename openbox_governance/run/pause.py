"""A run that can leave the process and come back."""

import contextlib
from collections.abc import Callable, Sequence

from ..errors import Blocked, NoVerdict, Refusal
from ..protocol.values import JsonObject
from ..protocol.verdicts import Outage, Unanswered, Verdict
from .checkpoint import CannotResume, Checkpoint, OutcomeUnknown, taken_over
from .frames import Frame, open_frame
from .kernel import Kernel
from .pending_call import Pausing, chat_marks, turn_mark
from .run_scope import RunScope
from .state import RunState, new_id
from .tool_call import ToolCall


class PausableScope(RunScope):
    """For a runtime that can save its own state as JSON, and go on from it."""

    _runtime_state: JsonObject | None = None
    _has_checkpoint = False

    @property
    def approval_ids(self) -> tuple[str, ...]:
        """The requests that its calls wait for. If there are any when the runtime stops, call `pause`."""
        return tuple(call.approval_id for call in self.run.pausing.calls.values())

    async def open(self) -> RunState:
        if self._can_pause and self._kernel.options.on_approval == "pause":
            await self._kernel.checkpoints.check()
        run = await super().open()
        # `RunScope` skips this check, so that a call outside any run reaches its own gate and is recorded.
        try:
            if self._prompt is None and self._kernel.is_embedded:
                await run.delivery.catch_up()
                run.check("The run")
            if (verdict := _blocked_start(run)) is not None:
                raise Blocked("The run", verdict.reason, verdict.rule_id)
        except BaseException as error:
            await self.close(error)
            raise
        return run

    def pause(self, runtime_state: JsonObject) -> None:
        """Make `close` save the run. Its record stays open."""
        if self.run.parent is not None:
            raise RuntimeError("a sub-agent cannot pause, because resuming it would repeat its parent's tool")
        self._runtime_state = runtime_state

    async def close(self, error: BaseException | None = None) -> None:
        run = self.run
        try:
            # A generator that is being closed by the collector may not wait.
            can_ask = run.pausing.is_uncommitted and not run.ended and not isinstance(error, GeneratorExit)
            is_lost = can_ask and await self._kernel.checkpoints.is_lost(run.run_id, run.pausing.token)
        except BaseException as fault:
            await self._end(fault)
            raise
        if is_lost:
            # Saving or ending the run now would undo the work of whoever holds it.
            run.pausing.is_taken_over = True
            run.suspend("failed")
            # A server refuses each step of a lost claim, which says nothing about the call itself.
            if error is None or (isinstance(error, Refusal) and self._kernel.checkpoints.checks_events):
                raise taken_over(run.run_id) from error
        if self._runtime_state is not None and error is None and run.standing_refusal() is None and not run.ended:
            try:
                await self._suspend(self._runtime_state)
                return
            except BaseException as fault:
                if run.pausing.is_uncommitted and self._kernel.checkpoints.checks_events and not run.refusal:
                    # Nothing has run, so the state that the server has is still good.
                    self._kernel.checkpoints.release(run.run_id, run.pausing.token)
                    run.suspend()
                await self._end(fault)
                raise
        await self._end(error)

    async def _end(self, error: BaseException | None) -> None:
        try:
            if self._has_checkpoint and not self.run.pausing.is_suspended:
                self._has_checkpoint = False
                self._kernel.checkpoints.drop(self.run.run_id, self.run.pausing.token)
        finally:
            await super().close(error)

    async def _suspend(self, runtime_state: JsonObject) -> None:
        run = self.run
        waiting = {call.activity_id for call in run.pausing.calls.values()}
        for row in list(run.rows.values()):
            if row.activity_id not in waiting:
                row.cut_off()
        run.note("paused")
        # Whoever resumes the run must not overtake these events.
        await run.delivery.catch_up()
        try:
            await run.delivery.record_local_verdicts()
        except Unanswered as fault:
            if not (isinstance(fault, Outage) and self._kernel.options.on_api_error == "fail_open"):
                raise NoVerdict("The pause", f"calls that were decided locally are not recorded yet: {fault}") from None
        run.check("The pause")
        context = run.current_context()
        checkpoint = Checkpoint(
            run.identity,
            context,
            run.prompt,
            run.masks.saved(),
            run.wants,
            run.unchecked,
            run.continuations,
            run.pausing.calls,
            runtime_state,
            run.placeholders.saved(),
        )
        turn = [turn_mark(run.pausing.turn_id)] if run.pausing.turn_id else []
        marks = {
            call.approval_id: chat_marks(context.get("session_id"), [key], call.tool, call.given) + turn
            for key, call in run.pausing.calls.items()
        }
        self._has_checkpoint = True  # even a save that fails may be kept
        _use_token(run, run.pausing.token or new_id())
        await self._kernel.checkpoints.put(run.identity, run.pausing.token, checkpoint.saved(), marks)
        run.suspend()


class ResumedScope(PausableScope):
    """A paused run, going on. `runtime_state` is what its runtime saved."""

    runtime_state: JsonObject

    def __init__(self, kernel: Kernel, run_id: str, accept: Callable[[JsonObject], None]) -> None:
        """`accept` sees the runtime's state first. If it raises, the run stays paused."""
        super().__init__(kernel)
        self._run_id = run_id
        self._accept = accept

    async def open(self) -> RunState:
        if open_frame() is not None:
            raise CannotResume(f"Run {self._run_id} cannot be resumed inside another run. Resume it from outside.")
        token = new_id()
        state, died = await self._kernel.checkpoints.claim(self._run_id, token)
        try:
            checkpoint = Checkpoint.restored(self._run_id, state)
            if not died:
                self._accept(checkpoint.runtime)
            run = self.run = _restored(self._kernel, checkpoint)
            run.check("The run")
        except BaseException:
            self._kernel.checkpoints.release(self._run_id, token)
            raise
        self.runtime_state, self._has_checkpoint = checkpoint.runtime, True
        self.frame = Frame(run, None, None)
        _use_token(run, token)
        run.start(resumed=True)
        if died:
            await self._report_death()
        return run

    async def _report_death(self) -> None:
        run = self.run
        calls = (
            ", ".join(f"{call.tool} (call id {call.call_id})" for call in run.pausing.calls.values()) or "its next step"
        )
        error = OutcomeUnknown(
            f"The process that resumed run {run.run_id} died, so the outcome of {calls} is unknown. "
            "Nothing is retried: check whether it took effect, then start a new run."
        )
        for row in run.rows.values():
            row.started = True
        if run.wants.notes:
            run.rows.clear()  # our engine knows which rows are still open, and closes them itself
        await self.close(error)
        raise error


async def cancel_paused(kernel: Kernel, run_id: str, why: str) -> None:
    scope = ResumedScope(kernel, run_id, lambda _: None)
    async with scope as run:
        scope.stopped(why, "cancelled")
        if kernel.checkpoints.checks_events:
            await run.commit()  # it must never be resumed, even if its end is slow to reach the server


async def withdraw_turns(kernel: Kernel, turn_ids: Sequence[str], run_ids: Sequence[str] = ()) -> None:
    """Cancel these runs and those that paused at these turns, and so their requests. Their chat has gone on."""
    holding = await kernel.checkpoints.holding(list(map(turn_mark, turn_ids))) if turn_ids else ()
    for run_id in dict.fromkeys([*run_ids, *(run_id for _, run_id, _ in holding)]):
        with contextlib.suppress(CannotResume):  # another process is resuming or withdrawing it
            scope = ResumedScope(kernel, run_id, lambda _: None)
            run = await scope.open()
            for call in run.pausing.calls.values():
                run.note("withdrawn", is_barrier=True, activity_id=call.activity_id, chat_moved_on=True)
            scope.stopped("the chat moved on", "cancelled")
            await scope.close()


def _use_token(run: RunState, token: str) -> None:
    run.pausing.token = token
    run.delivery.claim = token if run.kernel.checkpoints.checks_events else None


def _blocked_start(run: RunState) -> Verdict | None:
    """Our engine's block of the run's start, if it has come. Nothing waits for it: the first gate repeats it."""
    start = run.delivery.first
    verdict = start.result() if start and start.done() and start.exception() is None else None
    return verdict if verdict and verdict.kind == "block" and verdict.is_from_our_engine else None


def _restored(kernel: Kernel, checkpoint: Checkpoint) -> RunState:
    run = RunState(kernel, checkpoint.identity, checkpoint.context)
    # Whoever resumes the run does not change on whose behalf it acts.
    run.pinned_context = checkpoint.context
    run.set_prompt(checkpoint.prompt)
    run.masks.restore(checkpoint.masks)
    run.placeholders.restore(checkpoint.placeholders)
    run.chat.note_resume(checkpoint.prompt or "")
    run.wants, run.unchecked, run.continuations = checkpoint.wants, checkpoint.unchecked, checkpoint.continuations
    run.pausing = Pausing(is_possible=True, calls=checkpoint.calls, is_uncommitted=True)
    for call in checkpoint.calls.values():
        # It stands in for the open row until the runtime makes the call again, or the run ends without it.
        row = run.rows[call.activity_id] = ToolCall(kernel, RunScope, call.tool, {})
        row.run, row.activity_id = run, call.activity_id
    return run

"""An activity: gated at its start, and perhaps at its output."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self

from ..errors import Blocked, Refusal
from ..observe.events import Event, Stage
from ..protocol import factories
from ..protocol.additions import EventAdditions
from ..protocol.events import GovernanceEvent
from ..protocol.factories import Completion
from ..protocol.redaction import UnusableRedaction
from ..protocol.values import Unjudgeable
from ..protocol.verdicts import Verdict
from .endings import ending_for, overrides
from .frames import Frame, current_frame, frame_in
from .gate import Gate, enforce
from .kernel import Kernel
from .row import Row
from .scope import Scope
from .state import RunState

if TYPE_CHECKING:
    from ..observe.spans import Span, Spans

# `RunScope`, which this file cannot import. A call that is made outside any run opens one of its own with it.
NewRun = Callable[..., Scope[RunState]]


class Activity(Row, Scope[Any]):
    # A pre-screen judges a run's prompt before any model call is made. Observers hear only its verdict.
    is_prescreen = False

    def __init__(self, kernel: Kernel, new_run: NewRun, name: str, *, gated: bool, reports_end: bool) -> None:
        super().__init__(kernel, name, gated=gated, reports_end=reports_end)
        # Whether the output is judged before the caller gets it.
        self.screened = False
        self.is_output_judged = False
        self.asked: Future[Verdict] | None = None
        # An error that the runtime turned into the result. The row fails, and the result is still screened.
        self.failure: BaseException | None = None
        self._new_run = new_run
        self._own_run: Scope[RunState] | None = None

    @abstractmethod
    def redacted_view(self, verdict: Verdict) -> Mapping[str, Any] | None:
        """The input, as far as observers may see it."""

    @abstractmethod
    def _start_span(self, spans: "Spans", above: "Span", directly: bool) -> "Span": ...

    @abstractmethod
    def _started_event(self, content: Mapping[str, Any] | None) -> Event:
        """What listeners are told of its start."""

    @abstractmethod
    def _start_event(self) -> GovernanceEvent: ...

    @abstractmethod
    def _admit(self, verdict: Verdict) -> None:
        """Apply the start's verdict to the input."""

    @abstractmethod
    def _completion(self) -> Completion: ...

    @abstractmethod
    def _mask_output(self, sent: Any, verdict: Verdict) -> None:
        """Apply the completion's `redacted` to the output."""

    @abstractmethod
    def _needs_verdict(self) -> str | None:
        """As `Gate.needs_verdict`, for its start."""

    @property
    def enclosing_tool(self) -> Row | None:
        return self.frame.enclosing_tool if self.frame else None

    async def open(self) -> Self:
        await self._find_run()
        is_observed = self.gated and not self.is_prescreen
        if is_observed:
            self._publish_opening()
        try:
            await self._pass_gate()
            if self.run.pausing.is_uncommitted:
                await self.run.commit()
                self.run.check(self.name)
        except BaseException as error:
            await self.close(error)
            raise
        self.started = True
        self.began = time.monotonic()
        if is_observed:
            self.kernel.blind_spots.check(self.run.wants.operations)
            self._publish_start()
        return self

    if TYPE_CHECKING:

        async def __aenter__(self) -> Self: ...

        def __enter__(self) -> Self: ...

    async def close(self, error: BaseException | None = None) -> None:
        try:
            await self._finish(error)
        except BaseException as replaced:
            error = replaced
            raise
        finally:
            ending = ending_for(error or self.failure)
            self.publish_end(ending.status, ending.error_type)
            own_run, self._own_run = self._own_run, None
            if own_run is not None:
                await own_run.close(error)
        if own_run is None:
            await self.catch_up(error)

    def _publish_opening(self) -> None:
        """Its span begins before its gate, so that it covers a wait, and a refused call has one too."""
        above = (self.inside and self.inside.observation.span) or self.run.observation.span
        directly = self._own_run is not None
        self.kernel.publisher.open(self.observation, lambda spans: above and self._start_span(spans, above, directly))

    def _publish_start(self) -> None:
        given = self.observation.verdict
        self.kernel.publisher.publish(lambda: self._started_event(given.input if given else None), self.observation)

    def _gate(self, stage: Stage) -> Gate:
        gate = Gate(stage, self.activity_id, self.name if self.is_tool else None, self.observation)
        if stage != "output":
            gate.redacted_view, gate.needs_verdict = self.redacted_view, self._needs_verdict
        return gate

    def _run_of_its_own(self) -> Scope[RunState]:
        return self._new_run(self.kernel)

    async def _find_run(self) -> None:
        if self.frame is not None:
            raise RuntimeError("an activity is used once; call activity() again for the next call")
        outer = current_frame.get()
        if (frame := frame_in(self.kernel)) is not None:
            self.run, self.inside = frame.run, frame.activity
        else:
            own_run = self._run_of_its_own()
            self.run = await own_run.open()
            self._own_run, outer = own_run, own_run.frame
        self.frame = Frame(self.run, self, outer)

    async def _pass_gate(self) -> None:
        run = self.run
        run.check(self.name)
        if not self.gated:
            return
        try:
            event = self._start_event()
        except Unjudgeable as fault:
            # The attempt is recorded, though its input cannot be.
            additions = EventAdditions(clipped=str(fault), refused=str(fault))
            await self._begin(factories.activity_started(run.identity, self.activity_id, self.name, [{}], additions))
            raise Blocked(self.name, f"its input cannot be judged: {fault}") from None
        gate = self._gate("tool" if self.is_tool else "model")
        self.asked = await self._begin(event)
        verdict = self.verdict = await enforce(run, self.asked, self.name, gate)
        self.screened = self.kernel.options.screen_output or bool(verdict.additions.await_completion)
        try:
            self._admit(verdict)
        except (UnusableRedaction, Unjudgeable) as fault:
            raise Blocked(self.name, f"the verdict cannot be applied: {fault}", verdict.rule_id) from None

    async def _begin(self, event: GovernanceEvent) -> Future[Verdict]:
        await self.run.commit(at_gate=True)
        with self.run.lock:
            self.run.check(self.name)
            self.run.rows[self.activity_id] = self
            self.start = (self.run.send(event, self.start, gate=True),)
        return self.start[0]

    async def _finish(self, error: BaseException | None) -> None:
        inside = self._refusal_inside or (self.failure if isinstance(self.failure, Refusal) else None)
        overriding = inside if overrides(inside, error) else None
        cause = overriding or error
        if isinstance(cause, Refusal):
            self._uphold(cause, from_inside=self.started)
        if cause is not None:
            self.report(cause)
        elif self.screened:
            try:
                await self._screen()
            except Refusal as refusal:
                self._uphold(refusal, from_inside=False)
                raise
        elif self.activity_id in self.run.rows:
            self.report(self.failure, self._recordable_completion())
        self.closed = True
        if overriding is not None:
            raise overriding

    async def _screen(self) -> None:
        action = f"The output of {self.name}"
        self.screened = False
        try:
            completion = self._completion()
        except Unjudgeable as fault:
            self.report(self.failure, Completion(EventAdditions(clipped=str(fault))))
            raise Blocked(action, f"it cannot be judged: {fault}") from None
        asked = self.report(self.failure, completion, gate=True)
        if asked is None:
            self.run.check(action)
            return
        try:
            verdict = await enforce(self.run, asked, action, self._gate("output"))
        except (asyncio.CancelledError, KeyboardInterrupt):
            # The completion has been sent, so no later event would say that a request about it is no longer awaited.
            if not asked.done() or (asked.exception() is None and asked.result().kind == "require_approval"):
                self.run.note("withdrawn", is_barrier=True, activity_id=self.activity_id)
            raise
        try:
            if verdict.redacted is not None:
                self._mask_output(completion.output, verdict)
        except UnusableRedaction as fault:
            raise Blocked(action, f"the verdict cannot be applied: {fault}", verdict.rule_id) from None
        self.is_output_judged = not verdict.unchecked
        if (issued := verdict.additions.issued) and (tool := self.enclosing_tool) and tool.kernel is self.kernel:
            tool.handed.update(issued)

    def _recordable_completion(self) -> Completion:
        try:
            return self._completion()
        except Unjudgeable as fault:
            return Completion(EventAdditions(clipped=str(fault)))

"""An activity: gated at its start, and closed exactly once."""

import time
from abc import abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self

from ..errors import Blocked, Refusal
from ..observe.events import Stage
from ..protocol import events
from ..protocol.events import Event
from ..protocol.redaction import UnusableRedaction
from ..protocol.values import Unjudgeable
from ..protocol.verdicts import Verdict
from .completion import report
from .context import Frame, current_frame, frame_in
from .gate import enforce
from .kernel import Kernel
from .scope import Abandoned, Scope, ending_for, overrides
from .state import RunState, new_id
from .watch import Gate, Watch

if TYPE_CHECKING:
    from .run_scope import RunScope


class Activity(Scope[Any]):
    is_tool = False
    # A pre-screen is no call, so observers hear only its verdict.
    is_ahead = False
    run: RunState

    def __init__(self, kernel: Kernel, name: str, *, gated: bool, reports_end: bool) -> None:
        self.kernel = kernel
        self.name = name
        self.activity_id = self.call_id = new_id()
        self.gated = gated
        # Whether the output is judged before the caller gets it.
        self.screened = False
        self.started = False
        self.closed = False
        self.asked: Future[Verdict] | None = None
        self.verdict: Verdict | None = None
        # An error that the runtime turned into the result. The row fails, and the result is still screened.
        self.failure: BaseException | None = None
        # The activity that this one was opened in.
        self.inside: Activity | None = None
        self._refusal_inside: Refusal | None = None
        self.reports_end = reports_end
        self._own_run: RunScope | None = None
        self.start: tuple[Future[Verdict], ...] = ()
        self.spans: set[Future[Verdict]] = set()
        self.began = time.monotonic()
        self.outcome: str | None = None
        self.watch = Watch()

    @abstractmethod
    def shown(self, verdict: Verdict) -> Mapping[str, Any] | None:
        """The input, as far as observers may see it."""

    @abstractmethod
    def _start_event(self) -> Event: ...

    @abstractmethod
    def _admit(self, verdict: Verdict) -> None:
        """Apply the start's verdict to the input."""

    @abstractmethod
    def _output_fields(self) -> Event: ...

    @abstractmethod
    def _mask_output(self, sent: Any, redacted: Any) -> None: ...

    def _run_of_its_own(self) -> "RunScope":
        from .run_scope import RunScope  # it opens model calls, so it imports this module

        return RunScope(self.kernel)

    async def open(self) -> Self:
        await self._find_run()
        watched = self.watch.is_open = self.gated and not self.is_ahead
        if watched:
            self.kernel.watcher.activity_opened(self, in_own_run=self._own_run is not None)
        try:
            await self._pass_gate()
            self.run.commit()
        except BaseException as error:
            await self.close(error)
            raise
        self.started = True
        self.began = time.monotonic()
        if watched:
            self.kernel.watcher.activity_started(self)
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
            self._tell_end(error or self.failure)
            own_run, self._own_run = self._own_run, None
            if own_run is not None:
                await own_run.close(error)

    def cut_off(self) -> None:
        """Close a row that is still open when its run ends."""
        why = Abandoned("its run ended first" if self.started else "it was not needed")
        report(self, why)
        self._tell_end(why)

    def refused_inside(self, refusal: Refusal) -> None:
        """Something that this activity began was refused. That ends the run, even if it is caught."""
        self._refusal_inside = refusal
        self.run.refuse(refusal)

    def wait_for(self, span: Future[Verdict]) -> None:
        """Keep this activity's completion behind an event about work inside it."""
        self.spans.add(span)
        span.add_done_callback(self.spans.discard)

    def _tell_end(self, cause: BaseException | None) -> None:
        ending = ending_for(cause)
        self.kernel.watcher.activity_ended(self, ending.status, ending.error_type)

    def _gate(self, stage: Stage) -> Gate:
        return Gate(stage, self.activity_id, self.name if self.is_tool else None, self)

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
            event = events.activity_started(run.identity, self.activity_id, self.name, [{}])
            self._begin(event | {"metadata": {"clipped": str(fault), "refused": str(fault)}})
            raise Blocked(self.name, f"its input cannot be judged: {fault}") from None
        gate = self._gate("tool" if self.is_tool else "model")
        self.asked = self._begin(event)
        verdict = self.verdict = await enforce(run, self.asked, self.name, gate)
        self.screened = self.kernel.options.screen_output or bool(verdict.metadata.get("await_completion"))
        try:
            self._admit(verdict)
        except (UnusableRedaction, Unjudgeable) as fault:
            raise Blocked(self.name, f"the verdict cannot be applied: {fault}", verdict.rule_id) from None

    def _begin(self, event: Event) -> Future[Verdict]:
        self.run.commit()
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
            report(self, cause)
        elif self.screened:
            try:
                await self._screen()
            except Refusal as refusal:
                self._uphold(refusal, from_inside=False)
                raise
        elif self.activity_id in self.run.rows:
            report(self, self.failure, self._recordable_output())
        self.closed = True
        if overriding is not None:
            raise overriding

    def _uphold(self, refusal: Refusal, *, from_inside: bool) -> None:
        tells = self.is_tool and self.kernel.options.on_tool_block == "tell_model"
        refusal.told = tells and refusal.tellable and not from_inside and self.inside is None
        if refusal.told and self.run.standing_refusal() is None:
            return
        refusal.told = False
        if self.inside is not None:
            self.inside.refused_inside(refusal)
        self.run.refuse(refusal)

    async def _screen(self) -> None:
        action = f"The output of {self.name}"
        self.screened = False
        try:
            fields = self._output_fields()
        except Unjudgeable as fault:
            report(self, self.failure, {"metadata": {"clipped": str(fault)}})
            raise Blocked(action, f"it cannot be judged: {fault}") from None
        asked = report(self, self.failure, fields, gate=True)
        if asked is None:
            self.run.check(action)
            return
        verdict = await enforce(self.run, asked, action, self._gate("output"))
        if verdict.redacted is not None:
            try:
                self._mask_output(fields["activity_output"], verdict.redacted)
            except UnusableRedaction as fault:
                raise Blocked(action, f"the verdict cannot be applied: {fault}", verdict.rule_id) from None

    def _recordable_output(self) -> Event:
        try:
            return self._output_fields()
        except Unjudgeable as fault:
            return {"metadata": {"clipped": str(fault)}}
